"""Formulas: elementwise functions `formula(m, *operands)` that any back end can evaluate.

A formula may use Python's operators, `abs`, and the functions of `m` that `VOCABULARY` lists. It
may branch on a Python number, but not on an element. Here `m` is an array library.
"""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from types import SimpleNamespace
from typing import Any, TypeAlias

from nove.backend.devices import namespace
from nove.backend.dtypes import Array
from nove.backend.table import Kernel, expects, kernel
from nove.kernels import special

Formula: TypeAlias = Callable[..., Any]

_OWN = {"erf": special.erf, "erfc": special.erfc, "logistic": special.logistic}
_NUMPY = (
    "abs", "arccos", "arcsin", "arctan", "arctan2", "arctanh", "ceil", "cos", "cosh", "exp",
    "expm1", "floor", "fmod", "isfinite", "isinf", "isnan", "log", "log1p", "log2", "log10",
    "maximum", "minimum", "round", "sign", "sin", "sinh", "sqrt", "tan", "tanh", "trunc",
    "where",
)  # fmt: skip
VOCABULARY = (*_OWN, *_NUMPY)

_LIBRARIES: dict[type, SimpleNamespace] = {}


def math_for(array: Array) -> Any:
    """The `m` for arrays like this one."""
    if (found := _LIBRARIES.get(type(array))) is None:
        functions = {name: getattr(namespace(array), name) for name in _NUMPY}
        found = _LIBRARIES[type(array)] = SimpleNamespace(**_OWN, **functions)
    return found


def formula_kernel(formula: Formula) -> Kernel[..., Array]:
    """Decorator: enter a formula in the kernel table, for arrays of one shape, and flags."""

    @wraps(formula)
    def portable(*operands: Any) -> Array:
        return formula(math_for(operands[0]), *operands)

    _, *parameters = signature(formula).parameters.values()
    portable.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    arrays: Any = {each.name: "*S" for each in parameters if each.annotation is not bool}
    return expects(**arrays)(kernel(portable))
