"""Formulas: elementwise functions `formula(m, *operands)` that any back end can evaluate.

A formula may use Python's operators, `abs`, and the functions of `m` that `VOCABULARY` lists. It
may branch on a Python number, but not on an element. Here `m` is an array library.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, wraps
from inspect import Signature, signature, unwrap
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from nove.backend.devices import namespace
from nove.backend.dtypes import (
    BOOL,
    DEFAULTS,
    FLOAT32,
    FLOATING,
    Array,
    NumpyDType,
    compute_type,
    is_floating,
    is_inexact,
    result_type,
)
from nove.backend.recorder import recorder
from nove.backend.table import QUIET, WORTH_A_TASK, Kernel, exact_kernel, expects
from nove.kernels import special
from nove.kernels.program import NUMBERS, program_for

Formula: TypeAlias = Callable[..., Any]

_OWN = {name: getattr(special, name) for name in ("logistic", "normal_cdf", "normal_pdf")}
_OWN["erf"] = lambda x: special.erf(x[...])  # a kernel takes no NumPy scalar
_NUMPY = (
    "abs", "arccos", "arcsin", "arctan", "arctan2", "arctanh", "ceil", "cos", "cosh", "exp",
    "expm1", "floor", "fmod", "isfinite", "isinf", "isnan", "log", "log1p", "log2", "log10",
    "maximum", "minimum", "round", "sign", "sin", "sinh", "sqrt", "tan", "tanh", "trunc",
    "where",
)  # fmt: skip
VOCABULARY = (*_OWN, *_NUMPY)

_FEW = 1 << 8  # elements, which never wait for a compiler

_LIBRARIES: dict[type, SimpleNamespace] = {}


def math_for(array: Array) -> Any:
    """The `m` for arrays like this one."""
    if (found := _LIBRARIES.get(type(array))) is None:
        functions = {name: getattr(namespace(array), name) for name in _NUMPY}
        found = _LIBRARIES[type(array)] = SimpleNamespace(**_OWN, **functions)
    return found


_NDARRAY, _NUMPY_MATH = np.ndarray, math_for(np.empty(0))


class Elementwise:
    """A formula as a function of arrays, at least one, and Python numbers, which it broadcasts.

    Its first `operands` values are promoted to one dtype, which is a float if `floating`, and
    computed in float32 or wider. The result has that dtype, or is `boolean`. Where the largest
    arrays differ in memory order, it follows the first of them, or the last if `follows_last`.
    The `options` after them are taken as they are.
    """

    def __init__(
        self,
        formula: Formula,
        operands: int,
        options: int = 0,
        floating: bool = False,
        boolean: bool = False,
        follows_last: bool = False,
    ) -> None:
        self.formula, self.operands, self.options = formula, operands, options
        self.floating, self.boolean = floating, boolean
        self._follows_last = follows_last

    @cached_property
    def _least(self) -> int:
        """The elements from which a kernel is generated. So what is compiled changes no result."""
        program = program_for(self.formula, [*[None] * self.operands, *[1] * self.options])
        return max(_FEW, WORTH_A_TASK // program.cost)

    def promoted(self, values: tuple[Any, ...]) -> NumpyDType:
        """The dtype of the operands."""
        dtype = result_type(*values[: self.operands])
        return DEFAULTS[FLOATING] if self.floating and not is_inexact(dtype) else dtype

    def run(self, *values: Any) -> Array:
        """The result."""
        bound, shape = 1, None  # the result has at most `bound` elements
        for value in values:
            if type(value) is _NDARRAY and value.dtype is FLOAT32:
                if value.shape != shape:
                    bound, shape = bound * value.size, value.shape
            elif type(value) not in NUMBERS:
                return self._run_any(values, self.promoted(values))
        if bound >= self._least or recorder.any_size:
            return self._run_any(values, FLOAT32)
        result = QUIET.copy().run(self.formula, _NUMPY_MATH, *values)
        return result if result.dtype is FLOAT32 or self.boolean else result.astype(FLOAT32)

    def _run_any(self, values: tuple[Any, ...], dtype: NumpyDType) -> Array:
        size = -1
        for value in values:
            if type(value) not in NUMBERS and value.size + self._follows_last > size:
                size, like = value.size, value
        is_small = type(like) is _NDARRAY and size < self._least and not recorder.any_size
        if is_small and _count(values) < self._least:
            return QUIET.copy().run(_evaluate, like, self, dtype, *values)
        return evaluate(like, self, dtype, *values)


def _count(values: tuple[Any, ...]) -> int:
    """The elements of the result, which for a column and a row are many more than either has."""
    return np.broadcast(*values).size


@expects(like="any")
@exact_kernel
def evaluate(like: Array, function: Elementwise, dtype: NumpyDType, *values: Any) -> Array:
    """`function` of values whose promoted dtype is `dtype`. `like` is the largest of them."""
    converted, computed_in = list(values), compute_type(dtype)
    # What is compared is first rounded to the common dtype, so that `float16(0.1) == 0.1`.
    rounds = function.boolean and is_floating(dtype)
    for position, value in enumerate(values[: function.operands]):
        if type(value) not in NUMBERS:
            array = value.astype(dtype, copy=False) if rounds else value
            converted[position] = array.astype(computed_in, copy=False)
        elif rounds:
            converted[position] = float(dtype.type(value))
    result = function.formula(math_for(like), *converted)
    return result.astype(BOOL if function.boolean else dtype, copy=False)


_evaluate = unwrap(evaluate.portable)


@expects(target="any", writes=["target"], tuned_from=WORTH_A_TASK)
@exact_kernel
def update(target: Array, function: Elementwise, *others: Any) -> None:
    """`target[...] = function(target, *others)`, for floats."""
    target[...] = function.run(target, *others)


def formula_kernel(formula: Formula) -> Kernel[..., Array]:
    """Decorator: enter a formula in the kernel table, for arrays of one shape, and flags."""
    _, *parameters = signature(formula).parameters.values()
    arrays: Any = {each.name: "*S" for each in parameters if each.annotation is not bool}
    function = Elementwise(formula, len(arrays), len(parameters) - len(arrays))

    @wraps(formula)
    def portable(*operands: Any) -> Array:
        return function.run(*operands)

    portable.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return expects(**arrays)(exact_kernel(portable))
