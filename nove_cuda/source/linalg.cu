// What a linear layer needs besides cuBLAS.

#ifndef LANES
#define LANES 1
#endif
#ifndef PARAMETER
#define PARAMETER float
#endif

// Copies `bias` into each row, for a GEMM to add to. A thread keeps one vector of it.
KERNEL repeat_bias(T* out, Index rows, Index width, Index stride, const PARAMETER* bias) {
  Index j = (blockIdx.x * (Index)blockDim.x + threadIdx.x) * LANES;
  if (j >= width) return;
  float values[LANES];
#pragma unroll
  for (int k = 0; k < LANES; k++) values[k] = j + k < width ? (float)bias[j + k] : 0;
  for (Index row = blockIdx.y; row < rows; row += gridDim.y) store(out + row * stride + j, values);
}
