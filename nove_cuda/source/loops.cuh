// Put before generated kernels: how they walk their arrays, and the functions that formulas use.

// RANK axes, from the innermost, that walk `count` places of each array. Strides are in elements.
template <int RANK, int ARRAYS>
struct Geometry {
  Index count, lengths[RANK], strides[ARRAYS][RANK];

  // Each array's offset at a place. Counter is the narrowest type that holds `count`.
  template <class Counter>
  __device__ __forceinline__ void locate(Index (&offsets)[ARRAYS], Counter place) const {
#pragma unroll
    for (int n = 0; n < ARRAYS; n++) offsets[n] = 0;
#pragma unroll
    for (int axis = 0; axis < RANK; axis++) {
      Counter outer = axis + 1 < RANK ? place / (Counter)lengths[axis] : 0;
      Index along = place - outer * (Counter)lengths[axis];
#pragma unroll
      for (int n = 0; n < ARRAYS; n++) offsets[n] += along * strides[n][axis];
      place = outer;
    }
  }
};

// Read N elements that lie `stride` apart.
template <class V, int N, class E>
__device__ __forceinline__ void load_apart(V (&to)[N], const E* from, Index stride) {
#pragma unroll
  for (int i = 0; i < N; i++) to[i] = from[i * stride];
}

// The offsets themselves, from a null pointer.
template <int N>
__device__ __forceinline__ void load_offsets(Index (&to)[N], const char* from, Index stride) {
#pragma unroll
  for (int i = 0; i < N; i++) to[i] = (Index)from + i * stride;
}

// Dropout's choice. The threshold comes in two halves.
__device__ __forceinline__ bool is_kept(Index key, Index position, unsigned high, unsigned low) {
  return dropout_bits(key, position) >= (high << 16 | low);
}

#define FUNCTION template <class V> __device__ __forceinline__ V

template <class E>
__device__ __forceinline__ float rounded(float x) {
  E stored;
  stored = x;
  return stored;
}

template <class V>
constexpr bool IS_FLOAT = (V)0.5 != (V)0 && (V)0.5 != (V)1;

// These two keep NaN.
FUNCTION maximum(V a, V b) { return a > b || a != a ? a : b; }
FUNCTION minimum(V a, V b) { return a < b || a != a ? a : b; }

FUNCTION sign(V x) { return x > 0 ? 1 : x == 0 ? 0 : x == x ? (V)-1 : x; }

FUNCTION magnitude(V x) {
  if constexpr (IS_FLOAT<V>) return fabs(x);
  else return x > 0 ? x : -x;
}

// With the sign of a. As in NumPy, an integer over 0 gives 0.
FUNCTION truncated_rest(V a, V b) {
  if constexpr (IS_FLOAT<V>) return fmod(a, b);
  else return b == 0 ? 0 : a % b;
}

// With the sign of b.
FUNCTION modulo(V a, V b) {
  V rest = truncated_rest(a, b);
  if (rest != 0) return (rest > 0) != (b > 0) ? rest + b : rest;
  if constexpr (IS_FLOAT<V>) return copysign((V)0, b);
  else return 0;
}

// The quotient that goes with `modulo`. floor(a / b) would be 1 more where a / b rounds up.
FUNCTION floor_divide(V a, V b) {
  V rest = truncated_rest(a, b), borrowed = rest != 0 && (rest > 0) != (b > 0);
  if constexpr (IS_FLOAT<V>) {
    V quotient = rint((a - rest) / b - borrowed);
    return b == 0 ? a / b : quotient == 0 ? copysign((V)0, a / b) : quotient;
  } else {
    return b == 0 ? 0 : a / b - borrowed;
  }
}

FUNCTION round_to(V x, V digits) {
  double power = 1;
  for (int i = 0; i < fabs(digits) && i < 400; i++) power *= 10;
  return digits < 0 ? rint(x / (V)power) * (V)power : rint(x * (V)power) / (V)power;
}

FUNCTION logistic(V x) { return 1 / (1 + exp(-x)); }
FUNCTION normal_cdf(V x) { return (V)0.5 * erfc(x * (V)-0.7071067811865476); }
FUNCTION normal_pdf(V x) { return exp((V)-0.5 * x * x) * (V)0.3989422804014327; }
