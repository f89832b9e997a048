// Sums down the columns of a (rows, width) matrix, in one launch and in a fixed order.
//
// A block takes a tile of COLUMNS columns, and every gridDim.y-th group of DOWN rows. If a tile has
// several blocks, each leaves its sums in `partials`, and the last to finish adds those up.

#ifndef LANES
#define LANES 1
#endif
#ifndef RUNNING
#define RUNNING float
#endif

constexpr int THREADS = 512, ACROSS = LANES == 1 ? 32 : 8;  // 128 bytes of a row
constexpr int DOWN = THREADS / ACROSS, COLUMNS = ACROSS * LANES;

#define COLUMN_KERNEL KERNEL __launch_bounds__(THREADS, 2)
#define ROW_LOOP(row) \
  _Pragma("unroll 4") for (Index row = first_row(); row < rows; row += gridDim.y * DOWN)

__device__ Index first_row() { return blockIdx.y * DOWN + threadIdx.x / ACROSS; }
__device__ Index first_column() {
  return blockIdx.x * (Index)COLUMNS + threadIdx.x % ACROSS * LANES;
}

// Thread c < COLUMNS gets the block's sums for column c of the tile.
template <class A, int TERMS>
__device__ __forceinline__ void add_threads(A (&total)[TERMS], A (&own)[TERMS][LANES]) {
  __shared__ A of_warp[THREADS / 32][TERMS][COLUMNS];
#pragma unroll
  for (int term = 0; term < TERMS; term++)
#pragma unroll
    for (int i = 0; i < LANES; i++) {
      A sum = own[term][i];
      for (int lanes = 16; lanes >= ACROSS; lanes /= 2)
        sum += __shfl_xor_sync(0xFFFFFFFFu, sum, lanes);
      if (threadIdx.x % 32 < ACROSS)
        of_warp[threadIdx.x / 32][term][threadIdx.x % 32 * LANES + i] = sum;
    }
  __syncthreads();
  if (threadIdx.x >= COLUMNS) return;
#pragma unroll
  for (int term = 0; term < TERMS; term++) {
    total[term] = 0;
    for (int warp = 0; warp < THREADS / 32; warp++) total[term] += of_warp[warp][term][threadIdx.x];
  }
}

// Calls finish(a column, its TERMS sums) once for each column, given each thread's `own` sums.
template <class A, int TERMS, class Finish>
__device__ __forceinline__ void add_up(A (&own)[TERMS][LANES], Index width, A* partials,
                                       unsigned* tickets, Finish finish) {
  A total[TERMS];
  add_threads(total, own);
  if (gridDim.y > 1) {
    partials += blockIdx.x * (Index)gridDim.y * TERMS * COLUMNS;
#pragma unroll
    for (int term = 0; term < TERMS; term++)
      if (threadIdx.x < COLUMNS)
        partials[(blockIdx.y * TERMS + term) * COLUMNS + threadIdx.x] = total[term];
    if (!is_last_block(tickets + blockIdx.x, gridDim.y)) return;
#pragma unroll
    for (int term = 0; term < TERMS; term++) {
#pragma unroll
      for (int i = 0; i < LANES; i++) own[term][i] = 0;
      for (int part = threadIdx.x / ACROSS; part < gridDim.y; part += DOWN) {
        A values[LANES];
        load(values, partials + (part * TERMS + term) * COLUMNS + threadIdx.x % ACROSS * LANES);
#pragma unroll
        for (int i = 0; i < LANES; i++) own[term][i] += values[i];
      }
    }
    add_threads(total, own);
  }
  Index column = blockIdx.x * (Index)COLUMNS + threadIdx.x;
  if (threadIdx.x < COLUMNS && column < width) finish(column, total);
}

COLUMN_KERNEL sums(float* partials, unsigned* tickets, Index rows, Index width,
                   const T* __restrict__ x, Index stride, float* out) {
  float own[1][LANES] = {};
  Index column = first_column();
  if (column < width) ROW_LOOP(row) {
    float values[LANES];
    load(values, x + row * stride + column);
#pragma unroll
    for (int i = 0; i < LANES; i++) own[0][i] += values[i];
  }
  add_up(own, width, partials, tickets, [&](Index at, float* total) { out[at] = total[0]; });
}

