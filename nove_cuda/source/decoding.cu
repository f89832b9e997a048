// Attention of one query for each head, over keys and values that are read where they lie.
//
// A block takes HEADS query heads that share a key head, and one of gridDim.y pieces of the keys.
// A team of threads reads a key, each thread TURNS vectors of it. If there are several pieces, each
// block leaves its softmax in `partials`, and the last to finish merges them in a fixed order.

#ifndef DEPTH
#define DEPTH 64
#endif
#ifndef HEADS
#define HEADS 1
#endif
#ifndef LANES
#define LANES 1
#endif

#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

__device__ constexpr int team_for(int vectors) {
  return vectors > 16 ? 32 : vectors > 1 ? 2 * team_for((vectors + 1) / 2) : 1;
}

constexpr int THREADS = 256, TEAM = team_for(DEPTH / LANES), TEAMS = THREADS / TEAM;
constexpr int TURNS = (DEPTH / LANES + TEAM - 1) / TEAM, AT_ONCE = 2;

typedef float Share[TURNS][LANES];  // a thread's part of DEPTH features

__device__ int feature(int turn) { return (turn * TEAM + threadIdx.x % TEAM) * LANES; }

__device__ __forceinline__ void read(Share& to, const T* from, bool exists = true) {
  EACH(turn, TURNS) {
    EACH(k, LANES) to[turn][k] = 0;
    if (exists && feature(turn) < DEPTH) load(to[turn], from + feature(turn));
  }
}

// exp(score - peak), where both may be those of no key at all.
__device__ float power(float score, float peak) {
  return score == MINUS_INFINITY ? 0 : expf(score - peak);
}

struct Softmax {
  float peak, sum, mixed[DEPTH];
};

struct Results {
  T* out;             // (sequences, heads, DEPTH)
  float* statistics;  // (sequences, heads, 2), or null
  Softmax* partials;
  unsigned* tickets;

  __device__ void write(int head, int j, float peak, float sum, float mixed) const {
    Index row = blockIdx.x * (Index)HEADS + head;
    float share = peak == MINUS_INFINITY ? 0 : 1 / sum;
    out[row * DEPTH + j] = mixed * share;
    if (!statistics || j > 0) return;
    statistics[2 * row] = peak == MINUS_INFINITY ? 0 : peak, statistics[2 * row + 1] = share;
  }
};

// `past` has key(at), value(at) and bias(head, at), for each key from `first` up to `end`.
template <class Past>
__device__ __forceinline__ void attend(Results results, const T* query, Index query_by_head,
                                       Past past, int first, int end, float scale) {
  Share queries[HEADS], mixed[HEADS] = {};
  float peak[HEADS], sum[HEADS] = {};
  EACH(h, HEADS) read(queries[h], query + h * query_by_head), peak[h] = MINUS_INFINITY;
  int piece = (end - first + gridDim.y - 1) / gridDim.y;
  first += blockIdx.y * piece, end = min(end, first + piece);
  for (int base = first; base < end; base += AT_ONCE * TEAMS) {
    Share keys[AT_ONCE], values[AT_ONCE];
    int at[AT_ONCE];
    EACH(i, AT_ONCE) {
      at[i] = base + i * TEAMS + threadIdx.x / TEAM;
      read(keys[i], past.key(at[i]), at[i] < end), read(values[i], past.value(at[i]), at[i] < end);
    }
    EACH(h, HEADS) {
      float scores[AT_ONCE], before = peak[h];
      EACH(i, AT_ONCE) {
        float dot = 0;
        EACH(turn, TURNS) EACH(k, LANES) dot += queries[h][turn][k] * keys[i][turn][k];
        for (int lanes = TEAM / 2; lanes > 0; lanes /= 2)
          dot += __shfl_xor_sync(0xFFFFFFFFu, dot, lanes);
        scores[i] = at[i] < end ? dot * scale + past.bias(h, at[i]) : MINUS_INFINITY;
        peak[h] = Max()(peak[h], scores[i]);
      }
      float fade = power(before, peak[h]);
      sum[h] *= fade;
      EACH(turn, TURNS) EACH(k, LANES) mixed[h][turn][k] *= fade;
      EACH(i, AT_ONCE) {
        float weight = power(scores[i], peak[h]);
        sum[h] += weight;
        EACH(turn, TURNS) EACH(k, LANES) mixed[h][turn][k] += weight * values[i][turn][k];
      }
    }
  }

  __shared__ Softmax of_warp[THREADS / 32][HEADS];
  EACH(h, HEADS) {
    Softmax& own = of_warp[threadIdx.x / 32][h];
    float top = peak[h];
    for (int lanes = 16; lanes >= TEAM; lanes /= 2)
      top = Max()(top, __shfl_xor_sync(0xFFFFFFFFu, top, lanes));
    auto of_teams = [fade = power(peak[h], top)](float value) {
      value *= fade;
      for (int lanes = 16; lanes >= TEAM; lanes /= 2)
        value += __shfl_xor_sync(0xFFFFFFFFu, value, lanes);
      return value;
    };
    float total = of_teams(sum[h]);
    if (threadIdx.x % 32 == 0) own.peak = top, own.sum = total;
    EACH(turn, TURNS) EACH(k, LANES) {
      total = of_teams(mixed[h][turn][k]);
      if (threadIdx.x % 32 < TEAM && feature(turn) < DEPTH) own.mixed[feature(turn) + k] = total;
    }
  }
  __syncthreads();

  // Calls done(head, feature, peak, sum, mixed) for the merger of `count` softmaxes of each head.
  auto merge = [](const Softmax* parts, int count, auto done) {
    for (int i = threadIdx.x; i < HEADS * DEPTH; i += THREADS) {
      int h = i / DEPTH, j = i % DEPTH;
      float top = MINUS_INFINITY, total = 0, value = 0;
#pragma unroll 8
      for (int part = 0; part < count; part++) top = Max()(top, parts[part * HEADS + h].peak);
#pragma unroll 8
      for (int part = 0; part < count; part++) {
        const Softmax& each = parts[part * HEADS + h];
        float fade = power(each.peak, top);
        total += each.sum * fade, value += each.mixed[j] * fade;
      }
      done(h, j, top, total, value);
    }
  };
  auto write = [&](auto... found) { results.write(found...); };
  if (gridDim.y == 1) return merge(of_warp[0], THREADS / 32, write);
  Softmax* partials = results.partials + blockIdx.x * (Index)gridDim.y * HEADS;
  merge(of_warp[0], THREADS / 32, [&](int h, int j, float top, float total, float value) {
    Softmax& own = partials[blockIdx.y * HEADS + h];
    own.mixed[j] = value;
    if (j == 0) own.peak = top, own.sum = total;
  });
  if (is_last_block(results.tickets + blockIdx.x, gridDim.y)) merge(partials, gridDim.y, write);
}

