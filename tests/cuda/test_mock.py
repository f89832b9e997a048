"""The mock GPU itself: it computes what a card would, and its checks can fail."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

SOURCE = r"""
#include <cuda_bf16.h>
#define KERNEL extern "C" __global__ void
#define I threadIdx.x
struct alignas(16) Eight { __nv_bfloat162 pair[4]; };

KERNEL copy_float4(float4* y, const float4* x) { y[I] = x[I]; }
KERNEL copy_ldg(uint4* y, const uint4* x) { y[I] = __ldg(x + I); }
KERNEL copy_streaming(ulonglong2* y, const ulonglong2* x) { __stcs(y + I, __ldcs(x + I)); }
KERNEL copy_shared(float4* y, const float4* x) {
  __shared__ float4 tile[64];
  tile[63 - I] = x[63 - I];
  __syncthreads();
  y[I] = tile[I];
}
KERNEL copy_without_barrier(float4* y, const float4* x) {
  __shared__ volatile float tile[64];
  tile[63 - I] = x[63 - I].x;
  y[I] = x[I];
  y[I].x = tile[I];
}
KERNEL narrow(__nv_bfloat16* y, const float* x) { y[I] = __float2bfloat16(x[I]); }
KERNEL narrow_pair(__nv_bfloat162* y, const float2* x) { y[I] = __float22bfloat162_rn(x[I]); }
KERNEL narrow_asm(unsigned* y, const float2* x) {
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(y[I]) : "f"(x[I].y), "f"(x[I].x));
}
KERNEL widen(float* y, const __nv_bfloat16* x) { y[I] = __bfloat162float(x[I]); }
KERNEL widen_eight(float2* y, const Eight* x) {
  Eight v = x[I];
  for (int j = 0; j < 4; j++) y[4 * I + j] = __bfloat1622float2(v.pair[j]);
}
KERNEL square_eight(Eight* y, const Eight* x) {
  Eight v = x[I];
  for (int j = 0; j < 4; j++) v.pair[j] = __hmul2(v.pair[j], v.pair[j]);
  y[I] = v;
}
"""
WIDE = np.random.default_rng(0).standard_normal(256, np.float32)
WIDE[:7] = 1 + 2**-8, 1 + 3 * 2**-8, np.inf, -0.0, 3.4e38, np.nan, 1e-39
NARROW = WIDE.astype(bfloat16)


@pytest.fixture
def cupy(card):
    import cupy

    return cupy


def launch(cupy, name, threads, *arguments):
    cupy.RawModule(code=SOURCE).get_function(name)((1,), (threads,), arguments)


def makes(cupy, name, threads, x, expected):
    launch(cupy, name, threads, y := cupy.empty(len(x), expected.dtype), cupy.asarray(x))
    return np.array_equal(y.get().astype("f4"), expected.astype("f4"), equal_nan=True)


@pytest.mark.parametrize("name", ["copy_float4", "copy_ldg", "copy_streaming", "copy_shared"])
def test_16_byte_loads_and_stores(cupy, name):
    assert makes(cupy, name, 64, WIDE, WIDE)


def test_bfloat16_instructions(cupy):
    for name, threads in ("narrow", 256), ("narrow_pair", 128), ("narrow_asm", 128):
        assert makes(cupy, name, threads, WIDE, NARROW), name
    for name, threads in ("widen", 256), ("widen_eight", 32):
        assert makes(cupy, name, threads, NARROW, NARROW.astype("f4")), name
    assert makes(cupy, "square_eight", 32, NARROW, NARROW * NARROW)


def test_a_missing_barrier_gives_a_wrong_result(cupy):
    x = np.arange(1000, 1256, dtype="f4")
    assert not makes(cupy, "copy_without_barrier", 64, x, x)


def test_bad_pointers_fault(cupy):
    spare = cupy.zeros(8, "float32")
    with pytest.raises(RuntimeError, match="MISALIGNED"):
        launch(cupy, "copy_float4", 1, spare, spare[1:])
    with pytest.raises(RuntimeError, match="ILLEGAL"):
        launch(cupy, "copy_float4", 1, spare, WIDE.ctypes.data)


def test_what_it_cannot_do_is_refused(cupy):
    with pytest.raises(RuntimeError, match="cudaErrorNotSupported"):
        cupy.cuda.Stream().begin_capture()
    code = 'extern "C" __global__ void redux(unsigned* y) { *y = __reduce_add_sync(~0u, *y); }'
    with pytest.raises(RuntimeError, match="TRANSLATE"):
        cupy.RawKernel(code, "redux")((1,), (32,), (cupy.zeros(1, "uint32"),))
