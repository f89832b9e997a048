"""`Trace`: the primitives that a function ran, in order, with where each value came from."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nove.autograd.modes import mode
from nove.autograd.primitive import Primitive, Spec
from nove.autograd.tensor import Tensor, wrap
from nove.autograd.views import View
from nove.backend.devices import backend_of
from nove.backend.dtypes import Array
from nove.backend.random import current_stream
from nove.compiler.patterns import Recogniser
from nove.compiler.reads import Obstacle, obstacle_of, user_line
from nove.errors import ShapeError
from nove.kernels.elementwise import copy_in_order
from nove.ops.protocols import read


class Value:
    """An array of a trace, without its elements. It has memory of its own, or is a view."""

    def __init__(self, array: Array) -> None:
        self.shape, self.dtype, self.strides = array.shape, array.dtype, array.strides
        self.ndim, self.size, self.on_host = array.ndim, array.size, type(array) is np.ndarray
        self.backend, self.device = backend_of(array), backend_of(array).device_of(array)
        self._base: Value | None = None
        self.offset = 0
        """In bytes, from the root's first element."""
        self.views: tuple[Callable[[Array], Array], ...] = ()
        """The functions that lead to it from the root."""

    @property
    def root(self) -> Value:
        """The value whose memory this one lies in."""
        return self._base or self

    @property
    def steps(self) -> tuple[int, ...]:
        """The strides, in elements."""
        return tuple(stride // self.dtype.itemsize for stride in self.strides)

    def over(self, root: Value) -> Value:
        """The same view of another root."""
        if self._base is None:
            return root
        other = object.__new__(Value)
        vars(other).update(vars(self), _base=root)
        return other

    def within(self, array: Array) -> Array:
        """Its array, given its root's."""
        for view in self.views:
            array = view(array)
        return array

    def is_row_major(self) -> bool:
        """Whether it has the very strides of a new row-major array."""
        dense = (self.dtype.itemsize * prod(self.shape[at + 1 :]) for at in range(self.ndim))
        return self.strides == tuple(dense)

    def is_laid_out(self, array: Array) -> bool:
        """Whether an array of its shape has its strides, where they matter."""
        if array.strides == self.strides or not self.size:
            return True
        axes = zip(self.shape, self.strides, array.strides, strict=True)
        return all(own == given or length == 1 for length, own, given in axes)

    def conformed(self, given: Array) -> Array:
        """A kernel's result with this one's strides, on which later views and launches rely."""
        array = np.asarray(given) if isinstance(given, np.generic) else given
        if (array.shape, array.dtype) != (self.shape, self.dtype):
            raise ShapeError(
                f"A result was {self.dtype} {self.shape} when it was traced, and is "
                f"{array.dtype} {array.shape} now."
            )
        return array if self.is_laid_out(array) else copy_in_order(array, self.shape, self.steps)


class Step(NamedTuple):
    """One call of a primitive that is not a view. A `Value` stands for each tensor."""

    primitive: Primitive
    arguments: tuple[Any, ...]
    results: list[Value | None]
    recomputed: bool = False
    """Whether activation checkpointing repeats it, to save memory."""

    def read(self) -> list[Value]:
        """The roots of all its tensors."""
        return [value.root for value in values_in(self.arguments)]

    def written(self) -> list[Value]:
        """The roots that it changes."""
        return [x.root for x in values_in([self.arguments[at] for at in self.primitive.writes])]

    def made(self) -> list[Value]:
        """The results that have new memory."""
        written = self.written()
        return [x for x in self.results if x is not None and x.root not in written]


def values_in(arguments: Sequence[Any]) -> Iterator[Value]:
    """The values among a step's arguments."""
    for argument in arguments:
        if type(argument) is Value:
            yield argument
        elif type(argument) is list:
            yield from argument


def with_values(function: Callable[[Value], Any], arguments: Sequence[Any]) -> list[Any]:
    """A step's arguments, with `function` of each value in its place."""
    return [
        function(x) if type(x) is Value else [*map(function, x)] if type(x) is list else x
        for x in arguments
    ]


def owner_of(array: Any) -> Any:
    """The object that has allocated an array's memory."""
    return backend_of(array).owner(array)


class Setting(NamedTuple):
    """Where an optimizer keeps a number, such as its rate. `item` is for a number in a tuple."""

    group: dict[str, Any]
    key: str
    item: int | None


def _viewed(
    kernel: Callable[..., Any], options: Sequence[Any], index: int | None, x: Array
) -> Array:
    return kernel(x, *options) if index is None else kernel(x, *options)[index]


class Trace(Recogniser):
    """The steps that are run while it is the tracer.

    It can be run again on other inputs unless it has an `obstacle`.
    """

    def __init__(self, schedules: Sequence[Any] = ()) -> None:
        super().__init__()
        self.schedules = schedules
        """Those that have been stepped so far. A replay steps them at its end."""
        self.steps: list[Step] = []
        self.inputs: dict[Value, Array] = {}
        """The arrays that no step made."""
        self.lines: dict[Value, str] = {}
        """The line that first used each input."""
        self.settings: dict[Value, Setting] = {}
        self.obstacle: Obstacle | None = None
        # Tensors that share an array, as after `detach`, are one value.
        self._seen: dict[int, tuple[weakref.ref[Array], Value]] = {}
        self._stream = current_stream()

    def _known(self, array: Array) -> Value | None:
        reference, value = self._seen.get(id(array), (None, None))
        return value if reference is not None and reference() is array else None

    def _defined(self, array: Array) -> Value:
        self._seen[id(array)] = weakref.ref(array), (value := Value(array))
        return value

    def value_of(self, array: Array) -> Value:
        """The value that stands for an array. One that no step made becomes an input."""
        if (value := self._known(array)) is None:
            value = self._defined(array)
            self.inputs[value], self.lines[value] = array, user_line()
        return value

    def stop(self, why: str) -> None:
        self.obstacle = self.obstacle or Obstacle(why, user_line())

    def setting(self, group: dict[str, Any], key: str, index: int | None) -> Any:
        array = np.array(super().setting(group, key, index))
        self.settings[self._defined(array)] = Setting(group, key, index)
        return wrap(array)

    def run(self, primitive: Primitive, args: Sequence[Any], arrays: list[Any]) -> Any:
        watcher = sys.gettrace()
        sys.settrace(None)  # what a kernel reads is in its arguments
        try:
            found = primitive.kernel(*arrays)
        except BaseException:  # the caller may catch it, and go a way that values have chosen
            self.stop(f"it catches an error from {primitive.name}")
            raise
        else:
            listed = type(found) in (tuple, list)
            results = [
                np.asarray(x) if isinstance(x, np.generic) else x
                for x in (found if listed else () if found is None else [found])
            ]
            try:
                self._add(primitive, args, arrays, results, listed)
            except Exception as error:
                self.stop(obstacle_of(error).why)
        finally:
            sys.settrace(watcher)
        return results if listed else results[0] if results else None

    def _argument(self, argument: Any, array: Any) -> Any:
        if type(argument) is list:
            return [*map(self.value_of, array)]
        if isinstance(argument, Tensor):
            return self.value_of(array)
        return argument.copy() if isinstance(argument, np.ndarray) else argument

    def _add(
        self,
        primitive: Primitive,
        args: Sequence[Any],
        arrays: list[Any],
        results: list[Any],
        listed: bool,
    ) -> None:
        arguments = tuple(map(self._argument, args, arrays))
        if primitive is read:
            self.stop("it reads a tensor's value")
        elif isinstance(primitive, View):
            for index, array in enumerate(results):
                view = partial(_viewed, primitive.kernel, arguments[1:], index if listed else None)
                self._add_view(array, arrays[0], arguments[0], view)
        else:
            self._check(primitive, arguments, arrays, results)
            values = [None if x is None else self._known(x) or self._defined(x) for x in results]
            self.steps.append(Step(primitive, arguments, values, mode.undo is not None))

    def _add_view(self, array: Array, source: Array, parent: Value, view: Any) -> None:
        if array is not source:
            value, address = self._defined(array), parent.backend.address
            value._base, value.views = parent.root, (*parent.views, view)
            value.offset = parent.offset + address(array) - address(source)

    def _check(
        self, primitive: Primitive, arguments: Sequence[Any], arrays: list[Any], results: list[Any]
    ) -> None:
        if primitive.draws and current_stream() is not self._stream:
            self.stop("it draws from a random stream of its own")
        foretold = primitive.result(*arguments) if results else []
        for spec in foretold if type(foretold) is list else [foretold]:
            if type(spec) is Spec and None in spec.shape:
                self.stop(f"a tensor's values decide the shape of {primitive.name}'s result")
        owners = {
            id(owner_of(array))
            for at, (argument, given) in enumerate(zip(arguments, arrays, strict=True))
            if type(argument) in (Value, list) and at not in primitive.writes
            for array in (given if type(argument) is list else [given])
        }
        if not primitive.writes and any(
            id(owner_of(x)) in owners for x in results if x is not None
        ):
            self.stop(f"the result of {primitive.name} lies in its argument's memory")
