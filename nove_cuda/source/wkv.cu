// RWKV's matrix memory, as nove/kernels/wkv.py defines it, for heads of WIDTH features. A block has
// WIDTH threads, and takes one head of one sequence.
//
// The columns of the state S do not depend on each other, so in the two scans over time a thread
// keeps a column in registers. They leave `probed`, which is probe @ S, its gradient, and S and its
// gradient every CHUNK steps. Given those, all chunks and all rows are independent too, and a third
// kernel finds the gradients that are sums along a row. No decay is ever inverted: it may be 0.

#ifndef WIDTH
#define WIDTH 16
#endif

#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

constexpr int CHUNK = 16;

enum { QUERY, DECAY, KEY, VALUE, PROBE, ERASE, INPUTS };

// Where this thread's feature lies in (batch, steps, heads, WIDTH).
struct Sequence {
  Index first, step, size, chunks;

  __device__ Sequence(Index batch, Index steps, Index heads, Index head) {
    step = heads * WIDTH, size = batch * steps * step, chunks = (steps + CHUNK - 1) / CHUNK;
    first = head / heads * steps * step + head % heads * WIDTH + threadIdx.x;
  }

  __device__ Index at(Index t, int input = 0) const { return input * size + first + t * step; }
};

// One step's inputs for all threads. The next step's are on their way while it is computed.
struct Feed {
  float next[INPUTS];

  __device__ void fetch(const T* inputs, Sequence sequence, Index t) {
    EACH(k, INPUTS) next[k] = inputs[sequence.at(t, k)];
  }

  // Steps take turns with two buffers, so one barrier a step is enough.
  __device__ auto share(Index t) const -> const float (*)[WIDTH] {
    __shared__ alignas(16) float shared[2][INPUTS][WIDTH];
    EACH(k, INPUTS) shared[t % 2][k][threadIdx.x] = next[k];
    __syncthreads();
    return shared[t % 2];
  }
};

// Each head has a checkpoint for each chunk. It is transposed, for the third kernel's reads.
__device__ __forceinline__ void keep(float* checkpoints, Index chunks, Index t,
                                     float (&column)[WIDTH]) {
  float* to = checkpoints + ((blockIdx.x * chunks + t / CHUNK) * WIDTH + threadIdx.x) * WIDTH;
  EACH(i, WIDTH) to[i] = column[i];
}

// It gives `out` and `last`, or for the backward pass `probed` and `states`. The others are null.
KERNEL __launch_bounds__(WIDTH)
scan(Index batch, Index steps, Index heads, Index read_after, const T* __restrict__ inputs,
     const T* state, T* out, float* last, float* probed, float* states) {
  Sequence sequence(batch, steps, heads, blockIdx.x);
  Index corner = blockIdx.x * (Index)WIDTH * WIDTH + threadIdx.x;
  float column[WIDTH];
  EACH(i, WIDTH) column[i] = state[corner + i * WIDTH];
  Feed feed;
  feed.fetch(inputs, sequence, 0);
  for (Index t = 0; t < steps; t++) {
    auto x = feed.share(t);
    feed.fetch(inputs, sequence, min(t + 1, steps - 1));
    if (states && t % CHUNK == 0) keep(states, sequence.chunks, t, column);
    float found = 0, result = 0, value = x[VALUE][threadIdx.x];
    EACH(i, WIDTH) found += x[PROBE][i] * column[i];
    EACH(i, WIDTH) {
      float later = x[DECAY][i] * column[i] + x[ERASE][i] * found + x[KEY][i] * value;
      result += x[QUERY][i] * (read_after ? later : column[i]);
      column[i] = later;
    }
    if (out) out[sequence.at(t)] = result;
    else probed[sequence.at(t)] = found;
  }
  if (last) EACH(i, WIDTH) last[corner + i * WIDTH] = column[i];
}

