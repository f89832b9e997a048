// `x @ weight.T + bias` for a few dense rows of x, as in decoding, where reading the weight is all
// the cost. A block computes OUTPUTS columns of the result, and its threads share the `width`.
//
// The weight is dense, or packed with BITS a code as nove/kernels/quantized.py lays it out.

#ifndef ROWS
#define ROWS 1
#endif
#ifndef LANES
#define LANES 1
#endif
#ifndef BITS
#define BITS 4
#endif
#ifndef PARAMETER
#define PARAMETER float
#endif

#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

constexpr int OUTPUTS = 4, MOST_WARPS = 8;

struct Sums {
  float at[OUTPUTS][ROWS] = {};

  // Past the last output, a block computes that one again.
  __device__ static Index output(int n, Index outputs) {
    return min(blockIdx.x * (Index)OUTPUTS + n, outputs - 1);
  }

  __device__ __forceinline__ void write(T* out, Index outputs, const PARAMETER* bias) {
    __shared__ float of_warp[MOST_WARPS][OUTPUTS][ROWS];
    EACH(n, OUTPUTS) EACH(m, ROWS) {
      float sum = at[n][m];
      EACH(step, 5) sum += __shfl_xor_sync(0xFFFFFFFFu, sum, 1 << step);
      if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32][n][m] = sum;
    }
    __syncthreads();
    int n = threadIdx.x % OUTPUTS, m = threadIdx.x / OUTPUTS;
    Index column = blockIdx.x * (Index)OUTPUTS + n;
    if (m >= ROWS || column >= outputs) return;
    float sum = 0;
    for (int warp = 0; warp < blockDim.x / 32; warp++) sum += of_warp[warp][n][m];
    out[m * outputs + column] = sum + (bias ? (float)bias[column] : 0);
  }
};

KERNEL gemv(T* out, Index outputs, Index width, const T* __restrict__ x,
            const T* __restrict__ weight, const PARAMETER* bias) {
  Sums sums;
#pragma unroll 2
  for (Index j = threadIdx.x * LANES; j < width; j += blockDim.x * LANES) {
    float inputs[ROWS][LANES], weights[OUTPUTS][LANES];
    EACH(n, OUTPUTS) load(weights[n], weight + Sums::output(n, outputs) * width + j);
    EACH(m, ROWS) load(inputs[m], x + m * width + j);
    EACH(n, OUTPUTS) EACH(m, ROWS) EACH(k, LANES) sums.at[n][m] += inputs[m][k] * weights[n][k];
  }
  sums.write(out, outputs, bias);
}

constexpr int BLOCK = 64, CODES = 32 / BITS, WORDS = BLOCK / CODES;

struct Record {
  float scale;
  unsigned words[WORDS];
};

// Where a word's code lies among the record's weights.
__device__ int place_of(int word, int code) {
  return BITS == 4 ? word + WORDS * code : word * CODES + code;
}

// What the 4-bit codes stand for, each in a bank of its own. All threads must make one.
struct Levels {
  const float* table;

  __device__ Levels(const float* levels) {
    __shared__ float shared[16];
    if (BITS == 4 && threadIdx.x < 16) shared[threadIdx.x] = levels[threadIdx.x];
    __syncthreads();
    table = shared;
  }

  __device__ float operator()(unsigned word, int code) const {
    return BITS == 4 ? table[word >> 4 * code & 15] : (signed char)(word >> 8 * code);
  }
};

// A thread reads one word of each output's row at a time.
KERNEL quantized_gemv(T* out, Index outputs, Index width, const T* __restrict__ x,
                      const Record* __restrict__ packed, const PARAMETER* bias,
                      const float* levels) {
  Levels level(levels);
  Sums sums;
  int records = (width + BLOCK - 1) / BLOCK, word = threadIdx.x % WORDS;
#pragma unroll 2
  for (int at = threadIdx.x / WORDS; at < records; at += blockDim.x / WORDS) {
    float inputs[ROWS][CODES];
    EACH(m, ROWS) EACH(code, CODES) {
      int j = at * BLOCK + place_of(word, code);
      inputs[m][code] = j < width ? (float)x[m * width + j] : 0;
    }
    EACH(n, OUTPUTS) {
      const Record& record = packed[Sums::output(n, outputs) * records + at];
      unsigned codes = record.words[word];
      float unscaled[ROWS] = {};
      EACH(code, CODES) EACH(m, ROWS) unscaled[m] += inputs[m][code] * level(codes, code);
      EACH(m, ROWS) sums.at[n][m] += unscaled[m] * record.scale;
    }
  }
  sums.write(out, outputs, bias);
}

// For a GEMM: all the weights of `records`, 8 for each thread.
KERNEL dequantize(T* __restrict__ out, const Record* __restrict__ packed, Index records,
                  const float* levels) {
  Levels level(levels);
  GRID_LOOP(i, records * (BLOCK / 8)) {
    const Record& record = packed[i / (BLOCK / 8)];
    int group = i % (BLOCK / 8);
    float weights[8];
    EACH(k, 8) {
      int word = BITS == 4 ? k : 2 * group + k / CODES, code = BITS == 4 ? group : k % CODES;
      weights[k] = level(record.words[word], code) * record.scale;
    }
    store(out + 8 * i, weights);
  }
}
