"""`Trace`: the primitives that a function ran, in order, with where each value came from."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nove.autograd.modes import mode
from nove.autograd.primitive import Primitive
from nove.autograd.tensor import Tensor, array_of, array_to_share, tensors_in
from nove.backend.dtypes import Array
from nove.backend.random import current_stream
from nove.ops.protocols import read


class Value:
    """An array of a trace, without its elements."""

    def __init__(self, number: int, array: Array) -> None:
        self.number, self.ndim = number, array.ndim
        self.shape, self.dtype, self.strides = array.shape, array.dtype, array.strides

    def __repr__(self) -> str:
        return f"%{self.number}"


class Step(NamedTuple):
    """One call of a primitive. A `Value` stands for each tensor."""

    primitive: Primitive
    arguments: tuple[Any, ...]
    results: list[Value | None]


class Trace:
    """What `function(*inputs)` computes, through any backward pass and update. It runs it once.

    `stored` are the tensors that it may use beside its inputs, such as parameters and an
    optimizer's state. The trace is closed if `holes` is empty: then each value is an input, a
    stored tensor or a result of an earlier step, and no value steered the function.
    """

    def __init__(
        self, function: Callable[..., Any], inputs: Sequence[Tensor], stored: Iterable[Tensor] = ()
    ) -> None:
        self.steps: list[Step] = []
        self.holes: list[str] = []
        # Tensors that share an array, as after `detach`, are one value.
        self._seen: dict[int, tuple[weakref.ref[Array], Value]] = {}
        self._count, self._stream = 0, current_stream()
        self.inputs = [self._defined(array_to_share(tensor)) for tensor in inputs]
        self.stored = {self._defined(array_to_share(tensor)): tensor for tensor in stored}
        outer, mode.tracer = mode.tracer, self._add
        try:
            self.result = function(*inputs)
        finally:
            mode.tracer = outer
        self.outputs = [self._used(tensor, "the result") for tensor in tensors_in([self.result])]

    def _known(self, array: Array) -> Value | None:
        reference, value = self._seen.get(id(array), (None, None))
        return value if reference is not None and reference() is array else None

    def _defined(self, array: Array) -> Value:
        if (value := self._known(array)) is None:
            value, self._count = Value(self._count, array), self._count + 1
            self._seen[id(array)] = weakref.ref(array), value
        return value

    def _used(self, argument: Any, user: str) -> Any:
        if type(argument) is list:
            return [self._used(tensor, user) for tensor in argument]
        if not isinstance(argument, Tensor):
            return argument.copy() if isinstance(argument, np.ndarray) else argument
        if self._known(array := array_of(argument)) is None:
            self.holes.append(f"{user} uses a tensor of shape {array.shape} from outside the trace")
        return self._defined(array)

    def _add(self, primitive: Primitive, args: Sequence[Any], results: list[Tensor | None]) -> None:
        if primitive is read:
            self.holes.append(f"the values of a tensor of shape {tuple(args[0].shape)} are read")
        if primitive.draws and current_stream() is not self._stream:
            self.holes.append(f"{primitive.name} draws from another random stream")
        arguments = tuple(self._used(argument, primitive.name) for argument in args)
        values = [None if y is None else self._defined(array_of(y)) for y in results]
        self.steps.append(Step(primitive, arguments, values))

    def __str__(self) -> str:
        return "\n".join(
            f"{', '.join(map(str, results)) or '_'} = {primitive.name}{arguments}"
            for primitive, arguments, results in self.steps
        )
