"""Recording a forward pass as steps that change nothing in place.

A rehearsal computes nothing that depends on the inputs. It takes those results' shapes from the
primitives' rules, so it costs little at any size and needs no valid values.
"""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from math import prod
from random import Random
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
import xxhash

from nove.autograd.modes import mode, no_grad
from nove.autograd.primitive import Primitive, Spec, Tracer
from nove.autograd.tensor import Tensor, array_of, tensors_in, wrap
from nove.autograd.views import View
from nove.backend.devices import create, device_of, to_host
from nove.backend.dtypes import INT64, Array
from nove.errors import ExportError, ShapeError
from nove.kernels.resize import Blend
from nove.onnx.call import Call
from nove.onnx.forms import form_of
from nove.ops.conversion import KEEP, channels_last

_MOST_COMPUTED = 1 << 22  # elements of a mask or a table that a rehearsal makes
_MOST_ON_HOST = 1 << 32  # elements of a blank array, whose memory is never touched
_MOST_ELSEWHERE = 1 << 26
_FEW = 16  # elements of a constant that may each depend on sizes
_INTERNAL = "nove.ops", "nove.autograd", "nove.nn", "nove.compiler", "nove.onnx"


@dataclass(frozen=True)
class Ref:
    """A result of an earlier step."""

    step: int
    slot: int = 0


@dataclass(frozen=True)
class Stored:
    """An array from outside the forward pass, known by its name or else by its contents."""

    key: str
    array: Array = field(compare=False)
    is_named: bool = False


class Step(NamedTuple):
    """A call of a primitive, or of one of the recorder's own steps. A `Ref` stands for a tensor."""

    name: str
    arguments: tuple[Any, ...]
    results: tuple[Spec | None, ...]
    line: str = ""


def split(item: Any, numbers: list[Any]) -> Any:
    """`item` with a type in place of each number. Those are added to `numbers`."""
    kind = type(item)
    if kind is int or kind is float:
        numbers.append(item)
        return kind
    if isinstance(item, tuple | list):
        return tuple([split(each, numbers) for each in item])
    if kind is slice:
        return "slice", split((item.start, item.stop, item.step), numbers)
    return split(item.item(), numbers) if isinstance(item, np.generic) else item


def filled(item: Any, numbers: Iterator[Any]) -> Any:
    """`item` with other numbers, in the order of `split`."""
    item = item.item() if isinstance(item, np.generic) else item
    if type(item) in (int, float):
        return next(numbers)
    if isinstance(item, tuple | list):
        return getattr(item, "_make", tuple)([filled(each, numbers) for each in item])
    if type(item) is slice:
        return slice(*filled((item.start, item.stop, item.step), numbers))
    return item


class Trace:
    """The steps of one forward pass. Two of one `structure` differ only in their `numbers`."""

    def __init__(self, steps: list[Step], sites: list[Any], is_whole: bool = True) -> None:
        self.steps, self.is_whole = steps, is_whole
        self.path = [site for site, _ in groupby(sites)]
        """The way through the model's own code, whatever ways nove's ops have taken."""
        self.numbers: list[list[Any]] = [[] for _ in steps]
        self.structure = tuple(map(split, [step[:3] for step in steps], self.numbers))


class _Abandoned(BaseException):
    """A rehearsal has become too large. No `except Exception` of the model's catches this."""


class _Array:
    """What the recorder knows of an array. A view has a `parent`, and is a result of `step`."""

    def __init__(self, ref: Ref, parent: _Array | None = None, computed: bool = False) -> None:
        self.ref, self.parent, self.made_as = ref, parent, ref
        self._root: _Array | None = parent and parent.root
        self.version: int = 0 if self._root is None else self._root.version
        self.is_fixed = computed
        """For a root: whether it is the same for all inputs of one size."""
        self.stored = ""

    @property
    def root(self) -> _Array:
        return self._root or self


def _memory_order(array: Array) -> list[int]:
    order = sorted((a for a, n in enumerate(array.shape) if n > 1), key=lambda a: -array.strides[a])
    for axis in range(array.ndim):
        if axis not in order:
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    return order


def _blank(spec: Any, like: Array, order: Sequence[int] = ()) -> Array:
    order = order if len(order) == len(spec.shape) else range(len(spec.shape))
    shape = [spec.shape[axis] for axis in order]
    array = create(device_of(like), lambda xp: xp.empty(shape, spec.dtype))
    return array.transpose(sorted(range(len(shape)), key=order.__getitem__))