// The gradients of the values, of `probed` and of the first state.
KERNEL __launch_bounds__(WIDTH)
scan_back(Index batch, Index steps, Index heads, Index read_after, const T* __restrict__ inputs,
          const T* __restrict__ grad, const T* last_grad, T* input_grads, float* state_grad,
          float* probed_grad, float* state_grads) {
  Sequence sequence(batch, steps, heads, blockIdx.x);
  Index corner = blockIdx.x * (Index)WIDTH * WIDTH + threadIdx.x;
  float column[WIDTH], next_grad = grad[sequence.at(steps - 1)];
  EACH(i, WIDTH) column[i] = last_grad[corner + i * WIDTH];
  Feed feed;
  feed.fetch(inputs, sequence, steps - 1);
  for (Index t = steps - 1; t >= 0; t--) {
    auto x = feed.share(t);
    float own = next_grad, for_probed = 0, for_value = 0;
    feed.fetch(inputs, sequence, max(t - 1, 0ll)), next_grad = grad[sequence.at(max(t - 1, 0ll))];
    if (t == steps - 1 || t % CHUNK == CHUNK - 1) keep(state_grads, sequence.chunks, t, column);
    EACH(i, WIDTH) {
      if (read_after) column[i] += x[QUERY][i] * own;
      for_probed += x[ERASE][i] * column[i], for_value += x[KEY][i] * column[i];
    }
    EACH(i, WIDTH) {
      column[i] = x[DECAY][i] * column[i] + x[PROBE][i] * for_probed;
      if (!read_after) column[i] += x[QUERY][i] * own;
    }
    probed_grad[sequence.at(t)] = for_probed, input_grads[sequence.at(t, VALUE)] = for_value;
  }
  EACH(i, WIDTH) state_grad[corner + i * WIDTH] = column[i];
}

// The other gradients. A block takes a chunk, and a thread a row, one element of it at a time.
KERNEL __launch_bounds__(WIDTH)
sum_rows(Index batch, Index steps, Index heads, Index read_after, const T* __restrict__ inputs,
         const T* __restrict__ grad, T* input_grads, const float* probed, const float* probed_grad,
         const float* __restrict__ states, const float* __restrict__ state_grads) {
  struct alignas(16) Column {
    float value, grad, probed, probed_grad;
  };
  __shared__ Column columns[CHUNK][WIDTH];
  Index chunks = (steps + CHUNK - 1) / CHUNK, start = blockIdx.x % chunks * CHUNK;
  Sequence sequence(batch, steps, heads, blockIdx.x / chunks);
  int count = min(steps - start, (Index)CHUNK);
  float x[CHUNK][INPUTS], sums[CHUNK][INPUTS] = {};
  EACH(t, CHUNK) if (t < count) {
    EACH(k, INPUTS) x[t][k] = inputs[sequence.at(start + t, k)];
    Index at = sequence.at(start + t);
    columns[t][threadIdx.x] = {x[t][VALUE], grad[at], probed[at], probed_grad[at]};
  }
  __syncthreads();
#pragma unroll 1
  for (int j = 0; j < WIDTH; j++) {
    Index at = (blockIdx.x * (Index)WIDTH + j) * WIDTH + threadIdx.x;
    float earlier[CHUNK], state = states[at], state_grad = state_grads[at];
    EACH(t, CHUNK) if (t < count) {
      Column c = columns[t][j];
      earlier[t] = state;
      state = x[t][DECAY] * state + x[t][ERASE] * c.probed + x[t][KEY] * c.value;
      sums[t][QUERY] += c.grad * (read_after ? state : earlier[t]);
    }
#pragma unroll
    for (int t = CHUNK - 1; t >= 0; t--) {
      if (t >= count) continue;
      Column c = columns[t][j];
      if (read_after) state_grad += x[t][QUERY] * c.grad;
      sums[t][DECAY] += state_grad * earlier[t], sums[t][KEY] += state_grad * c.value;
      sums[t][PROBE] += c.probed_grad * earlier[t], sums[t][ERASE] += state_grad * c.probed;
      state_grad = x[t][DECAY] * state_grad + x[t][PROBE] * c.probed_grad;
      if (!read_after) state_grad += x[t][QUERY] * c.grad;
    }
  }
  EACH(t, CHUNK) EACH(k, INPUTS) {
    if (t < count && k != VALUE) input_grads[sequence.at(start + t, k)] = sums[t][k];
  }
}
