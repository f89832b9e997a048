// One launch covers many tensors. Each has an Entry in a Table, and a block for each CHUNK of it.
// `update` applies a RULE to each element. OTHER is the type of its second operand.

#ifndef RULE
#define RULE Adam
#endif
#ifndef OTHER
#define OTHER T
#endif

constexpr int MOST_TENSORS = 72, CHUNK = 8192, NUMBERS = 8, STATES = 3;

struct Entry {
  Index size;
  T* value;
  const OTHER* other;    // null where unused
  float* state[STATES];  // the same
};

// A compiled step puts what changes from one replay to the next at an address.
struct Number {
  double value;
  const double* address;
};

struct Table {
  Number numbers[NUMBERS];
  Index count;
  int first_block[MOST_TENSORS];
  Entry entries[MOST_TENSORS];
};

struct Work {
  Entry entry;
  Index start, stop;
};

__device__ __forceinline__ Work work_of_block(const Table& table) {
  int low = 0, high = table.count;
  while (high - low > 1) {
    int middle = (low + high) / 2;
    if (table.first_block[middle] <= blockIdx.x) low = middle;
    else high = middle;
  }
  Entry entry = table.entries[low];
  Index start = (Index)(blockIdx.x - table.first_block[low]) * CHUNK;
  return {entry, start, start + CHUNK < entry.size ? start + CHUNK : entry.size};
}

template <int N>
struct Lanes {
  static constexpr int count = N;
};

// Calls body(i, Lanes<N>()) for each vector of the block's work if `addresses`, which are or-ed
// together, allow that, and body(i, Lanes<1>()) for each element that is left.
template <class Body>
__device__ __forceinline__ void for_each(const Work& work, Index addresses, Body body) {
  constexpr int N = 16 / sizeof(T);
  Index rest = addresses % 16 ? work.start : work.stop - (work.stop - work.start) % N;
  for (Index i = work.start + threadIdx.x * N; i < rest; i += blockDim.x * N) body(i, Lanes<N>());
  for (Index i = rest + threadIdx.x; i < work.stop; i += blockDim.x) body(i, Lanes<1>());
}

// What a rule sees of one element. `has` says which states the tensor has.
struct Element {
  float value, other, state[STATES];
  bool has[STATES];
};

// A rule is prepared once for each block from the kernel's numbers, in double, since float would
// lose the digits of 1 - beta. They are in the order of the parameters in nove/kernels/optim.py.
struct Rule {
  static constexpr bool READS = true;
  __device__ void prepare(const double*, const float*) {}
};

struct Copy : Rule {
  static constexpr bool READS = false;
  __device__ void operator()(Element& e) const { e.value = e.other; }
};

struct Clear : Rule {
  static constexpr bool READS = false;
  __device__ void operator()(Element& e) const { e.value = 0; }
};

struct Add : Rule {
  __device__ void operator()(Element& e) const { e.value += e.other; }
};

struct Scale : Rule {
  float by;
  __device__ void prepare(const double*, const float* factor) { by = *factor; }
  __device__ void operator()(Element& e) const { e.value *= by; }
};

// The gradient with that of the L2 penalty. With none, a value that is not finite stays out of it.
__device__ float penalised(const Element& e, float decay) {
  return decay != 0 ? e.other + decay * e.value : e.other;
}

struct Sgd : Rule {
  float lr, momentum, share, decay, nesterov;
  __device__ void prepare(const double* n, const float*) {
    lr = n[0], momentum = n[1], share = 1 - n[2], decay = n[3], nesterov = n[4];
  }
  __device__ void operator()(Element& e) const {
    float step = penalised(e, decay);
    if (e.has[0]) {
      float velocity = e.state[0] = e.state[0] * momentum + share * step;
      step = nesterov != 0 ? step + momentum * velocity : velocity;
    }
    e.value -= lr * step;
  }
};

struct Adam : Rule {
  float rate, unbias, mean_share, beta2, square_share, eps, shrink, decay;
  __device__ void prepare(const double* n, const float*) {
    double step = n[0], lr = n[1];
    rate = lr / (1 - pow(n[2], step)), unbias = 1 / sqrt(1 - pow(n[3], step));
    mean_share = 1 - n[2], beta2 = n[3], square_share = 1 - n[3], eps = n[4];
    shrink = n[6] != 0 ? 1 - lr * n[5] : 1, decay = n[6] != 0 ? 0 : n[5];
  }
  __device__ void operator()(Element& e) const {
    float grad = penalised(e, decay);
    float mean = e.state[0] += mean_share * (grad - e.state[0]);
    float square = e.state[1] = e.state[1] * beta2 + square_share * grad * grad;
    if (e.has[2]) square = e.state[2] = Max()(e.state[2], square);
    e.value = e.value * shrink - rate * (mean / (sqrtf(square) * unbias + eps));
  }
};

struct Adagrad : Rule {
  float rate, eps, decay;
  __device__ void prepare(const double* n, const float*) {
    rate = n[1] / (1 + (n[0] - 1) * n[2]), eps = n[3], decay = n[4];
  }
  __device__ void operator()(Element& e) const {
    float grad = penalised(e, decay);
    e.state[0] += grad * grad;
    e.value -= rate * grad / (sqrtf(e.state[0]) + eps);
  }
};

