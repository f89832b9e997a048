"""Declaring elementwise primitives from formulas, with broadcasting and promotion."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, wraps
from inspect import unwrap
from typing import Any, Protocol

import numpy as np

from nove.autograd.autocast import Cast
from nove.autograd.graph import tracks
from nove.autograd.primitive import (
    Gradient,
    Primitive,
    Spec,
    allow_complex,
    no_results,
    parameters_of,
)
from nove.autograd.tensor import Tensor, array_of, dtype_of
from nove.autograd.views import check_writable
from nove.backend.dtypes import BOOL, CATEGORY, COMPLEX, is_floating
from nove.errors import DTypeError
from nove.kernels.derivative import depends_on, derivative
from nove.kernels.formulas import Elementwise, Formula, math_for, update
from nove.kernels.program import NUMBERS
from nove.ops.op import in_place, op


class Pointwise(Primitive):
    """A primitive that is a formula of `nove.kernels.formulas`, or a kernel made from one.

    Its operands are tensors, at least one, and Python numbers. They are promoted to one dtype,
    which is a float if `floating`, and computed in float32 or wider. The result has that dtype, or
    is `boolean`. The formula's last `options` parameters take no part in the promotion.

    A gradient may be a formula too: `m`, the result's gradient, and what it needs by name, with
    any options last. It becomes a `Derivative`. For None, it is derived from the formula.
    """

    def __init__(
        self,
        name: str,
        formula: Formula,
        gradient: Mapping[str, Gradient | None] | None = None,
        *,
        floating: bool = False,
        boolean: bool = False,
        options: int = 0,
        parameters: tuple[str, ...] = (),
        **settings: Any,
    ) -> None:
        self.formula: Formula = unwrap(getattr(formula, "portable", formula))
        parameters = parameters or parameters_of(self.formula)[1:]
        self.operands = len(parameters) - options
        follows_last = isinstance(self, Derivative)
        self.function = Elementwise(
            self.formula, self.operands, options, floating, boolean, follows_last
        )
        rules: dict[str, Any] = dict(gradient or {})
        for key, rule in rules.items():
            label = f"{name}_backward" if len(rules) == 1 else f"{name}_backward_{key}"
            if rule is None:
                derived = derivative(self.formula, parameters.index(key))
                rules[key] = Derivative(label, derived, options, ("g", *parameters))
            elif (names := parameters_of(rule))[0] == "m":
                taken = set(names) & set(parameters[self.operands :])
                rules[key] = Derivative(label, rule, len(taken))
        super().__init__(
            name, self.function.run, self._spec, rules or None, parameters=parameters, **settings
        )

    def _spec(self, *values: Any) -> Spec:
        shape = np.broadcast_shapes(*(getattr(value, "shape", ()) for value in values))
        return Spec(shape, BOOL if self.function.boolean else self.function.promoted(values))


class Derivative(Pointwise):
    """A gradient's formula. Its own gradients are derived from it when they are first needed."""

    takes_complex = holomorphic = True  # it meets complex numbers only if its primitive does

    def __init__(
        self, name: str, formula: Formula, options: int = 0, parameters: tuple[str, ...] = ()
    ) -> None:
        super().__init__(name, formula, options=options, parameters=parameters)
        self.gradient = {}

    @cache  # noqa: B019 - primitives live for ever
    @np.errstate(all="ignore")
    def _derive(self) -> None:
        names, sample, rules = self.parameters, np.full(1, 0.5), {}
        options, parameters = len(names) - self.operands, (f"g{len(names)}", *names)
        trial = math_for(sample), *[sample] * self.operands, *[1] * options
        for position, name in enumerate(names[: self.operands]):
            if depends_on(self.formula, position, *trial):
                formula = derivative(self.formula, position)
                rules[name] = Derivative(f"{self.name}_by_{name}", formula, options, parameters)
        self.gradient = rules

    def record(self, *arguments: Any) -> None:
        self._derive()
        super().record(*arguments)


_update = Primitive("update", update, no_results, writes=("target",))


def updating(
    function: Callable[..., Tensor],
    plain: Pointwise,
    scaled: Pointwise | None = None,
    sign: int = 1,
) -> Callable[..., Tensor]:
    """`in_place` for a function of two operands, in one pass where no history is recorded.

    `plain` is its primitive, and `scaled` the one that takes `sign * alpha` too.
    """
    name, general = f"{function.__name__}_", unwrap(in_place(function))

    @wraps(general)
    def method(self: Tensor, other: Any, **options: Any) -> Tensor:
        x, alpha = array_of(self), options.get("alpha")
        if isinstance(other, Tensor):
            fits = type(y := array_of(other)) is type(x) and y.shape == x.shape
        else:
            fits = type(other) in NUMBERS
        if not (fits and is_floating(x.dtype)) or tracks(self, other):
            return general(self, other, **options)
        if not options:
            arguments: tuple[Any, ...] = plain.function, other
        elif scaled and len(options) == 1 and type(alpha) in NUMBERS:
            arguments = scaled.function, other, sign * options["alpha"]
        else:
            return general(self, other, **options)
        check_writable(name, self)
        _update(self, *arguments)
        return self

    return op(method)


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
    holomorphic: bool = False,
    of_complex: Callable[[Tensor], Tensor] | None = None,
) -> Unary:
    """Declare a function of a tensor `x`: its primitive, its op, its method and its in-place form.

    It gives a copy for a dtype whose category is at most `keeps`. It refuses complex tensors,
    unless its formulas are `holomorphic` or `of_complex` computes it for them.
    """
    primitive = Pointwise(name, formula, {"x": gradient}, floating=floating, autocast=autocast)
    if holomorphic:
        allow_complex(primitive, holomorphic=True)

    def function(input: Tensor) -> Tensor:
        if type(input) in NUMBERS:
            raise DTypeError(
                f"Expected a Tensor, not {type(input).__name__}; for a number, use `math`."
            )
        if (category := CATEGORY[dtype_of(input)]) == COMPLEX and of_complex:
            return of_complex(input)
        return input.clone() if category <= keeps else primitive(input)

    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    function.__module__ = "nove"
    setattr(Tensor, name, public := op(function))
    setattr(Tensor, f"{name}_", in_place(public))
    UNARY.append(name)
    return public
