"""Declaring elementwise primitives from formulas, with broadcasting and promotion."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from inspect import unwrap
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

from nove.autograd.autocast import Cast
from nove.autograd.modes import mode
from nove.autograd.primitive import PRIMITIVES, Gradient, Primitive, Spec, parameters_of
from nove.autograd.tensor import Tensor, dtype_of
from nove.backend.dtypes import (
    BOOL,
    CATEGORY,
    FLOAT32,
    Array,
    NumpyDType,
    compute_type,
    is_floating,
    result_type,
)
from nove.backend.table import Kernel
from nove.backend.tape import recorder
from nove.errors import DTypeError
from nove.kernels.formulas import Formula, math_for
from nove.ops.op import in_place, op

_NUMBERS = frozenset([bool, int, float])


class Pointwise(Primitive):
    """A primitive that is a formula of `nove.kernels.formulas`, or a kernel made from one.

    Its operands are tensors, at least one, and Python numbers. They are promoted to one dtype,
    which is a float if `floating`, and computed in float32 or wider. The result has that dtype, or
    is `boolean`. The formula's last `options` parameters take no part in the promotion.

    A kernel runs for operands of one shape and dtype with at least `tuned_from` elements.
    """

    def __init__(
        self,
        name: str,
        formula: Formula,
        gradient: Mapping[str, Gradient] | None = None,
        *,
        floating: bool = False,
        boolean: bool = False,
        options: int = 0,
        autocast: Cast | None = None,
        tuned_from: int = 0,
    ) -> None:
        self.formula: Formula = unwrap(getattr(formula, "portable", formula))
        self.floating, self.boolean = floating, boolean
        parameters = parameters_of(self.formula)[1:]
        self.operands = len(parameters) - options
        kernel: Callable[..., Array] = np.errstate(all="ignore")(self._evaluate)
        if isinstance(formula, Kernel):
            kernel = _preferring(formula, tuned_from, self.operands, kernel)
        super().__init__(
            name, kernel, self._spec, gradient, autocast=autocast, parameters=parameters
        )

    def _promoted(self, values: tuple[Any, ...]) -> NumpyDType:
        dtype = result_type(*values[: self.operands])
        return FLOAT32 if self.floating and not is_floating(dtype) else dtype

    def _spec(self, *values: Any) -> Spec:
        shape = np.broadcast_shapes(*(getattr(value, "shape", ()) for value in values))
        return Spec(shape, BOOL if self.boolean else self._promoted(values))

    def _evaluate(self, *values: Any) -> Array:
        for value in values:
            if type(value) not in _NUMBERS:
                if value.dtype is not FLOAT32:
                    return self._evaluate_promoted(values)
                array = value
        return self.formula(math_for(array), *values)

    def _evaluate_promoted(self, values: tuple[Any, ...]) -> Array:
        dtype, converted = self._promoted(values), list(values)
        wide = compute_type(dtype)
        # What is compared is first rounded to the common dtype, so that `float16(0.1) == 0.1`.
        rounds = self.boolean and is_floating(dtype)
        for position, value in enumerate(values[: self.operands]):
            if type(value) not in _NUMBERS:
                array = value.astype(dtype, copy=False) if rounds else value
                converted[position] = array.astype(wide, copy=False)
            elif rounds:
                converted[position] = float(dtype.type(value))
        result = self.formula(math_for(array), *converted)
        return result if self.boolean or result.dtype == dtype else result.astype(dtype)


def _preferring(
    kernel: Kernel[..., Array], least: int, operands: int, general: Callable[..., Array]
) -> Callable[..., Array]:
    def run(*values: Any) -> Array:
        first, last = values[0], values[operands - 1]
        if (
            type(first) is type(last)
            and (first.size >= least or recorder.tape is not None)
            and (first.shape, first.dtype) == (last.shape, last.dtype)
            and is_floating(first.dtype)
        ):
            return kernel(*values)
        return general(*values)

    return run


_TENSORS = SimpleNamespace(
    erfc=lambda x: 1 - x.erf(),
    exp=lambda x: x.exp(),
    logistic=lambda x: x.sigmoid(),
    where=lambda condition, a, b: PRIMITIVES["where"](a, b, condition),
)


class Derivative(Pointwise):
    """A gradient's formula. Under `create_graph` it is evaluated with tensor ops instead."""

    def __init__(self, kernel: Kernel[..., Array], options: int = 0) -> None:
        super().__init__(kernel.name, kernel, options=options)

    def __call__(self, *args: Any) -> Any:
        return self.formula(_TENSORS, *args) if mode.grad else Primitive.__call__(self, *args)


def zero_gradient(g: Tensor) -> Tensor:
    """The gradient of a step function."""
    return g.new_zeros(g.shape)


class Unary(Protocol):
    """A public function of one tensor."""

    def __call__(self, input: Tensor) -> Tensor: ...


UNARY: list[str] = []
"""The names that `unary` has declared."""


def unary(
    name: str,
    doc: str,
    formula: Formula,
    gradient: Gradient,
    *,
    floating: bool = True,
    keeps: int = -1,
    autocast: Cast | None = None,
) -> Unary:
    """Declare a function of a tensor `x`: its primitive, its op, its method and its in-place form.

    It gives a copy for a dtype whose category is at most `keeps`.
    """
    primitive = Pointwise(name, formula, {"x": gradient}, floating=floating, autocast=autocast)

    def function(input: Tensor) -> Tensor:
        if type(input) in _NUMBERS:
            raise DTypeError(
                f"Expected a Tensor, not {type(input).__name__}; for a number, use `math`."
            )
        return input.clone() if CATEGORY[dtype_of(input)] <= keeps else primitive(input)

    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    function.__module__ = "nove"
    setattr(Tensor, name, public := op(function))
    setattr(Tensor, f"{name}_", in_place(public))
    UNARY.append(name)
    return public