def _listed(found: Any) -> list[Any]:
    items = found if type(found) in (tuple, list) else () if found is None else [found]
    return [np.asarray(x) if isinstance(x, np.generic) else x for x in items]


def _specs(arrays: Sequence[Any]) -> tuple[Spec | None, ...]:
    return tuple([None if x is None else Spec(x.shape, x.dtype) for x in arrays])


def _by_contents(array: Array) -> Stored:
    values = np.array(to_host(array), order="C")
    digest = xxhash.xxh3_128_hexdigest(values.reshape(-1).view(np.uint8).data)
    return Stored(f"{digest}_{values.dtype}_{'x'.join(map(str, values.shape))}", values)


class Recordings:
    """Records one call many times. `run` comes first: a rehearsal copies its memory orders."""

    def __init__(self, call: Call) -> None:
        self.call = call
        arrays = [(name, array_of(x)) for name, x in call.stored().items()]
        self.stored = {id(x): (x, Stored(name, x, True)) for name, x in reversed(arrays)}
        self.orders: dict[tuple[str, int], list[Any]] = {}
        on_host = all(x.is_cpu for x in call.inputs)
        self.most_computed, self.most_steps = _MOST_COMPUTED, 0
        self.most_reserved = _MOST_ON_HOST if on_host else _MOST_ELSEWHERE
        self.codes: dict[int, CodeType] = {}
        """The model's own functions that have called ops."""
        self.has_counts = False
        """Whether the inputs' values decide a shape, as in `x[mask]`."""

    def run(self, inputs: Sequence[Tensor]) -> tuple[Trace, list[tuple[str, Tensor]]]:
        """The trace and the outputs of a real forward pass."""
        recorder = _Recorder(self, None)
        outputs = recorder.record([x.detach().clone() for x in inputs])
        self.most_steps = max(self.most_steps, 4 * len(recorder.steps) + 2000)
        return Trace(recorder.steps, recorder.sites), outputs

    def rehearse(self, shapes: Sequence[tuple[int, ...]], count: int | None = None) -> Trace:
        """The trace for inputs of these shapes, or its beginning if it would be too large.

        A size that values decide is made up, unless it is given as `count`.
        """
        made_up = lambda key: Random(hash((key, *shapes, count))).randrange(2, 99)  # noqa: E731
        recorder = _Recorder(self, made_up if count is None or count < 0 else lambda key: count)
        if sum(map(prod, shapes)) > self.most_reserved:
            return Trace([], [], is_whole=False)
        pairs = zip(shapes, map(array_of, self.call.inputs), strict=True)
        try:
            recorder.record([wrap(_blank(Spec(shape, x.dtype), x)) for shape, x in pairs])
        except (_Abandoned, MemoryError):
            return Trace(recorder.steps, recorder.sites, is_whole=False)
        return Trace(recorder.steps, recorder.sites)


