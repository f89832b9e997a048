// An embedding's gradient. `order` sorts the `count` ids stably, and is cut into chunks of CHUNK
// places. `out` starts as zeros, and an id out of range is skipped.
//
// A run of one id that lies within a chunk is summed by the first kernel. Of any other, it leaves
// each chunk's share in `partials`, and the second kernel adds those up. So however often an id
// repeats, the work is spread over the GPU, and its order is fixed.

#ifndef LANES
#define LANES 1
#endif

#define LANE_LOOP(k) _Pragma("unroll") for (int k = 0; k < LANES; k++)

constexpr int CHUNK = 32, WARPS = 8;

// A chunk has two rows of `partials`: for a run from before it, and for one that begins in it.
__device__ Index partial_row(Index chunk, bool begins_here) { return 2 * chunk + begins_here; }

// A block for each chunk. Its threads share the columns.
KERNEL sum_chunks(T* __restrict__ out, float* __restrict__ partials, const Index* __restrict__ ids,
                  const Index* __restrict__ order, Index count, Index rows, Index width,
                  const T* __restrict__ grad) {
  __shared__ Index sources[CHUNK + 2], sorted[CHUNK + 2];  // with a place on either side
  Index start = blockIdx.x * (Index)CHUNK;
  int size = min(count - start, (Index)CHUNK);
  BLOCK_LOOP(i, size + 2) {
    Index place = start + i - 1;
    bool exists = place >= 0 && place < count;
    sources[i] = exists ? order[place] : 0;
    sorted[i] = exists ? ids[sources[i]] : -1;
  }
  __syncthreads();
  for (Index j = threadIdx.x * LANES; j < width; j += blockDim.x * LANES) {
    float sum[LANES] = {};
#pragma unroll 8
    for (int i = 1; i <= size; i++) {
      float values[LANES];
      load(values, grad + sources[i] * width + j);
      LANE_LOOP(k) sum[k] += values[k];
      Index id = sorted[i];
      bool begins = id != sorted[0], ends = id != sorted[i + 1];
      if (!ends && i < size) continue;
      if (!begins || !ends) store(partials + partial_row(blockIdx.x, begins) * width + j, sum);
      else if (id >= 0 && id < rows) store(out + id * width + j, sum);
      LANE_LOOP(k) sum[k] = 0;
    }
  }
}

// A block for each chunk and each 32 vectors of a row. It takes the run that begins in its chunk
// and goes on, and its warps share that run's chunks.
KERNEL sum_runs(T* out, const float* partials, const Index* ids, const Index* order, Index count,
                Index rows, Index width) {
  __shared__ float of_warp[WARPS][LANES][32];
  Index chunk = blockIdx.x, start = chunk * CHUNK, id = ids[order[start + CHUNK - 1]];
  bool begins = start == 0 || ids[order[start - 1]] != id;
  if (!begins || ids[order[start + CHUNK]] != id || id < 0 || id >= rows) return;
  Index last = chunk + 1;  // the last chunk that starts with this id, by bisection
  for (Index beyond = (count + CHUNK - 1) / CHUNK; beyond - last > 1;) {
    Index middle = (last + beyond) / 2;
    (ids[order[middle * CHUNK]] == id ? last : beyond) = middle;
  }
  int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  Index j = (blockIdx.y * 32 + lane) * LANES;
  float sum[LANES] = {};
#pragma unroll 4
  for (Index at = chunk + warp; at <= last && j < width; at += WARPS) {
    float values[LANES];
    load(values, partials + partial_row(at, at == chunk) * width + j);
    LANE_LOOP(k) sum[k] += values[k];
  }
  LANE_LOOP(k) of_warp[warp][k][lane] = sum[k];
  __syncthreads();
  if (warp > 0 || j >= width) return;
  for (int other = 1; other < WARPS; other++) LANE_LOOP(k) sum[k] += of_warp[other][k][lane];
  store(out + id * width + j, sum);
}