struct Rmsprop : Rule {
  float lr, alpha, share, eps, momentum, decay;
  __device__ void prepare(const double* n, const float*) {
    lr = n[0], alpha = n[1], share = 1 - n[1], eps = n[2], momentum = n[3], decay = n[4];
  }
  __device__ void operator()(Element& e) const {
    float grad = penalised(e, decay);
    float square = e.state[0] = e.state[0] * alpha + share * grad * grad;
    if (e.has[1]) {
      e.state[1] += share * (grad - e.state[1]);
      square -= e.state[1] * e.state[1];
    }
    float change = grad / (sqrtf(square) + eps);
    if (e.has[2]) change = e.state[2] = e.state[2] * momentum + change;
    e.value -= lr * change;
  }
};

struct Adadelta : Rule {
  float lr, rho, share, eps, decay;
  __device__ void prepare(const double* n, const float*) {
    lr = n[0], rho = n[1], share = 1 - n[1], eps = n[2], decay = n[3];
  }
  __device__ void operator()(Element& e) const {
    float grad = penalised(e, decay);
    e.state[0] = e.state[0] * rho + share * grad * grad;
    float change = sqrtf(e.state[1] + eps) / sqrtf(e.state[0] + eps) * grad;
    e.state[1] = e.state[1] * rho + share * change * change;
    e.value -= lr * change;
  }
};

struct Adamax : Rule {
  float rate, share, beta2, eps, decay;
  __device__ void prepare(const double* n, const float*) {
    rate = n[1] / (1 - pow(n[2], n[0])), share = 1 - n[2], beta2 = n[3], eps = n[4], decay = n[5];
  }
  __device__ void operator()(Element& e) const {
    float grad = penalised(e, decay);
    e.state[0] += share * (grad - e.state[0]);
    e.state[1] = Max()(e.state[1] * beta2, fabsf(grad) + eps);
    e.value -= rate * (e.state[0] / e.state[1]);
  }
};

// Each kernel's `earlier` counts the blocks of the launches before this one.
KERNEL update(const float* factor, Index earlier, Table table) {
  __shared__ RULE prepared;
  if (threadIdx.x == 0) {
    double numbers[NUMBERS];
#pragma unroll
    for (int n = 0; n < NUMBERS; n++)
      numbers[n] = table.numbers[n].address ? *table.numbers[n].address : table.numbers[n].value;
    prepared.prepare(numbers, factor);
  }
  __syncthreads();
  RULE rule = prepared;
  Work work = work_of_block(table);
  const Entry& entry = work.entry;
  Index addresses = (Index)entry.value | (Index)entry.other;
#pragma unroll
  for (int s = 0; s < STATES; s++) addresses |= (Index)entry.state[s];
  for_each(work, addresses, [&](Index at, auto lanes) {
    constexpr int N = decltype(lanes)::count;
    float values[N] = {}, others[N] = {}, states[STATES][N] = {};
    if (RULE::READS) load(values, entry.value + at);
    if (entry.other) load(others, entry.other + at);
#pragma unroll
    for (int s = 0; s < STATES; s++)
      if (entry.state[s]) load(states[s], entry.state[s] + at);
#pragma unroll
    for (int i = 0; i < N; i++) {
      Element e = {values[i], others[i]};
#pragma unroll
      for (int s = 0; s < STATES; s++) e.state[s] = states[s][i], e.has[s] = entry.state[s];
      rule(e);
      values[i] = e.value;
#pragma unroll
      for (int s = 0; s < STATES; s++) states[s][i] = e.state[s];
    }
    store(entry.value + at, values);
#pragma unroll
    for (int s = 0; s < STATES; s++)
      if (entry.state[s]) store(entry.state[s] + at, states[s]);
  });
}

KERNEL sum_of_squares(float* of_block, Index earlier, Table table) {
  Work work = work_of_block(table);
  float sum = 0;
  for_each(work, (Index)work.entry.value, [&](Index at, auto lanes) {
    float values[decltype(lanes)::count];
    load(values, work.entry.value + at);
#pragma unroll
    for (float value : values) sum += value * value;
  });
  sum = across_block(sum, Sum());
  if (threadIdx.x == 0) of_block[earlier + blockIdx.x] = sum;
}

// Copies the dense rows of each `other` into rows that lie `width` apart from `value` on. In the
// place of its first state, an entry has the length of its own rows.
KERNEL join(Index width, Index earlier, Table table) {
  Work work = work_of_block(table);
  const Entry& entry = work.entry;
  Index own = (Index)entry.state[0];
  Index addresses = (Index)entry.value | (Index)entry.other | (own | width) * sizeof(T);
  for_each(work, addresses, [&](Index at, auto lanes) {
    typedef Packed<T, decltype(lanes)::count> Vector;
    *(Vector*)(entry.value + at / own * width + at % own) = *(const Vector*)((T*)entry.other + at);
  });
}
