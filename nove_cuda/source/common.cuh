// Put before each .cu file, which is compiled once for each element type T. It needs no header.
//
// A kernel's parameters are pointers, Index and float. Arithmetic is in float: reading a T widens
// it and assigning to one rounds. No sum is atomic, so every result repeats bit for bit.

typedef long long Index;

__device__ float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ unsigned short float_to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

struct Half {
  unsigned short bits;
  __device__ operator float() const { return half_to_float(bits); }
  __device__ void operator=(float value) { bits = float_to_half(value); }
};

struct BFloat {
  unsigned short bits;
  __device__ operator float() const { return __uint_as_float((unsigned)bits << 16); }
  __device__ void operator=(float value) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    unsigned wide = __float_as_uint(value);
    unsigned nearest_even = (wide + 0x7FFF + ((wide >> 16) & 1)) >> 16;
    bits = value != value ? 0x7FC0 : nearest_even;
#endif
  }
};

typedef ELEMENT T;

#define KERNEL extern "C" __global__ void
#define MINUS_INFINITY __uint_as_float(0xFF800000u)

// The whole grid shares [0, count).
#define GRID_LOOP(i, count)                                                \
  for (Index i = blockIdx.x * (Index)blockDim.x + threadIdx.x; i < (count); \
       i += gridDim.x * (Index)blockDim.x)

// One block shares [0, count).
#define BLOCK_LOOP(i, count) for (Index i = threadIdx.x; i < (count); i += blockDim.x)

// N elements that move as one access of up to 16 bytes, or as several of 16.
template <class E, int N>
struct alignas(sizeof(E) * N < 16 ? sizeof(E) * N : 16) Packed {
  E at[N];
};

// Read N elements, and widen them. N is a power of two, and `from` is aligned as Packed is.
template <class V, int N, class E>
__device__ __forceinline__ void load(V (&to)[N], const E* from) {
  Packed<E, N> packed = *(const Packed<E, N>*)from;
#pragma unroll
  for (int i = 0; i < N; i++) to[i] = packed.at[i];
}

// Round N values, and write them.
template <class V, int N, class E>
__device__ __forceinline__ void store(E* to, const V (&from)[N]) {
  Packed<E, N> packed;
#pragma unroll
  for (int i = 0; i < N; i++) packed.at[i] = from[i];
  *(Packed<E, N>*)to = packed;
}

// Whether an index is in [low, limit). The first that is not goes into the record, for the host to
// raise at its next read. The last four arguments come from the backend's `index_check`.
__device__ __forceinline__ bool in_range(Index id, Index* record, Index tag, Index low, Index limit) {
  if (id >= low && id < limit) return true;
  if (atomicCAS((unsigned long long*)record, 0, tag) == 0)
    record[1] = low, record[2] = limit, record[3] = id;
  return false;
}

// A key has 63 bits. A negative one is the complement of an address, where a compiled step puts a
// new key before each replay.
__device__ __forceinline__ Index read_key(Index key) { return key < 0 ? *(const Index*)~key : key; }

__device__ __forceinline__ unsigned mix(unsigned bits) {
  bits = (bits ^ (bits >> 16)) * 0x85EBCA6Bu;
  bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
  return bits ^ (bits >> 16);
}

// The hash of nove/kernels/dropout.py, so that every device drops the same elements. One is kept
// if its bits are at least p * 2^32.
__device__ __forceinline__ unsigned dropout_bits(Index key, Index position) {
  return mix(mix((unsigned)position + (unsigned)key) ^ (unsigned)(key >> 32));
}

// 128 random bits for each key and counter: Philox4x32-10, of Salmon, Moraes, Dror and Shaw.
__device__ __forceinline__ Packed<unsigned, 4> philox(Index key, Index counter, unsigned turn = 0) {
  unsigned low = key, high = key >> 32, a = counter, b = counter >> 32, c = turn, d = 0;
#pragma unroll
  for (int round = 0; round < 10; round++) {
    unsigned long long first = 0xD2511F53ull * a, second = 0xCD9E8D57ull * c;
    a = (unsigned)(second >> 32) ^ b ^ low, b = second;
    c = (unsigned)(first >> 32) ^ d ^ high, d = first;
    low += 0x9E3779B9u, high += 0xBB67AE85u;
  }
  return {{a, b, c, d}};
}

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};

// Keeps NaN, which fmaxf drops.
struct Max {
  __device__ float operator()(float a, float b) const { return a > b || a != a ? a : b; }
};

// Every thread of a block of whole warps must call this, and each gets the result.
template <class Combine>
__device__ float across_block(float value, Combine combine) {
  __shared__ float of_warp[32];
  for (int lanes = 16; lanes > 0; lanes /= 2)
    value = combine(value, __shfl_xor_sync(0xFFFFFFFFu, value, lanes));
  __syncthreads();  // the last call's readers have finished
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < blockDim.x / 32; warp++) value = combine(value, of_warp[warp]);
  return value;
}

// Whether this block is the last of `blocks` to come here, and so sees all that they have written.
// `ticket` is one of `tickets()`. All the block's threads must call this.
__device__ bool is_last_block(unsigned* ticket, unsigned blocks) {
  __shared__ bool is_last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) {
    is_last = atomicAdd(ticket, 1) == blocks - 1;
    if (is_last) *ticket = 0;
    __threadfence();
  }
  __syncthreads();
  return is_last;
}