// Each column's mean, and its biased variance or, if eps is not negative, its rstd. Running
// statistics and their count of `batches`, which may be null, move towards them by `share`.
//
// One pass is enough: a thread sums the gaps from its first value, which does not cancel badly, and
// the threads' sums are added in double.
COLUMN_KERNEL moments(double* partials, unsigned* tickets, Index rows, Index width,
                      const T* __restrict__ x, float* means, float* spreads, float eps,
                      RUNNING* running_means, RUNNING* running_variances, Index* batches,
                      float share) {
  float origin[LANES] = {}, gaps[LANES] = {}, squares[LANES] = {};
  Index column = first_column(), count = 0;
  if (column < width && first_row() < rows) {
    load(origin, x + first_row() * width + column);
#pragma unroll
    for (int i = 0; i < LANES; i++) origin[i] = isfinite(origin[i]) ? origin[i] : 0;
    ROW_LOOP(row) {
      float values[LANES];
      load(values, x + row * width + column);
#pragma unroll
      for (int i = 0; i < LANES; i++) {
        float gap = values[i] - origin[i];
        gaps[i] += gap, squares[i] += gap * gap;
      }
      count++;
    }
  }
  double own[2][LANES];
#pragma unroll
  for (int i = 0; i < LANES; i++) {
    own[0][i] = gaps[i] + count * (double)origin[i];
    own[1][i] = squares[i] + origin[i] * (own[0][i] + gaps[i]);
  }
  add_up(own, width, partials, tickets, [&](Index at, double* total) {
    double mean = total[0] / rows, excess = total[1] / rows - mean * mean;
    float variance = excess < 0 ? 0 : excess;
    means[at] = mean;
    spreads[at] = eps < 0 ? variance : 1 / sqrtf(variance + eps);
    if (batches && at == 0) ++*batches;
    if (!running_means) return;
    float unbiased = variance * (float)(rows / (rows - 1.0));
    running_means[at] = running_means[at] * (1 - share) + (float)mean * share;
    running_variances[at] = running_variances[at] * (1 - share) + unbiased * share;
  });
}

// The gradients of a norm's weight and bias. The statistics are each row's or each column's, and
// `means` may be null.
template <bool OF_ROWS>
__device__ void affine_grads(float* partials, unsigned* tickets, Index rows, Index width,
                             const T* __restrict__ grad, const T* __restrict__ x,
                             const float* __restrict__ means, const float* __restrict__ rstds,
                             float* weight_grad, float* bias_grad) {
  float own[2][LANES] = {}, mean[LANES], rstd[LANES];
  Index column = first_column();
  auto read_statistics = [&](Index first, int step) {
#pragma unroll
    for (int i = 0; i < LANES; i++)
      mean[i] = means ? means[first + i * step] : 0, rstd[i] = rstds[first + i * step];
  };
  if (!OF_ROWS && column < width) read_statistics(column, 1);
  if (column < width) ROW_LOOP(row) {
    float grads[LANES], values[LANES];
    load(grads, grad + row * width + column);
    load(values, x + row * width + column);
    if (OF_ROWS) read_statistics(row, 0);
#pragma unroll
    for (int i = 0; i < LANES; i++)
      own[0][i] += grads[i] * ((values[i] - mean[i]) * rstd[i]), own[1][i] += grads[i];
  }
  add_up(own, width, partials, tickets,
         [&](Index at, float* total) { weight_grad[at] = total[0], bias_grad[at] = total[1]; });
}

#define AFFINE_GRADS(name, OF_ROWS)                                                               \
  COLUMN_KERNEL name(float* partials, unsigned* tickets, Index rows, Index width, const T* grad,  \
                     const T* x, const float* means, const float* rstds, float* weight_grad,      \
                     float* bias_grad) {                                                          \
    affine_grads<OF_ROWS>(partials, tickets, rows, width, grad, x, means, rstds, weight_grad,     \
                          bias_grad);                                                             \
  }

AFFINE_GRADS(row_norm_grads, true)
AFFINE_GRADS(column_norm_grads, false)
