"""Checking each stand-in, on this machine's GPU, against its portable kernel in float64."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from math import inf
from typing import Any, NamedTuple

import numpy as np

from nove.backend.devices import as_device, move, to_host
from nove.backend.dtypes import FLOAT32, FLOAT64, Array, NumpyDType
from nove.backend.matmul_precision import (
    get_float32_matmul_precision,
    set_float32_matmul_precision,
)
from nove.backend.table import KERNELS, Kernel
from nove.backend.trees import leaves, map_leaves
from nove_cuda.launch import ELEMENTS, OPERANDS
from nove_cuda.samples import families, generated_samples, samples

TOLERANCE = {"float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
"""The largest error, as a share of the largest value in a result, or of 1."""


class Finding(NamedTuple):
    """One stand-in in one dtype. It was declined if it has neither an `error` nor a `problem`."""

    kernel: str
    dtype: str
    error: float | None
    problem: str = ""


def stand_ins() -> list[Kernel[..., Any]]:
    """The kernels that have a stand-in that is written by hand."""
    for family in families():
        import_module(f"nove_cuda.{family}")
    return [kernel for kernel in KERNELS.values() if kernel.name in OPERANDS]


def _mapped(function: Callable[[Array], Array], value: Any) -> Any:
    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, np.ndarray) else leaf, value)


def arrays_in(value: Any) -> list[Array | None]:
    """The arrays and Nones in nested lists and tuples."""
    return [leaf for leaf in leaves(value) if leaf is None or hasattr(leaf, "strides")]


def _distance(found: Array | None, wanted: Array | None) -> float:
    if found is None or wanted is None:
        return 0 if found is wanted else inf
    found = to_host(found)
    if found.shape != wanted.shape:
        return inf
    wanted, found = np.asarray(wanted).astype(found.dtype).astype(FLOAT64), found.astype(FLOAT64)
    same = (found == wanted) | (np.isnan(found) & np.isnan(wanted))
    gap = np.abs(found - wanted)[~same].max(initial=0)
    return inf if np.isnan(gap) else float(gap / np.abs(wanted[abs(wanted) < 1e30]).max(initial=1))


def _with_log_sum(out: Array, statistics: Array) -> tuple[Array, Array]:
    """Attention's two statistics matter only through their log-sum-exp."""
    statistics = to_host(statistics)
    return out, statistics[..., 0] - np.log(statistics[..., 1])


def _upload(x: Array, dtype: NumpyDType) -> Array:
    return move(x.astype(dtype), as_device("cuda"))


@np.errstate(all="ignore")
def disagreement(
    kernel: Kernel[..., Any],
    args: Sequence[Any],
    dtype: NumpyDType,
    upload: Callable[[Array, NumpyDType], Array] = _upload,
    count: int = 0,
) -> float | None:
    """The largest error in the results, and in the arguments afterwards; None if it declines.

    `args` are on the host in float32, and the stand-in gets its operands in `dtype`. Their
    `count` must be given if the kernel is generated.
    """
    count = count or OPERANDS[kernel.name]
    operands, others = tuple(args[:count]), tuple(args[count:])
    there = _mapped(lambda x: upload(x, dtype), operands)
    there += _mapped(lambda x: upload(x, x.dtype), others)
    in_float64 = _mapped(lambda x: x.astype(dtype).astype(FLOAT64), operands)
    in_float64 += _mapped(lambda x: x.astype(FLOAT64 if x.dtype == FLOAT32 else x.dtype), others)
    found = (kernel.stand_ins["cuda"] if kernel.name in OPERANDS else kernel)(*there)
    if found is NotImplemented:
        return None
    wanted = kernel.portable(*in_float64)
    if kernel.name == "attention":
        found, wanted = _with_log_sum(*found), _with_log_sum(*wanted)
    pairs = zip(arrays_in([found, there]), arrays_in([wanted, in_float64]), strict=True)
    return max(_distance(*pair) for pair in pairs)


def _examine(
    kernel: Kernel[..., Any], args: Sequence[Any], count: int, dtype: NumpyDType
) -> Finding:
    try:
        error = disagreement(kernel, args, dtype, count=count)
    except Exception as failure:  # whatever a compiler or a library raises is the finding
        return Finding(kernel.name, dtype.name, None, f"{type(failure).__name__}: {failure}")
    wrong = error is not None and error > TOLERANCE[dtype.name]
    return Finding(kernel.name, dtype.name, error, f"off by {error:.2g}" if wrong else "")


def check_stand_ins() -> list[Finding]:
    """Run every stand-in in each of its dtypes, with TF32 off. Raises if there is no GPU."""
    as_device("cuda")
    cases, precision = samples(), get_float32_matmul_precision()
    set_float32_matmul_precision("highest")
    try:
        checks = [*((k, cases[k.name], 0) for k in stand_ins()), *generated_samples()]
        return [_examine(*check, dtype) for check in checks for dtype in ELEMENTS]
    finally:
        set_float32_matmul_precision(precision)


def cudnn_problem(findings: Sequence[Finding]) -> str | None:
    """What to tell the user if cuDNN took none of the convolutions among `findings`."""
    if any(each.kernel == "conv" and (each.error is not None or each.problem) for each in findings):
        return None
    return (
        "cuDNN is missing or cannot run on this GPU, so convolution and attention are slow. "
        'Install nove\'s "cudnn" extra.'
    )
