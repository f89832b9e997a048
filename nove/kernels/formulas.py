"""Formulas: elementwise functions `formula(m, *operands)` that any back end can evaluate.

A formula may use Python's operators, `abs`, and the functions of `m` that `VOCABULARY` lists. It
may branch on a Python number, but not on an element. Here `m` is an array library.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from nove.backend.devices import namespace
from nove.backend.dtypes import (
    BOOL,
    FLOAT32,
    Array,
    NumpyDType,
    compute_type,
    is_floating,
    result_type,
)
from nove.backend.table import Kernel, exact_kernel, expects
from nove.backend.tape import recorder
from nove.kernels import special
from nove.kernels.program import NUMBERS, program_for

Formula: TypeAlias = Callable[..., Any]

_OWN = {name: getattr(special, name) for name in ("erf", "logistic", "normal_cdf", "normal_pdf")}
_NUMPY = (
    "abs", "arccos", "arcsin", "arctan", "arctan2", "arctanh", "ceil", "cos", "cosh", "exp",
    "expm1", "floor", "fmod", "isfinite", "isinf", "isnan", "log", "log1p", "log2", "log10",
    "maximum", "minimum", "round", "sign", "sin", "sinh", "sqrt", "tan", "tanh", "trunc",
    "where",
)  # fmt: skip
VOCABULARY = (*_OWN, *_NUMPY)

WORTH_GENERATING = 1 << 12
"""The least work, as elements times a formula's cost, for which a kernel is generated.

The choice follows from the arguments alone, so that a run repeats whatever has been compiled.
"""
_FEW = 1 << 8  # elements, which never wait for a compiler

_LIBRARIES: dict[type, SimpleNamespace] = {}


def math_for(array: Array) -> Any:
    """The `m` for arrays like this one."""
    if (found := _LIBRARIES.get(type(array))) is None:
        functions = {name: getattr(namespace(array), name) for name in _NUMPY}
        found = _LIBRARIES[type(array)] = SimpleNamespace(**_OWN, **functions)
    return found


class Elementwise:
    """A formula as a function of arrays, at least one, and Python numbers, which it broadcasts.

    Its first `operands` values are promoted to one dtype, which is a float if `floating`, and
    computed in float32 or wider. The result has that dtype, or is `boolean`. Where the largest
    arrays differ in memory order, it follows the first of them, or the last if `follows_last`.
    """

    def __init__(
        self,
        formula: Formula,
        operands: int,
        floating: bool = False,
        boolean: bool = False,
        follows_last: bool = False,
    ) -> None:
        self.formula, self.operands, self.follows_last = formula, operands, follows_last
        self.floating, self.boolean = floating, boolean

    def promoted(self, values: tuple[Any, ...]) -> NumpyDType:
        """The dtype of the operands."""
        dtype = result_type(*values[: self.operands])
        return FLOAT32 if self.floating and not is_floating(dtype) else dtype

    def run(self, *values: Any) -> Array:
        """The result."""
        size, bound, all_float32, tie = -1, 1, True, self.follows_last
        for value in values:
            if type(value) not in NUMBERS:
                count = value.size
                bound *= count
                if count + tie > size:
                    size, like = count, value
                if value.dtype is not FLOAT32:
                    all_float32 = False
        dtype = FLOAT32 if all_float32 else self.promoted(values)
        if (
            size >= WORTH_GENERATING
            or recorder.tape is not None
            or (bound >= _FEW and self._is_heavy(like, bound, values))
        ):
            return evaluate(like, self, dtype, *values)
        if not all_float32:
            return evaluate.portable(like, self, dtype, *values)
        result = _quietly(self.formula, math_for(like), *values)
        return result if self.boolean or result.dtype is FLOAT32 else result.astype(FLOAT32)

    def _is_heavy(self, like: Array, bound: int, values: tuple[Any, ...]) -> bool:
        """`bound` is the product of the sizes, which the result's cannot exceed."""
        size = like.size
        if bound > size and type(like) is np.ndarray:
            size = np.broadcast(*values).size
        return size >= _FEW and size * program_for(self.formula, values).cost >= WORTH_GENERATING


@np.errstate(all="ignore")
def _quietly(formula: Formula, *arguments: Any) -> Array:
    return formula(*arguments)


@expects(like="*S")
@exact_kernel
def evaluate(like: Array, function: Elementwise, dtype: NumpyDType, *values: Any) -> Array:
    """`function` of values whose promoted dtype is `dtype`. `like` is the largest of them."""
    converted, wide = list(values), compute_type(dtype)
    # What is compared is first rounded to the common dtype, so that `float16(0.1) == 0.1`.
    rounds = function.boolean and is_floating(dtype)
    for position, value in enumerate(values[: function.operands]):
        if type(value) not in NUMBERS:
            array = value.astype(dtype, copy=False) if rounds else value
            converted[position] = array.astype(wide, copy=False)
        elif rounds:
            converted[position] = float(dtype.type(value))
    result = function.formula(math_for(like), *converted)
    return result.astype(BOOL if function.boolean else dtype, copy=False)


def formula_kernel(formula: Formula) -> Kernel[..., Array]:
    """Decorator: enter a formula in the kernel table, for arrays of one shape, and flags.

    A device that generates no kernels can then have one written by hand.
    """
    _, *parameters = signature(formula).parameters.values()
    arrays: Any = {each.name: "*S" for each in parameters if each.annotation is not bool}
    function = Elementwise(formula, len(arrays))

    @wraps(formula)
    def portable(*operands: Any) -> Array:
        return function.run(*operands)

    portable.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return expects(**arrays)(exact_kernel(portable))
