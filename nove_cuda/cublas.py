"""cuBLAS's GEMMs, with float32 accumulation, on matrices that are given by address.

CuPy's own `matmul` refuses stacks of bfloat16, upcasts stacks of float16 and copies transposes.
"""

from functools import cache
from typing import Any, TypeAlias

import numpy as np

from nove.backend.dtypes import FLOAT32, NumpyDType, bfloat16, float16
from nove.backend.matmul_precision import allows_tf32
from nove_cuda.launch import cupy

Matrix: TypeAlias = tuple[int, int, bool]
"""An address, the leading dimension, and whether the columns are dense and not the rows."""

# The numbers of CUDA's and cuBLAS's enumerations. Those of the operations are False and True.
_TYPES = {FLOAT32: 0, float16.numpy_dtype: 2, bfloat16.numpy_dtype: 14}
_COMPUTE_32F, _COMPUTE_32F_FAST_TF32, _GEMM_DEFAULT = 68, 77, -1

_FACTORS = np.array([0, 1], FLOAT32)
_ZERO, _ONE = _FACTORS.ctypes.data, _FACTORS[1:].ctypes.data


@cache
def _library() -> tuple[Any, Any]:
    cuda = cupy().cuda
    return cuda.cublas, cuda.device.get_cublas_handle


def gemm(
    dtype: NumpyDType,
    sizes: tuple[int, int, int],
    a: Matrix,
    b: Matrix,
    out: int,
    stride: int,
    out_dtype: NumpyDType,
    accumulate: bool = False,
    stack: tuple[int, int, int] | None = None,
) -> None:
    """`out = a @ b`, or `+=`, with the `sizes` of `(M, K) @ (K, N)`. `out` has dense rows.

    `stack` is a number of such products, and the elements between the matrices of `a` and of `b`.
    """
    (cublas, handle), (m, k, n), kind = _library(), sizes, _TYPES[dtype]
    compute = _COMPUTE_32F_FAST_TF32 if not kind and allows_tf32() else _COMPUTE_32F
    beta = _ONE if accumulate else _ZERO
    # cuBLAS is column-major, so it sees each matrix transposed, and computes out.T = b.T @ a.T.
    if stack is None:
        cublas.gemmEx(
            handle(), b[2], a[2], n, m, k, _ONE, b[0], kind, b[1], a[0], kind, a[1],
            beta, out, _TYPES[out_dtype], stride, compute, _GEMM_DEFAULT,
        )  # fmt: skip
    else:
        count, a_step, b_step = stack
        cublas.gemmStridedBatchedEx(
            handle(), b[2], a[2], n, m, k, _ONE, b[0], kind, b[1], b_step, a[0], kind, a[1], a_step,
            beta, out, _TYPES[out_dtype], stride, m * stride, count, compute, _GEMM_DEFAULT,
        )  # fmt: skip
