// Folds the FOLDED axes of x. The generated code before this has `V`, `Formula` and the macros.
//
// A `team` of a block's threads shares each result, and gridDim.y blocks may each fold a part of
// its terms, for a second launch to finish. If ACROSS, the terms are what lies close in memory, so
// a team's threads are neighbours and a vector holds terms. Otherwise a vector holds results.

constexpr int THREADS = 256, WIDTH = ACROSS ? 1 : LANES;

#if PLACES
// An extreme and where it is. NaN beats any number, and the earlier of two equals wins.
struct Total {
  V value;
  Index at;
};

__device__ __forceinline__ Total start() { return {0, -1}; }
__device__ __forceinline__ Total term(V value, Index at) { return {value, at}; }
__device__ __forceinline__ Total term(Total total, Index) { return total; }

__device__ __forceinline__ Total combine(Total a, Total b) {
  if (a.at < 0 || b.at < 0) return a.at < 0 ? b : a;
  bool a_is_nan = a.value != a.value, b_is_nan = b.value != b.value;
  if (a.value == b.value || (a_is_nan && b_is_nan)) return a.at < b.at ? a : b;
  return a_is_nan || COMBINE(a.value, b.value) ? a : b;
}

__device__ __forceinline__ Index finish(Total total, const Formula&) { return total.at; }
#else
typedef V Total;

__device__ __forceinline__ Total start() { return START; }
__device__ __forceinline__ Total term(V value, Index) { return value; }
__device__ __forceinline__ Total combine(V a, V b) { return COMBINE(a, b); }
__device__ __forceinline__ V finish(V total, const Formula& formula) { return formula(total); }
#endif

struct Plan {
  Index team;
  Geometry<KEPT, 1> kept;
  Geometry<FOLDED, 1> folded;
  Formula formula;
};

KERNEL NAME(OUT* out, Total* parts, const IN* x, Plan plan) {
  __shared__ Total shared[WIDTH][THREADS];
  int team = plan.team, teams = THREADS / team, apart = ACROSS ? 1 : teams;
  int member = ACROSS ? threadIdx.x % team : threadIdx.x / teams;
  Index result = (Index)blockIdx.x * teams + (ACROSS ? threadIdx.x / team : threadIdx.x % teams);
  Total totals[LANES];
#pragma unroll
  for (int i = 0; i < LANES; i++) totals[i] = start();
  if (result < plan.kept.count) {
    Index base[1], offset[1];
    plan.kept.locate(base, (COUNTER)result);
    for (Index at = blockIdx.y * team + member; at < plan.folded.count; at += gridDim.y * team) {
      plan.folded.locate(offset, (COUNTER)at);
      TERM terms[LANES];
      load(terms, x + base[0] + offset[0]);
#pragma unroll
      for (int i = 0; i < LANES; i++)
        totals[i] = combine(totals[i], term(terms[i], ACROSS ? at * LANES + i : at));
    }
  }
#pragma unroll
  for (int i = WIDTH; i < LANES; i++) totals[0] = combine(totals[0], totals[i]);
  for (int half = team / 2; half > 0; half /= 2) {
    // Each round writes other slots than the last one read, so one barrier is enough.
    if (member >= half && member < 2 * half)
#pragma unroll
      for (int i = 0; i < WIDTH; i++) shared[i][threadIdx.x] = totals[i];
    __syncthreads();
    if (member < half)
#pragma unroll
      for (int i = 0; i < WIDTH; i++)
        totals[i] = combine(totals[i], shared[i][threadIdx.x + half * apart]);
  }
  if (member == 0 && result < plan.kept.count)
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
      if (parts) parts[(blockIdx.y * plan.kept.count + result) * WIDTH + i] = totals[i];
      else out[result * WIDTH + i] = finish(totals[i], plan.formula);
    }
}
