"""Elementwise primitives: their formulas, run with an `m` that adds nodes to the graph."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nove.backend.dtypes import BOOL, NumpyDType, is_floating
from nove.kernels.formulas import Elementwise
from nove.onnx.graph import Graph, Value
from nove.onnx.sizes import Varying
from nove.ops.pointwise import Pointwise

_OPERATORS = {
    "abs": "Abs", "arccos": "Acos", "arcsin": "Asin", "arctan": "Atan", "arctanh": "Atanh",
    "ceil": "Ceil", "cos": "Cos", "cosh": "Cosh", "erf": "Erf", "exp": "Exp", "floor": "Floor",
    "log": "Log", "logistic": "Sigmoid", "maximum": "Max", "minimum": "Min", "sign": "Sign",
    "sin": "Sin", "sinh": "Sinh", "sqrt": "Sqrt", "tan": "Tan", "tanh": "Tanh",
}  # fmt: skip


class Math:
    """The `m` of formulas that compute in `dtype`."""

    def __init__(self, graph: Graph, dtype: NumpyDType) -> None:
        self.g, self.dtype = graph, dtype

    def _apply(self, kind: str, *operands: Any, **options: Any) -> Any:
        return self.g.op(kind, *self._values(*operands), **options)

    def _values(self, *operands: Any) -> list[Value]:
        if any(isinstance(x, Value) for x in operands):
            return self.g.alike(*operands)
        return [self.g.tensor(x, self.dtype) for x in operands]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _OPERATORS:
            raise AttributeError(name)
        return partial(self._apply, _OPERATORS[name])

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        return self.g.where(condition, *self._values(a, b))

    def fmod(self, a: Any, b: Any) -> Any:
        return self._apply("Mod", a, b, fmod=1)

    def isnan(self, x: Any) -> Any:
        return self._apply("IsNaN", x) if is_floating(self.dtype) else x != x

    def isinf(self, x: Any) -> Any:
        return self._apply("IsInf", x) if is_floating(self.dtype) else x != x

    def isfinite(self, x: Any) -> Any:
        return ~(self.isnan(x) | self.isinf(x))

    def trunc(self, x: Any) -> Any:
        return self.where(x < 0, self.ceil(x), self.floor(x))

    def round(self, x: Any, digits: int) -> Any:
        scale = 10.0 ** int(digits)
        return self._apply("Round", x * scale) / scale if digits else self._apply("Round", x)

    def log2(self, x: Any) -> Any:
        return self._logarithm(x, 2.0)

    def log10(self, x: Any) -> Any:
        return self._logarithm(x, 10.0)

    def _logarithm(self, x: Any, base: float) -> Any:
        # Exact at the powers of the base, since `floor` often follows.
        whole = self._apply("Round", near := self.log(x) / math.log(base))
        return self.where(base**whole == x, whole, near)

    def log1p(self, x: Any) -> Any:
        # The quotient undoes the rounding of the sum.
        total = self._values(x)[0] + 1
        near = self.where(total == 1, x, self.log(total) * x / (total - 1))
        return self.where(total > 2, self.log(total), near)

    def expm1(self, x: Any) -> Any:
        half = self.tanh(x / 2)
        return self.where(abs(x) < 0.5, 2 * half / (1 - half), self.exp(x) - 1)

    def arctan2(self, a: Any, b: Any) -> Any:
        a, b = self._values(a, b)
        angle = self.where(a == 0, 0, self.arctan(a / b))
        turn = self.where((a < 0) | (1 / a < 0), -math.pi, math.pi)  # 1 / x tells -0 from 0
        return self.where((b < 0) | (1 / b < 0), angle + turn, angle)

    def normal_cdf(self, x: Any) -> Any:
        return (self.erf(x / math.sqrt(2)) + 1) * 0.5

    def normal_pdf(self, x: Any) -> Any:
        return self.exp(x * x * -0.5) / math.sqrt(math.tau)


def _evaluated(g: Graph, function: Elementwise, *values: Any, dtype: Any = None) -> Any:
    """The formula, computed in `dtype`, or by default as its kernel computes it."""
    samples = tuple(
        np.empty((1,) * x.ndim, x.dtype) if isinstance(x, Value)
        else x.values[0].item() if isinstance(x, Varying)
        else x
        for x in values
    )  # fmt: skip
    promoted = function.promoted(samples)
    dtype = g.tensor(0, promoted).wide().dtype if dtype is None else dtype
    operands = []
    for at, x in enumerate(values):
        is_operand = at < function.operands
        if is_operand and function.boolean and is_floating(promoted):
            x = g.tensor(x, promoted)
        if isinstance(x, Varying) or (isinstance(x, Value) and (is_operand or x.dtype != BOOL)):
            x = g.tensor(x, dtype)
        operands.append(x)
    return function.formula(Math(g, dtype), *operands)


def _activation(g: Graph, name: str, x: Value, *options: Any) -> Any:
    """The one operator that runtimes fuse with the layer before it, if there is one."""
    match name, options:
        case "relu", ():
            return g.op("Relu", x)
        case "gelu", (approximate,) if g.has("Gelu"):
            return g.op("Gelu", x, approximate="tanh" if approximate else "none")
        case "hardswish", () if g.has("HardSwish"):
            return g.op("HardSwish", x)
        case "hardsigmoid", ():
            return g.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)
        case "leaky_relu", (float(slope),):
            return g.op("LeakyRelu", x, alpha=slope)
        case "elu", (float(alpha), 1):
            return g.op("Elu", x, alpha=alpha)
        case "softplus", (1, 20):
            return g.op("Softplus", x)
        case "hardtanh" | "clamp", (int(low) | float(low), int(top) | float(top)) if low <= top:
            return g.op("Clip", x, low, top)
    return None


_IN_HALF = {"add", "sub", "mul", "div", "neg", "where", "sigmoid", "tanh", "silu"}
"""These lose nothing if float16 tensors stay so."""


def pointwise(primitive: Pointwise, g: Graph, *values: Any) -> Any:
    """The form of an elementwise primitive."""
    name, dtype, first = primitive.name, g.results[0].dtype, values[0]
    is_float = isinstance(first, Value) and first.dtype == dtype and is_floating(dtype)
    if is_float and (found := _activation(g, name, *values)) is not None:
        return found
    is_half = name in _IN_HALF and dtype == np.float16 and all(isinstance(x, Value) for x in values)
    is_logic = dtype == BOOL and name.startswith("bitwise")
    return _evaluated(g, primitive.function, *values, dtype=dtype if is_half or is_logic else None)


FORMS: dict[str, Callable[..., Any]] = {
    "update": lambda g, target, function, *others: _evaluated(g, function, target, *others),
}
