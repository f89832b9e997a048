// Functions of one element of each operand. `option` is GELU's choice of the approximation.

#define UNARY(name, formula)                                 \
  KERNEL name(T* out, const T* first, Index size, Index option) { \
    GRID_LOOP(i, size) {                                     \
      float x = first[i];                                    \
      out[i] = formula;                                      \
    }                                                        \
  }

#define BINARY(name, a, b, formula)                                           \
  KERNEL name(T* out, const T* first, const T* second, Index size, Index option) { \
    GRID_LOOP(i, size) {                                                      \
      float a = first[i], b = second[i];                                      \
      out[i] = formula;                                                       \
    }                                                                         \
  }

constexpr float TANH_SCALE = 0.7978845608f, TANH_CUBIC = 0.044715f;
constexpr float ROOT_HALF = 0.7071067812f, NORMAL_PEAK = 0.3989422804f;

__device__ float logistic(float x) { return 1 / (1 + expf(-x)); }

__device__ float normal_cdf(float x, bool approximate) {
  if (approximate) return logistic(2 * TANH_SCALE * (x + TANH_CUBIC * x * x * x));
  return 0.5f * erfcf(-x * ROOT_HALF);
}

__device__ float gelu_derivative(float x, bool approximate) {
  float cdf = normal_cdf(x, approximate);
  float density = approximate ? cdf * (1 - cdf) * 2 * TANH_SCALE * (1 + 3 * TANH_CUBIC * x * x)
                              : NORMAL_PEAK * expf(-0.5f * x * x);
  return cdf + x * density;
}

__device__ float silu_derivative(float x) {
  float gate = logistic(x);
  return gate * (1 + x * (1 - gate));
}

UNARY(map_relu, x < 0 ? 0 : x)
UNARY(map_sigmoid, logistic(x))
UNARY(map_tanh, tanhf(x))
UNARY(map_silu, x * logistic(x))
UNARY(map_gelu, x * normal_cdf(x, option))
UNARY(map_erf, erff(x))

BINARY(map_add, a, b, a + b)
BINARY(map_mul, a, b, a * b)
BINARY(map_relu_backward, grad, y, y <= 0 ? 0 : grad)
BINARY(map_sigmoid_backward, grad, y, grad * (1 - y) * y)
BINARY(map_tanh_backward, grad, y, grad * (1 - y * y))
BINARY(map_silu_backward, grad, x, grad * silu_derivative(x))
BINARY(map_gelu_backward, grad, x, grad * gelu_derivative(x, option))
