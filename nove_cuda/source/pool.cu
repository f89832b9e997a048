// Channels-last arrays with three spatial axes, and one thread for each vector of `size` results.
// Backward passes gather from the windows that cover an input, so no two threads share a result.

#ifndef LANES
#define LANES 1
#endif

#define LANE_LOOP(k) _Pragma("unroll") for (int k = 0; k < LANES; k++)

struct Axis {
  int size, stride, padding, dilation, input, output;
};

struct Window {
  Axis depth, height, width;
};

// The input that a window's tap reads, or -1 for padding.
struct Forward {
  __device__ static int here(Axis axis) { return axis.output; }
  __device__ static int there(Axis axis) { return axis.input; }
  __device__ static int partner(Axis axis, int position, int tap) {
    int input = position * axis.stride - axis.padding + tap * axis.dilation;
    return input >= 0 && input < axis.input ? input : -1;
  }
};

// The window whose tap reads an input, or -1 if there is none.
struct Backward {
  __device__ static int here(Axis axis) { return axis.input; }
  __device__ static int there(Axis axis) { return axis.output; }
  __device__ static int partner(Axis axis, int position, int tap) {
    int start = position + axis.padding - tap * axis.dilation, window = start / axis.stride;
    return start >= 0 && start % axis.stride == 0 && window < axis.output ? window : -1;
  }
};

// Calls visit(the tap's number, the other array's element) for each partner of element `i`.
template <class Way, class Visit>
__device__ void for_partners(Index i, Window window, Index channels, Visit visit) {
  auto [depth, height, width] = window;
  Index channel = i % channels, pixel = i / channels;
  int area = Way::here(height) * Way::here(width), volume = Way::here(depth) * area;
  Index image = pixel / volume;
  int place = pixel - image * volume;
  for (int a = 0; a < depth.size; a++) {
    int z = Way::partner(depth, place / area, a);
    for (int b = 0; z >= 0 && b < height.size; b++) {
      int y = Way::partner(height, place % area / Way::here(width), b);
      Index line = (image * Way::there(depth) + z) * Way::there(height) + y;
      for (int c = 0; y >= 0 && c < width.size; c++) {
        int x = Way::partner(width, place % Way::here(width), c);
        int tap = (a * height.size + b) * width.size + c;
        if (x >= 0) visit(tap, (line * Way::there(width) + x) * channels + channel);
      }
    }
  }
}

KERNEL max_pool(T* __restrict__ out, Index size, Index channels, const T* __restrict__ x,
                unsigned char* winners, Window window) {
  GRID_LOOP(i, size / LANES) {
    float best[LANES], values[LANES];
    int winner[LANES] = {};
    bool first = true;
    LANE_LOOP(k) best[k] = MINUS_INFINITY;
    for_partners<Forward>(i * LANES, window, channels, [&](int tap, Index at) {
      load(values, x + at);
      LANE_LOOP(k) {
        bool wins = first || values[k] > best[k] || values[k] != values[k];
        if (wins) best[k] = values[k], winner[k] = tap;
      }
      first = false;
    });
    store(out + i * LANES, best), store(winners + i * LANES, winner);
  }
}

KERNEL max_pool_backward(T* __restrict__ out, Index size, Index channels,
                         const T* __restrict__ grad, const unsigned char* __restrict__ winners,
                         Window window) {
  GRID_LOOP(i, size / LANES) {
    float sum[LANES] = {}, grads[LANES];
    int winner[LANES];
    for_partners<Backward>(i * LANES, window, channels, [&](int tap, Index at) {
      load(grads, grad + at), load(winner, winners + at);
      LANE_LOOP(k) sum[k] += winner[k] == tap ? grads[k] : 0;
    });
    store(out + i * LANES, sum);
  }
}

template <class Way>
__device__ void sum_partners(T* __restrict__ out, Index size, Index channels,
                             const T* __restrict__ x, float scale, Window window) {
  GRID_LOOP(i, size / LANES) {
    float sum[LANES] = {}, values[LANES];
    for_partners<Way>(i * LANES, window, channels, [&](int, Index at) {
      load(values, x + at);
      LANE_LOOP(k) sum[k] += values[k];
    });
    LANE_LOOP(k) sum[k] *= scale;
    store(out + i * LANES, sum);
  }
}

KERNEL sum_pool(T* out, Index size, Index channels, const T* x, float scale, Window window) {
  sum_partners<Forward>(out, size, channels, x, scale, window);
}

KERNEL sum_pool_backward(T* out, Index size, Index channels, const T* grad, float scale,
                         Window window) {
  sum_partners<Backward>(out, size, channels, grad, scale, window);
}
