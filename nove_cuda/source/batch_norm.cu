// Channels-last arrays of `size` elements. `weight` and `bias` may be null.

KERNEL batch_norm(T* out, const T* x, const float* mean, const float* rstd, const float* weight,
                  const float* bias, Index size, Index channels) {
  GRID_LOOP(i, size) {
    Index c = i % channels;
    out[i] = (x[i] - mean[c]) * (rstd[c] * (weight ? weight[c] : 1)) + (bias ? bias[c] : 0);
  }
}

// `sums` holds the gradients of the weight and the bias, or is null if the statistics are fixed.
KERNEL batch_norm_backward(T* out, const T* grad, const T* x, const float* mean, const float* rstd,
                           const float* weight, const float* sums, Index size, Index channels) {
  float count = size / channels;
  GRID_LOOP(i, size) {
    Index c = i % channels;
    float dy = grad[i];
    if (sums) dy -= (x[i] - mean[c]) * rstd[c] * (sums[c] / count) + sums[channels + c] / count;
    out[i] = dy * (rstd[c] * (weight ? weight[c] : 1));
  }
}
