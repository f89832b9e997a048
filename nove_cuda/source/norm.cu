// LayerNorm, with one block for each row, which it reads again from the L1 cache. With null `means`
// it is RMSNorm, which does not centre. `weight` and `bias` may be null.

#ifndef LANES
#define LANES 1
#endif
#ifndef PARAMETER
#define PARAMETER float
#endif

#define ROW_LOOP(j) \
  _Pragma("unroll 4") for (Index j = threadIdx.x * LANES; j < width; j += blockDim.x * LANES)
#define LANE_LOOP(k) _Pragma("unroll") for (int k = 0; k < LANES; k++)

__device__ __forceinline__ void load_or(float (&to)[LANES], const PARAMETER* from, Index j,
                                        float absent) {
  if (from) return load(to, from + j);
  LANE_LOOP(k) to[k] = absent;
}

KERNEL normalize(T* __restrict__ out, float* means, float* rstds, const T* __restrict__ x,
                 const PARAMETER* __restrict__ weight, const PARAMETER* __restrict__ bias,
                 Index width, float eps) {
  out += blockIdx.x * width, x += blockIdx.x * width;
  float values[LANES], scale[LANES], shift[LANES], mean = 0, squares = 0;
  if (means) {
    ROW_LOOP(j) {
      load(values, x + j);
      LANE_LOOP(k) mean += values[k];
    }
    mean = across_block(mean, Sum()) / width;
  }
  ROW_LOOP(j) {
    load(values, x + j);
    LANE_LOOP(k) squares += (values[k] - mean) * (values[k] - mean);
  }
  float rstd = 1 / sqrtf(across_block(squares, Sum()) / width + eps);
  ROW_LOOP(j) {
    load(values, x + j), load_or(scale, weight, j, 1), load_or(shift, bias, j, 0);
    LANE_LOOP(k) values[k] = (values[k] - mean) * rstd * scale[k] + shift[k];
    store(out + j, values);
  }
  if (threadIdx.x > 0) return;
  if (means) means[blockIdx.x] = mean;
  rstds[blockIdx.x] = rstd;
}

KERNEL normalize_backward(T* __restrict__ out, const T* __restrict__ grad, const T* __restrict__ x,
                          const float* means, const float* rstds,
                          const PARAMETER* __restrict__ weight, Index width) {
  out += blockIdx.x * width, grad += blockIdx.x * width, x += blockIdx.x * width;
  float mean = means ? means[blockIdx.x] : 0, rstd = rstds[blockIdx.x];
  float scaled[LANES], normal[LANES], scale[LANES], level = 0, along = 0;
  auto read = [&](Index j) {
    load(scaled, grad + j), load(normal, x + j), load_or(scale, weight, j, 1);
    LANE_LOOP(k) scaled[k] *= scale[k], normal[k] = (normal[k] - mean) * rstd;
  };
  ROW_LOOP(j) {
    read(j);
    LANE_LOOP(k) level += scaled[k], along += scaled[k] * normal[k];
  }
  level = means ? across_block(level, Sum()) / width : 0;
  along = across_block(along, Sum()) / width;
  ROW_LOOP(j) {
    read(j);
    LANE_LOOP(k) scaled[k] = (scaled[k] - level - normal[k] * along) * rstd;
    store(out + j, scaled);
  }
}
