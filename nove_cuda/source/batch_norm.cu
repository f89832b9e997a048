// Channels-last arrays of `size` elements. `weight` and `bias` may be null.
//
// A thread steps by whole pixels, so it keeps its channels' coefficients in registers.

#ifndef LANES
#define LANES 1
#endif
#ifndef PARAMETER
#define PARAMETER float
#endif

#define PIXEL_LOOP(i, walk) \
  _Pragma("unroll 4") for (Index i = walk.first; i < size && walk.first < walk.step; i += walk.step)

struct Walk {
  Index first, step, channel;
  __device__ Walk(Index channels) {
    first = (blockIdx.x * (Index)blockDim.x + threadIdx.x) * LANES;
    step = gridDim.x * (Index)blockDim.x * LANES / channels * channels;
    channel = first % channels;
  }
};

KERNEL batch_norm(T* __restrict__ out, Index size, Index channels, const T* __restrict__ x,
                  const float* means, const float* rstds, const PARAMETER* weight,
                  const PARAMETER* bias) {
  Walk walk(channels);
  float mean[LANES], scale[LANES], shift[LANES];
#pragma unroll
  for (int k = 0; k < LANES; k++) {
    Index c = walk.channel + k;
    mean[k] = means[c], scale[k] = rstds[c] * (weight ? (float)weight[c] : 1);
    shift[k] = bias ? (float)bias[c] : 0;
  }
  PIXEL_LOOP(i, walk) {
    float values[LANES];
    load(values, x + i);
#pragma unroll
    for (int k = 0; k < LANES; k++) values[k] = (values[k] - mean[k]) * scale[k] + shift[k];
    store(out + i, values);
  }
}

// The gradients of the weight and the bias are null if the statistics are fixed.
KERNEL batch_norm_backward(T* __restrict__ out, Index size, Index channels,
                           const T* __restrict__ grad, const T* __restrict__ x, const float* means,
                           const float* rstds, const PARAMETER* weight, const float* weight_grad,
                           const float* bias_grad) {
  Walk walk(channels);
  float mean[LANES], scale[LANES], along[LANES], level[LANES], count = size / channels;
#pragma unroll
  for (int k = 0; k < LANES; k++) {
    Index c = walk.channel + k;
    mean[k] = means[c], scale[k] = rstds[c] * (weight ? (float)weight[c] : 1);
    along[k] = weight_grad ? rstds[c] * (weight_grad[c] / count) : 0;
    level[k] = weight_grad ? bias_grad[c] / count : 0;
  }
  PIXEL_LOOP(i, walk) {
    float grads[LANES], values[LANES];
    load(grads, grad + i);
    if (weight_grad) load(values, x + i);
#pragma unroll
    for (int k = 0; k < LANES; k++) {
      if (weight_grad) grads[k] -= (values[k] - mean[k]) * along[k] + level[k];
      grads[k] *= scale[k];
    }
    store(out + i, grads);
  }
}
