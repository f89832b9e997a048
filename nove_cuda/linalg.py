"""Matrix products by cuBLAS's strided batched GEMM, with float32 accumulation.

CuPy's own `matmul` refuses stacks of bfloat16, upcasts stacks of float16 and copies transposes.
"""

from __future__ import annotations

import numpy as np

from nove.backend.devices import namespace
from nove.backend.dtypes import FLOAT32, Array, bfloat16, float16
from nove.backend.matmul_precision import allows_tf32
from nove.kernels import linalg as portable
from nove_cuda import columns
from nove_cuda.launch import stand_in
from nove_cuda.layout import empty, row_major

_TYPES = {
    FLOAT32: "CUDA_R_32F",
    float16.numpy_dtype: "CUDA_R_16F",
    bfloat16.numpy_dtype: "CUDA_R_16BF",
}
_ZERO, _ONE = np.zeros((), FLOAT32), np.ones((), FLOAT32)


def _readable(x: Array) -> tuple[Array, bool, int]:
    """A stack that cuBLAS can read, whether its columns are dense, and its leading dimension."""
    between, down, across = (stride // x.itemsize for stride in x.strides)
    if between >= 0 and across == 1 and down >= x.shape[2]:
        return x, False, down
    if between >= 0 and down == 1 and across >= x.shape[1]:
        return x, True, across
    return x.copy(order="C"), False, x.shape[2]


def _gemm(a: Array, b: Array, out: Array, accumulate: bool = False) -> None:
    """`out = a @ b`, or `+=`, for stacks of one length. `out` is row-major."""
    cuda = namespace(a).cuda
    cublas = cuda.cublas
    (count, m, k), n = a.shape, b.shape[2]
    (a, a_transposed, a_leading), (b, b_transposed, b_leading) = _readable(a), _readable(b)
    tf32 = a.dtype == FLOAT32 and allows_tf32()

    def operand(x: Array, leading: int) -> tuple[int, int, int, int]:
        between = x.strides[0] // x.itemsize if count > 1 else 0
        return x.data.ptr, getattr(cuda.runtime, _TYPES[x.dtype]), leading, between

    # cuBLAS is column-major, so it sees each matrix transposed, and computes out.T = b.T @ a.T.
    cublas.gemmStridedBatchedEx(
        cuda.device.get_cublas_handle(),
        cublas.CUBLAS_OP_T if b_transposed else cublas.CUBLAS_OP_N,
        cublas.CUBLAS_OP_T if a_transposed else cublas.CUBLAS_OP_N,
        *(n, m, k),
        _ONE.ctypes.data,
        *operand(b, b_leading),
        *operand(a, a_leading),
        (_ONE if accumulate else _ZERO).ctypes.data,
        *operand(out, n),
        count,
        cublas.CUBLAS_COMPUTE_32F_FAST_TF32 if tf32 else cublas.CUBLAS_COMPUTE_32F,
        cublas.CUBLAS_GEMM_DEFAULT,
    )


def _stack(x: Array, leading: tuple[int, ...]) -> Array:
    matrix = x.shape[-2:]
    if x.shape[:-2] != leading:
        x = namespace(x).broadcast_to(x, leading + matrix)
    return x[None] if not leading else x.reshape(-1, *matrix)


@stand_in(portable.matmul, operands=2)
def _matmul(a: Array, b: Array) -> Array:
    leading = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    out = empty(a, (*leading, a.shape[-2], b.shape[-1]))
    _gemm(_stack(a, leading), _stack(b, leading), _stack(out, leading))
    return out


@stand_in(portable.linear, operands=2)
def _linear(x: Array, weight: Array, bias: Array | None) -> Array:
    out = empty(x, (len(x), len(weight)))
    if bias is not None:
        out[...] = bias
    _gemm(x[None], weight.T[None], out[None], accumulate=bias is not None)
    return out


@stand_in(portable.linear_backward, operands=3)
def _linear_backward(
    grad: Array, x: Array | None, weight: Array | None, with_bias: bool
) -> tuple[Array | None, Array | None, Array | None]:
    weight_grad = None
    if x is not None:
        weight_grad = empty(x, (grad.shape[1], x.shape[1]), FLOAT32)
        _gemm(grad.T[None], x[None], weight_grad[None])
    x_grad = None if weight is None else _matmul(grad, weight)
    return x_grad, weight_grad, columns.sums(row_major(grad)) if with_bias else None