class _Recorder(Tracer):
    exports = True

    def __init__(self, shared: Recordings, count: Callable[[Any], int] | None) -> None:
        """It rehearses if it has a `count`, which gives the sizes that values would decide."""
        self.shared, self.count = shared, count
        self.steps: list[Step] = []
        self.sites: list[tuple[CodeType, int]] = []
        self._arrays: dict[int, tuple[weakref.ref[Array], _Array]] = {}
        self._calls: Counter[str] = Counter()
        self._refusal: ExportError | None = None

    def record(self, inputs: Sequence[Tensor]) -> list[tuple[str, Tensor]]:
        for x in map(array_of, inputs):
            self._keep(x, _Array(self._add(Step("input", (), _specs([x])))))
        outer, mode.tracer = mode.tracer, self
        try:
            with no_grad():
                outputs = self.shared.call(inputs)
        finally:
            mode.tracer = outer
            if self._refusal is not None:  # even if the model has caught it
                raise self._refusal
        self._add(Step("output", tuple(self._argument(x) for _, x in outputs), ()))
        return outputs

    def _line(self) -> str:
        frame: Any = sys._getframe(2)
        while frame.f_code is not _Recorder.record.__code__:
            if not frame.f_globals.get("__name__", "").startswith(_INTERNAL):
                self.shared.codes[id(frame.f_code)] = frame.f_code
                self.sites.append((frame.f_code, frame.f_lasti))
                return f"{frame.f_code.co_filename}:{frame.f_lineno}"
            frame = frame.f_back
        return ""

    def _refuse(self, problem: str, advice: str) -> ExportError:
        line = self._line()
        self._refusal = ExportError(f"The model {problem}{line and f' at {line}'}. {advice}")
        return self._refusal

    def _add(self, step: Step) -> Ref:
        self.steps.append(step)
        if self.count is not None and len(self.steps) > self.shared.most_steps:
            raise _Abandoned
        return Ref(len(self.steps) - 1)

    def _keep(self, array: Array, held: _Array) -> _Array:
        self._arrays[id(array)] = weakref.ref(array), held
        return held

    def _held(self, array: Array) -> _Array:
        reference, held = self._arrays.get(id(array), (None, None))
        if held is not None and reference is not None and reference() is array:
            return held
        if id(array) not in self.shared.stored:
            self.shared.stored[id(array)] = array, _by_contents(array)
        stored = self.shared.stored[id(array)][1]
        step = Step("stored", (stored,), _specs([array]), "" if stored.is_named else self._line())
        held = _Array(self._add(step), computed=True)
        held.stored = stored.key if stored.is_named else "a tensor that it did not make"
        return self._keep(array, held)

    def _viewed(self, view: _Array, source: Ref, dtype: Any = None) -> Ref:
        """The same view of another tensor."""
        name, (_, *options), results, line = self.steps[view.made_as.step]
        results = tuple(spec and Spec(spec.shape, dtype or spec.dtype) for spec in results)
        return Ref(self._add(Step(name, (source, *options), results, line)).step, view.made_as.slot)

    def _current(self, held: _Array) -> Ref:
        if held.parent is not None and held.version != held.root.version:
            held.ref = self._viewed(held, self._current(held.parent))
            held.version = held.root.version
        return held.ref

    def _positions(self, held: _Array) -> Ref:
        """Where each of its elements is in the flattened root."""
        if held.parent is not None:
            return self._viewed(held, self._positions(held.parent), INT64)
        spec: Any = self.steps[held.ref.step].results[held.ref.slot]
        return self._add(Step("positions", (held.ref,), (Spec(spec.shape, INT64),)))

    def _write(self, held: _Array, value: Ref, is_fixed: bool) -> None:
        root = held.root
        if held is not root:
            spec = self.steps[root.ref.step].results[root.ref.slot]
            arguments = root.ref, self._positions(held), value
            root.ref = self._add(Step("write_back", arguments, (spec,), self._line()))
        root.version, root.is_fixed = root.version + 1, is_fixed
        held.ref, held.version = value, root.version

    def _argument(self, item: Any) -> Any:
        if isinstance(item, Tensor):
            return self._current(self._held(array_of(item)))
        if isinstance(item, np.ndarray):
            return tuple(item.reshape(-1).tolist()) if item.size <= _FEW else _by_contents(item)
        if type(item) in (tuple, list) and item and isinstance(item[0], Tensor | Blend):
            return tuple(None if type(x) is Blend else self._argument(x) for x in item)
        return item

    def _origin(self, item: Any, depth: int = 8) -> Any:
        """A key that is equal for tensors which were computed alike, such as two `labels > 0`."""
        if type(item) is not Ref or not depth or not self.steps[item.step].arguments:
            return repr(item) if type(item) is not Stored else item.key
        name, arguments, *_ = self.steps[item.step]
        return name, item.slot, *(self._origin(each, depth - 1) for each in arguments)

    def run(self, primitive: Primitive, args: Sequence[Any], arrays: list[Any]) -> Any:
        name = primitive.name
        given = [*map(array_of, tensors_in(args))]
        sources = [*map(self._held, given)]
        is_fixed = all(held.root.is_fixed for held in sources)
        self._check(primitive, args, is_fixed)
        if name == "read":
            return primitive.kernel(*arrays)
        arguments = tuple(map(self._argument, args))
        if name == "matmul":  # the rest is for its gradients, and depends on memory orders
            arguments = arguments[:2]
        elif name == "contract":
            arguments = *arguments[:2], tuple(axes.labels for axes in args[2])
        found = self._results(primitive, arguments, arrays, given, is_fixed)
        results = _listed(found)
        if isinstance(primitive, View):
            at = self._add(Step(name, arguments, _specs(results), self._line())).step
            for slot, array in enumerate(results):
                if array is not given[0]:
                    self._keep(array, _Array(Ref(at, slot), sources[0]))
        elif primitive.writes:
            step = Step(name, arguments, _specs(given[:1]), self._line())
            self._write(sources[0], self._add(step), is_fixed)
        elif name in ("copy", "move"):
            self._keep(results[0], _Array(arguments[0], computed=is_fixed))
        elif is_fixed and name != "reshape_copy" and not form_of(name):
            for array in filter(lambda x: x is not None, results):
                step = Step("stored", (_by_contents(array),), _specs([array]), self._line())
                self._keep(array, _Array(self._add(step), computed=True))
        elif results:
            name = "reshape" if name == "reshape_copy" else name  # memory orders choose which
            specs = _specs(results)
            if name == "max_pool":  # the dtype of its indices depends on the window's size
                specs = specs[0], Spec(results[1].shape, INT64)
            at = self._add(Step(name, arguments, specs, self._line())).step
            for slot, array in enumerate(results):
                if array is not None:
                    self._keep(array, _Array(Ref(at, slot), computed=is_fixed))
        return results if type(found) in (tuple, list) else results[0] if results else None

    def _check(self, primitive: Primitive, args: Sequence[Any], is_fixed: bool) -> None:
        if primitive.name == "read" and not is_fixed:
            raise self._refuse(
                "reads a value that depends on its inputs",
                "An ONNX graph cannot follow `if x > 0`, `item()` or `numpy()`; use `where`.",
            )
        if primitive.draws:
            raise self._refuse(
                "draws random numbers",
                "Pass noise as an input, and give functional dropout `training=self.training`.",
            )
        targets = tensors_in([args[at] for at in primitive.writes])
        stored = next(filter(None, (self._held(array_of(x)).root.stored for x in targets)), "")
        if stored or primitive.writes not in ((), (0,)):
            raise self._refuse(
                f"writes to {stored or 'running statistics'}",
                "An ONNX graph keeps no state: take the old value as an input, and return the new.",
            )

    def _results(
        self,
        primitive: Primitive,
        arguments: tuple[Any, ...],
        arrays: list[Any],
        given: list[Array],
        is_fixed: bool,
    ) -> Any:
        """What the kernel gives, or in a rehearsal blank arrays like that."""
        if isinstance(primitive, View):
            return primitive.kernel(*arrays)
        name, shared, foretold = primitive.name, self.shared, primitive.result(*arrays)
        specs = foretold if type(foretold) is list else [foretold]
        is_counted = any(spec is not None and None in spec.shape for spec in specs)
        size = 0 if is_counted else max((prod(x.shape) for x in specs if x is not None), default=0)
        self._calls[name] += 1
        key = name, self._calls[name]
        if self.count is None:
            found = primitive.kernel(*arrays)
            orders: list[Any] = [x is not None and _memory_order(x) for x in _listed(found)]
            shared.orders.setdefault(key, orders)
            shared.has_counts |= is_counted and not is_fixed
            shared.most_computed = max(shared.most_computed, 8 * size * is_fixed)
            shared.most_reserved = max(shared.most_reserved, 8 * size)
            return found
        if size > (shared.most_computed if is_fixed else shared.most_reserved):
            raise _Abandoned
        if is_fixed:
            return primitive.kernel(*arrays)
        if primitive.writes:
            return given[0] if specs else None
        if name == "cat":  # whose kernel, and not its rule, compares the shapes
            axis = arguments[0]
            if len({x.shape[:axis] + x.shape[axis + 1 :] for x in given}) > 1:
                raise ShapeError(f"cat cannot join shapes {[x.shape for x in given]}.")
        if is_counted:
            count = self.count(self._origin(arguments[0]))
            specs = [
                Spec(tuple(count if n is None else n for n in x.shape), x.dtype) for x in specs
            ]
        orders = [] if name == "reshape_copy" else shared.orders.get(key, [])
        if name == "copy":  # how many there are depends on the sizes
            layouts = {
                KEEP: _memory_order(given[0]),
                channels_last: [0, *range(2, given[0].ndim), 1],
            }
            orders = [layouts.get(arguments[1], ())]
        blanks = [
            None if spec is None else _blank(spec, given[0], order or ())
            for spec, order in zip(specs, [*orders, *[()] * len(specs)], strict=False)
        ]
        return blanks if type(foretold) is list else blanks[0]