// A sequence's KV cache, dense as (key heads, capacity, DEPTH), and the keys that its query sees.
struct Cache {
  T *keys, *values;
  Index capacity;
  int first, length;
};

struct Caches {
  Cache at[32];
};

// The new token is read where it came from, so no block waits for the one that stores it.
struct Cached {
  const T *keys, *values, *new_key, *new_value;
  int length;
  __device__ const T* key(Index at) const { return at < length ? keys + at * DEPTH : new_key; }
  __device__ const T* value(Index at) const {
    return at < length ? values + at * DEPTH : new_value;
  }
  __device__ float bias(int, Index) const { return 0; }
};

// Each of the new tokens' arrays has a stride between sequences, and one between heads.
KERNEL __launch_bounds__(THREADS)
attend_next(T* out, Softmax* partials, unsigned* tickets, Index heads, Index sharing, float scale,
            const T* query, Index query_by_sequence, Index query_by_head, const T* key,
            Index key_by_sequence, Index key_by_head, const T* value, Index value_by_sequence,
            Index value_by_head, Caches caches) {
  int sequence = blockIdx.x * HEADS / heads, head = blockIdx.x * HEADS % heads;
  int group = head / sharing;
  Cache cache = caches.at[sequence];
  cache.keys += group * cache.capacity * DEPTH, cache.values += group * cache.capacity * DEPTH;
  key += sequence * key_by_sequence + group * key_by_head;
  value += sequence * value_by_sequence + group * value_by_head;
  if (blockIdx.y == 0 && head % sharing == 0) BLOCK_LOOP(j, DEPTH) {
    cache.keys[cache.length * (Index)DEPTH + j] = key[j];
    cache.values[cache.length * (Index)DEPTH + j] = value[j];
  }
  attend({out, nullptr, partials, tickets},
         query + sequence * query_by_sequence + head * query_by_head, query_by_head,
         Cached{cache.keys, cache.values, key, value, cache.length}, cache.first, cache.length + 1,
         scale);
}

struct Strided {
  const T *keys, *values;
  const float* mask;
  Index key_by_token, value_by_token, mask_by_head, mask_by_token;
  __device__ const T* key(Index at) const { return keys + at * key_by_token; }
  __device__ const T* value(Index at) const { return values + at * value_by_token; }
  __device__ float bias(int head, Index at) const {
    return mask ? mask[head * mask_by_head + at * mask_by_token] : 0;
  }
};

// The `attention` kernel for a single query. `mask` may be null.
KERNEL __launch_bounds__(THREADS)
attend_one(T* out, Softmax* partials, unsigned* tickets, Index heads, Index sharing, float scale,
           float* statistics, Index length, const T* query, Index query_by_batch,
           Index query_by_head, const T* key, Index key_by_batch, Index key_by_head,
           Index key_by_token, const T* value, Index value_by_batch, Index value_by_head,
           Index value_by_token, const float* mask, Index mask_by_batch, Index mask_by_head,
           Index mask_by_token) {
  Index batch = blockIdx.x * (Index)HEADS / heads, head = blockIdx.x * (Index)HEADS % heads;
  Index group = head / sharing;
  Strided past{key + batch * key_by_batch + group * key_by_head,
               value + batch * value_by_batch + group * value_by_head,
               mask ? mask + batch * mask_by_batch + head * mask_by_head : nullptr,
               key_by_token,
               value_by_token,
               mask_by_head,
               mask_by_token};
  query += batch * query_by_batch + head * query_by_head;
  attend({out, statistics, partials, tickets}, query, query_by_head, past, 0, length, scale);
}
