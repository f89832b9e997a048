// What goes before and after cuDNN's attention. It sees `queries` and `keys` that may be more than
// the real `length` and `real_keys`.
//
// It cannot be trusted with -inf or with a huge number in its bias, so a mask's row is shifted to
// make its largest visible entry 0, which changes no softmax, and is cut off at HIDDEN. A blind
// row, which sees no key, has a shift of -inf: cuDNN attends freely, and the result is wiped.

constexpr int LANES = 16 / sizeof(T);
constexpr float HIDDEN = -65504;  // the least float16
constexpr float NO_WEIGHT = 1e30f;  // a log-sum-exp beside which every weight is 0

// The seed and the offset of cuDNN's dropout are 16 bytes apart. `state` may be null.
__device__ void write_seed(Index* state, Index key) {
  if (state && blockIdx.x == 0 && threadIdx.x == 0) state[0] = read_key(key), state[2] = 0;
}

KERNEL seed(Index* state, Index key) { write_seed(state, key); }

// `bias` is (..., heads, queries, keys) and `shifts` is (..., heads, queries). A warp takes a row.
KERNEL make_bias(Index* state, Index key, T* bias, float* shifts, Index rows, Index heads,
                 Index queries, Index keys, Index length, Index real_keys, Index causal,
                 const void* mask, Index mask_is_float, Index by_batch, Index by_head,
                 Index by_query, Index by_key) {
  write_seed(state, key);
  Index row = (blockIdx.x * (Index)blockDim.x + threadIdx.x) / 32, query = row % queries;
  if (row >= rows) return;
  Index batch = row / queries / heads, head = row / queries % heads;
  Index first = batch * by_batch + head * by_head + query * by_query;
  auto entry = [&](int j) {
    Index at = first + j * by_key;
    return mask_is_float ? ((const float*)mask)[at] : (float)((const T*)mask)[at];
  };
  int lane = threadIdx.x % 32;
  int visible = query >= length ? 0 : causal ? min(query + 1, real_keys) : real_keys;
  float shift = MINUS_INFINITY;
  for (int j = lane; j < visible; j += 32) shift = Max()(shift, entry(j));
  for (int lanes = 16; lanes > 0; lanes /= 2)
    shift = Max()(shift, __shfl_xor_sync(0xFFFFFFFFu, shift, lanes));
  if (lane == 0) shifts[row] = shift;
  for (int j = 2 * lane; j < keys; j += 64) {
    float pair[2];
#pragma unroll
    for (int k = 0; k < 2; k++) {
      float value = j + k < visible ? entry(j + k) - shift : HIDDEN;
      pair[k] = shift == MINUS_INFINITY ? 0 : Max()(value, HIDDEN);
    }
    store(bias + row * keys + j, pair);
  }
}

// Element i of (batch, heads, queries), and its row's shift. `shifts` may be null.
struct Row {
  Index batch, head, query;
  float shift;

  __device__ Row(Index i, Index heads, Index queries, const float* shifts, Index by_batch,
                 Index by_head)
      : batch(i / queries / heads), head(i / queries % heads), query(i % queries) {
    shift = shifts ? shifts[batch * by_batch + head * by_head + query] : 0;
  }

  // What the statistics include of the shift: none of one that would swallow the log-sum-exp.
  __device__ float counted() const { return fabsf(shift) <= 16384 ? shift : 0; }
};

// Turns cuDNN's log-sum-exps into the portable kernel's statistics, and wipes blind rows of `out`,
// which is (batch, queries, heads, width).
KERNEL finish(float* statistics, const float* log_sums, Index rows, Index heads, Index queries,
              Index length, const float* shifts, Index by_batch, Index by_head, T* out,
              Index width) {
  GRID_LOOP(i, rows) {
    Row row(i, heads, queries, shifts, by_batch, by_head);
    if (row.query >= length) continue;
    bool blind = row.shift == MINUS_INFINITY;
    float both[2] = {blind ? 0 : log_sums[i] + row.counted(), blind ? 0.0f : 1.0f};
    store(statistics + 2 * (i / queries * length + row.query), both);
    float zeros[LANES] = {};
    for (Index j = 0; blind && j < width; j += LANES)
      store(out + ((row.batch * queries + row.query) * heads + row.head) * width + j, zeros);
  }
}

// The inverse, for the backward pass.
KERNEL resume(const float* statistics, float* log_sums, Index rows, Index heads, Index queries,
              Index length, const float* shifts, Index by_batch, Index by_head, Index* state,
              Index key) {
  write_seed(state, key);
  GRID_LOOP(i, rows) {
    Row row(i, heads, queries, shifts, by_batch, by_head);
    const float* both = statistics + 2 * (i / queries * length + row.query);
    bool absent = row.query >= length || row.shift == MINUS_INFINITY;
    log_sums[i] = absent ? NO_WEIGHT : both[0] - row.counted() - logf(both[1]);
  }
}

// Copies `length` tokens into (batch, tokens, heads, width), with zeros after them.
KERNEL copy_tokens(T* __restrict__ out, Index vectors, Index tokens, Index heads, Index width,
                   Index length, const T* __restrict__ x, Index by_batch, Index by_head,
                   Index by_token) {
  GRID_LOOP(i, vectors) {
    unsigned across = width / LANES, row = (unsigned)i / across, j = (unsigned)i % across * LANES;
    unsigned head = row % (unsigned)heads, token = row / (unsigned)heads % (unsigned)tokens;
    unsigned batch = row / (unsigned)heads / (unsigned)tokens;
    const T* from = x + batch * by_batch + head * by_head + token * by_token + j;
    Packed<T, LANES> values = {};
    if (token < length) values = *(const Packed<T, LANES>*)from;
    ((Packed<T, LANES>*)out)[i] = values;
  }
}
