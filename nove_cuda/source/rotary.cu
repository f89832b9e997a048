// Rotary positions. The result is dense as (batch, length, heads, depth), and x has dense features.

#ifndef LANES
#define LANES 1
#endif

KERNEL rotate(T* __restrict__ out, Index vectors, Index length, Index heads, Index depth,
              const T* __restrict__ x, Index by_batch, Index by_head, Index by_token,
              const T* __restrict__ cos, const T* __restrict__ sin, Index table_by_batch,
              Index width) {
  GRID_LOOP(i, vectors) {
    unsigned across = depth / LANES, row = (unsigned)i / across, j = (unsigned)i % across * LANES;
    unsigned head = row % (unsigned)heads, token = row / (unsigned)heads % (unsigned)length;
    unsigned batch = row / (unsigned)heads / (unsigned)length;
    const T* from = x + batch * by_batch + head * by_head + token * by_token;
    float values[LANES], partners[LANES], cosines[LANES], sines[LANES];
    load(values, from + j);
    if (j < width) {
      Index at = batch * table_by_batch + token * width + j;
      load(partners, from + (j < width / 2 ? j + width / 2 : j - width / 2));
      load(cosines, cos + at), load(sines, sin + at);
#pragma unroll
      for (int k = 0; k < LANES; k++) values[k] = values[k] * cosines[k] + partners[k] * sines[k];
    }
    store(out + i * LANES, values);
  }
}
