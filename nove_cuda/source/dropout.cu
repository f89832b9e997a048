// Each thread takes LANES elements at a time.

#ifndef LANES
#define LANES 1
#endif

KERNEL dropout(T* out, const T* x, Index size, Index key, Index threshold, float scale) {
  key = read_key(key);
  GRID_LOOP(vector, size / LANES) {
    Index start = vector * LANES;
    float values[LANES];
    load(values, x + start);
#pragma unroll
    for (int i = 0; i < LANES; i++)
      values[i] *= dropout_bits(key, start + i) >= threshold ? scale : 0.0f;
    store(out + start, values);
  }
}
