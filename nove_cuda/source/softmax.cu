// One block for each row of `width` elements. Rows begin at multiples of LANES, and where they have
// a stride of their own they may end anywhere.

#ifndef LANES
#define LANES 1
#endif

#define LANE_LOOP(k) _Pragma("unroll") for (int k = 0; k < N; k++)

template <int N>
struct Count {};

// Calls visit(Count<N>(), j) for each N elements from j on: whole vectors, and then what is left.
template <class Visit>
__device__ __forceinline__ void for_row(Index width, Visit visit) {
  Index whole = width / LANES * LANES;
#pragma unroll 4
  for (Index j = threadIdx.x * LANES; j < whole; j += blockDim.x * LANES) visit(Count<LANES>(), j);
  if (LANES > 1 && whole + threadIdx.x < width) visit(Count<1>(), whole + threadIdx.x);
}

// The largest value of a row, and the sum of exp(x - peak), from one pass.
struct Powers {
  float peak = MINUS_INFINITY, sum = 0;

  __device__ Powers(const T* __restrict__ row, Index width) {
    for_row(width, [&](auto count, Index j) { add(count, row + j); });
    float own = peak;
    peak = across_block(own, Max());
    sum = across_block(sum * expf(own - peak), Sum());
  }

  template <int N>
  __device__ __forceinline__ void add(Count<N>, const T* from) {
    float values[N], before = peak;
    load(values, from);
    LANE_LOOP(k) peak = Max()(peak, values[k]);
    if (peak == MINUS_INFINITY) return;
    sum *= __expf(before - peak);
    LANE_LOOP(k) sum += __expf(values[k] - peak);
  }
};

// Writes formula(x[j], y[j], j) for N elements from j on.
template <int N, class Formula>
__device__ __forceinline__ void map(Count<N>, Index j, T* out, const T* x, const T* y,
                                    Formula formula) {
  float first[N], second[N];
  load(first, x + j), load(second, y + j);
  LANE_LOOP(k) first[k] = formula(first[k], second[k], j + k);
  store(out + j, first);
}

template <class Formula>
__device__ __forceinline__ void map_row(Index width, T* __restrict__ out, const T* __restrict__ x,
                                        const T* __restrict__ y, Formula formula) {
  for_row(width, [&](auto count, Index j) { map(count, j, out, x, y, formula); });
}

template <int N>
__device__ __forceinline__ float weighted(Count<N>, const T* grad, const T* y, bool logarithm) {
  float grads[N], weights[N], sum = 0;
  load(grads, grad), load(weights, y);
  LANE_LOOP(k) sum += logarithm ? grads[k] : grads[k] * weights[k];
  return sum;
}

KERNEL softmax(T* out, const T* x, Index width, Index logarithm) {
  out += blockIdx.x * width, x += blockIdx.x * width;
  Powers powers(x, width);
  float log_sum = logf(powers.sum), share = 1 / powers.sum;
  map_row(width, out, x, x, [&](float value, float, Index) {
    return logarithm ? value - powers.peak - log_sum : expf(value - powers.peak) * share;
  });
}

KERNEL softmax_backward(T* out, const T* grad, const T* y, Index width, Index logarithm) {
  out += blockIdx.x * width, grad += blockIdx.x * width, y += blockIdx.x * width;
  float total = 0;
  for_row(width, [&](auto count, Index j) {
    total += weighted(count, grad + j, y + j, logarithm);
  });
  total = across_block(total, Sum());
  map_row(width, out, grad, y, [&](float grad, float y, Index) {
    return logarithm ? grad - expf(y) * total : y * (grad - total);
  });
}

// A label out of range is reported later, so here it must only not be followed.
KERNEL cross_entropy(float* losses, float* log_sums, const T* logits, Index stride,
                     const Index* labels, Index width) {
  logits += blockIdx.x * stride;
  Powers powers(logits, width);
  if (threadIdx.x > 0) return;
  Index label = labels[blockIdx.x];
  float log_sum = logf(powers.sum);
  losses[blockIdx.x] = label < 0 || label >= width ? 0 : log_sum - (logits[label] - powers.peak);
  log_sums[blockIdx.x] = log_sum + powers.peak;
}

KERNEL cross_entropy_backward(T* out, Index out_stride, const T* logits, Index stride,
                              const float* grads, Index grad_stride, const Index* labels,
                              const float* log_sums, Index width) {
  out += blockIdx.x * out_stride, logits += blockIdx.x * stride;
  Index label = labels[blockIdx.x];
  float grad = grads[blockIdx.x * grad_stride], log_sum = log_sums[blockIdx.x];
  map_row(width, out, logits, logits, [&](float logit, float, Index j) {
    return label < 0 ? 0 : (__expf(logit - log_sum) - (j == label)) * grad;
  });
}
