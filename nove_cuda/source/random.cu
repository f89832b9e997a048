// Draws that depend only on a key and on their position. Each turn of a loop takes one block of
// Philox, and writes 16 bytes. The memory of `out` reaches to the end of the last of those.

#ifndef REAL
#define REAL float
#endif

typedef unsigned long long Word;
constexpr int LANES = 16 / sizeof(REAL);

__device__ Word word(const Packed<unsigned, 4>& bits, int at) {
  return (Word)bits.at[2 * at + 1] << 32 | bits.at[2 * at];
}

// In [0, 1), with as many bits as the type has.
__device__ void fractions(float (&to)[4], const Packed<unsigned, 4>& bits) {
  for (int i = 0; i < 4; i++) to[i] = (bits.at[i] >> 8) * 0x1p-24f;
}

__device__ void fractions(double (&to)[2], const Packed<unsigned, 4>& bits) {
  for (int i = 0; i < 2; i++) to[i] = (word(bits, i) >> 11) * 0x1p-53;
}

KERNEL draw_uniform(REAL* out, Index vectors, Index key, Index turn) {
  GRID_LOOP(at, vectors) {
    REAL values[LANES];
    fractions(values, philox(key, at, turn));
    store(out + at * LANES, values);
  }
}

// Box and Muller's method. A float's radius takes all 32 bits, so that the tails reach 6.7.
KERNEL draw_normal(REAL* out, Index vectors, Index key, Index turn) {
  GRID_LOOP(at, vectors) {
    Packed<unsigned, 4> bits = philox(key, at, turn);
    REAL values[LANES];
    fractions(values, bits);
#pragma unroll
    for (int i = 0; i < LANES; i += 2) {
      REAL above_zero = LANES == 4 ? (bits.at[i] + 0.5f) * 0x1p-32f : 1 - values[i];
      REAL radius = sqrt(-2 * log(above_zero)), half_turns = 2 * values[i + 1];
      values[i] = radius * cospi(half_turns), values[i + 1] = radius * sinpi(half_turns);
    }
    store(out + at * LANES, values);
  }
}

// low + floor(span * bits / 2^128), whose bias is below 2^-64. A span of 0 stands for 2^64.
KERNEL draw_integers(Word* out, Index count, Index key, Index turn, Word low, Word span) {
  GRID_LOOP(at, count) {
    Packed<unsigned, 4> bits = philox(key, at, turn);
    Word high = word(bits, 1), middle = high * span;
    bool carries = middle + __umul64hi(word(bits, 0), span) < middle;
    out[at] = low + (span ? __umul64hi(high, span) + carries : high);
  }
}
