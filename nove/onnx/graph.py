"""`Graph`: ONNX nodes under construction, and the `Value`s that they give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nove.backend.devices import to_host
from nove.backend.dtypes import BOOL, FLOAT32, INT64, Array, NumpyDType, compute_type, is_floating
from nove.backend.extras import require
from nove.onnx.sizes import Inexpressible, NotFixed, Varying, fit

_BOOLEAN = {
    "And", "Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual", "Not",
    "Or", "Xor",
}  # fmt: skip

_OPERATOR: Any = None


class Value:
    """A tensor of the graph, with Python's operators. Only a step's result has a `shape`."""

    shape: tuple[Any, ...]
    origin: tuple[Any, ...] = ("",)
    """For a step's result: the step's name, and then its arguments."""

    def __init__(self, graph: Graph, name: str, dtype: NumpyDType) -> None:
        self.graph, self.name, self.dtype = graph, name, dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def shaped(self, shape: Sequence[Any]) -> Value:
        """The same value, known to have this shape."""
        value = Value(self.graph, self.name, self.dtype)
        value.shape = tuple(shape)
        return value

    def to(self, dtype: NumpyDType) -> Value:
        """The value in another dtype."""
        if dtype == self.dtype:
            return self
        value = self.graph.op("Cast", self, to=self.graph.code_of(dtype), dtype=dtype)
        return value.shaped(self.shape) if hasattr(self, "shape") else value

    def wide(self) -> Value:
        """In a dtype that is precise enough, and for which every runtime has kernels."""
        is_small = self.dtype.kind in "biu" and self.dtype.itemsize < 4
        return self.to(np.dtype(np.int32) if is_small else compute_type(self.dtype))

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot branch on an element; use m.where.")

    if TYPE_CHECKING:  # `_define` adds the binary operators
        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _OPERATOR
        __matmul__ = __pow__ = __and__ = __or__ = __lt__ = __le__ = __gt__ = __ge__ = _OPERATOR

    def __neg__(self) -> Value:
        return self.graph.op("Neg", self)

    def __abs__(self) -> Value:
        return self.graph.op("Abs", self)

    def __invert__(self) -> Value:
        return self.graph.op("Not" if self.dtype == BOOL else "BitwiseNot", self)


def _remainder(g: Graph, a: Value, b: Value) -> Any:
    if not is_floating(a.dtype):
        return g.op("Mod", a, b)
    rest = g.op("Mod", a, b, fmod=1)
    return g.where((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


def _floor_quotient(g: Graph, a: Any, b: Any) -> Any:
    exact = g.op("Div", a - a % b, b)
    return g.where(b == 0, a / b, g.op("Round", exact)) if is_floating(a.dtype) else exact


def _real(x: Value) -> Value:
    return x if is_floating(x.dtype) else x.to(FLOAT32)


def _logic(kind: str) -> Callable[..., Any]:
    return lambda g, a, b: g.op(kind if a.dtype == BOOL else f"Bitwise{kind}", a, b)


_OPERATORS: dict[str, Any] = {
    "add": "Add", "sub": "Sub", "mul": "Mul", "pow": "Pow", "matmul": "MatMul", "eq": "Equal",
    "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual",
    "ne": lambda g, a, b: ~g.op("Equal", a, b),
    "truediv": lambda g, a, b: g.op("Div", _real(a), _real(b)),
    "mod": _remainder, "floordiv": _floor_quotient,
    "and": _logic("And"), "or": _logic("Or"), "xor": _logic("Xor"),
}  # fmt: skip


def _define(name: str, form: Any) -> None:
    def apply(g: Graph, *operands: Any) -> Any:
        a, b = g.alike(*operands)
        return g.op(form, a, b) if isinstance(form, str) else form(g, a, b)

    setattr(Value, f"__{name}__", lambda x, other: apply(x.graph, x, other))
    setattr(Value, f"__r{name}__", lambda x, other: apply(x.graph, other, x))


for _name, _form in _OPERATORS.items():
    _define(_name, _form)


class Node(NamedTuple):
    """`uses` has the inputs, and all that a subgraph takes from outside."""

    proto: Any
    uses: frozenset[str]


class Graph:
    """Equal nodes and constants are made once. A number or a list of sizes may be an input."""

    def __init__(self, opset: int) -> None:
        self.onnx, self.opset = require("onnx", "onnx"), opset
        self.nodes: list[Node] = []
        self.arrays: dict[str, Array] = {}
        self.results: Sequence[Any] = ()
        """The shapes and dtypes that the step under way must give."""
        self._made: dict[Any, Any] = {}
        self._sizes: dict[Varying, tuple[Value, int]] = {}
        self._numbers = count()

    @property
    def shape(self) -> tuple[Any, ...]:
        """That of the first result of the step under way."""
        return self.results[0].shape

    def code_of(self, dtype: NumpyDType) -> int:
        """ONNX's number for a dtype."""
        return self.onnx.helper.np_dtype_to_tensor_dtype(dtype)

    def has(self, kind: str) -> bool:
        """Whether the opset has this operator."""
        return self.onnx.defs.has(kind, self.opset)

    def needs(self, opset: int) -> None:
        """Refuse an older opset."""
        if self.opset < opset:
            raise Inexpressible(f"it needs opset_version={opset} or later")

    def _new(self, kind: str, dtype: NumpyDType) -> Value:
        return Value(self, f"/{kind}_{next(self._numbers)}", dtype)

    def op(
        self, kind: str, *inputs: Any, dtype: Any = None, outputs: int = 0, **options: Any
    ) -> Any:
        """An operator's result, or a list of `outputs` of them. It has its first input's dtype."""
        self.needs(next(n for n in count(self.opset) if self.onnx.defs.has(kind, n)))
        if (
            "axes" in options
            and "axes" not in self.onnx.defs.get_schema(kind, self.opset).attributes
        ):
            inputs = *inputs, options.pop("axes")
        given = [self.sizes(x) if isinstance(x, tuple | list) else x for x in inputs]
        first = next(x.dtype for x in given if isinstance(x, Value))
        names = [
            "" if x is None else self.tensor(x, getattr(x, "dtype", first)).name for x in given
        ]
        for option in options.values():
            for number in option if isinstance(option, tuple | list) else [option]:
                if isinstance(number, Varying):
                    raise NotFixed(number, f"ONNX's {kind} needs it to be fixed")
        key = kind, *names, outputs, repr(options)
        if key not in self._made:
            dtype = (BOOL if kind in _BOOLEAN else first) if dtype is None else dtype
            self._made[key] = made = [self._new(kind, dtype) for _ in range(outputs or 1)]
            self.add(kind, names, [x.name for x in made], **options)
        return self._made[key] if outputs else self._made[key][0]

    def add(self, kind: str, inputs: list[str], outputs: list[str], **options: Any) -> None:
        """Add a node whose outputs have these names."""
        node = self.onnx.helper.make_node(kind, inputs, outputs, f"{outputs[0]}/node", **options)
        inner = [name for each in getattr(options.get("body"), "node", ()) for name in each.input]
        self.nodes.append(Node(node, frozenset([*inputs, *inner])))

    def stored(self, name: str, array: Array) -> Value:
        """A weight."""
        self.arrays[name] = array
        return Value(self, name, array.dtype).shaped(array.shape)

    @np.errstate(all="ignore")
    def tensor(self, x: Any, dtype: NumpyDType) -> Value:
        """A value, a number or a NumPy array, as a value of this dtype."""
        if isinstance(x, Value):
            return x.to(dtype)
        if isinstance(x, Varying):
            return self._computed(x).to(dtype).shaped(())
        array = np.asarray(to_host(x) if hasattr(x, "strides") else x).astype(dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._made:
            self._made[key] = self.stored(self._new("Constant", dtype).name, array)
        return self._made[key]

    def alike(self, *operands: Any) -> list[Value]:
        """Values and numbers in one dtype: that of the first float, or else of the first value."""
        dtypes = [x.dtype for x in operands if isinstance(x, Value)]
        numbers = [getattr(x, "values", x) for x in operands if not isinstance(x, Value)]
        dtypes += [FLOAT32 if np.asarray(x).dtype.kind == "f" else INT64 for x in numbers]
        dtype = next(filter(is_floating, dtypes), dtypes[0])
        return [self.tensor(x, dtype) for x in operands]

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        """`a` where the condition holds, and `b` elsewhere."""
        a, b = self.alike(a, b)
        return self.op("Where", self.tensor(condition, BOOL), a, b, dtype=a.dtype)

    def learn_sizes(self, x: Value) -> None:
        """Take note of the dynamic sizes that can be read from this value."""
        for axis, size in enumerate(x.shape):
            if isinstance(size, Varying):
                self._sizes.setdefault(size, (x, axis))

    def _computed(self, number: Varying) -> Value:
        if number not in self._made:
            known = [number] if number in self._sizes else [*self._sizes]

            def size(index: int) -> Value:
                x, axis = self._sizes[known[index]]
                return self.op("Gather", self.op("Shape", x, dtype=INT64), self.tensor(axis, INT64))

            expression = fit(number.values, [each.values for each in known])
            if expression is None:
                raise NotFixed(number, "no formula in the sizes was found for that")
            m = SimpleNamespace(
                minimum=lambda *pair: self.op("Min", *self.alike(*pair)),
                maximum=lambda *pair: self.op("Max", *self.alike(*pair)),
                log=lambda x: self.op("Log", x),
            )
            self._made[number] = expression(m, size)
        return self._made[number]

    def sizes(self, numbers: Sequence[Any], dtype: NumpyDType = INT64) -> Value:
        """Numbers, which may vary, as a vector."""
        if not any(isinstance(x, Varying) for x in numbers):
            return self.tensor(np.array(numbers, dtype), dtype)
        parts = [
            self.op("Unsqueeze", self.tensor(x, dtype), axes=[0])
            if isinstance(x, Varying)
            else self.sizes([x], dtype)
            for x in numbers
        ]
        return self.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def reshape(self, x: Value, shape: Sequence[Any]) -> Any:
        """`x` in another shape, which is a constant where ONNX can work out the rest."""
        old = getattr(x, "shape", None)
        if old == tuple(shape):
            return x
        varying = [at for at, size in enumerate(shape) if isinstance(size, Varying)]
        target, options = [*shape], {}
        if 0 in target:
            self.needs(14)
            options["allowzero"] = 1
        elif old is not None and all(old[at : at + 1] == (shape[at],) for at in varying):
            target = [0 if at in varying else size for at, size in enumerate(shape)]
        elif len(varying) == 1:
            target[varying[0]] = -1
        elif self.opset >= 14:
            options["allowzero"] = 1
        return self.op("Reshape", x, target, **options).shaped(shape)

    def expand(self, x: Value, shape: Sequence[Any]) -> Any:
        """`x` broadcast to a shape."""
        is_ready = getattr(x, "shape", None) == tuple(shape)
        return x if is_ready else self.op("Expand", x, shape).shaped(shape)

    def arange(self, stop: Any, inner_axes: int = 0) -> Any:
        """The integers from 0, followed by this many axes of size 1."""
        numbers = self.op("Range", 0, self.tensor(stop, INT64), 1)
        axes = [*range(1, inner_axes + 1)]
        return self.op("Unsqueeze", numbers, axes=axes) if axes else numbers

    def reduce(self, kind: str, x: Value, axes: Sequence[int], keepdim: bool = True) -> Any:
        """One of the `Reduce` operators. Over no axes it changes nothing."""
        return self.op(f"Reduce{kind}", x, axes=[*axes], keepdims=int(keepdim)) if axes else x

    def scan(
        self, body: Callable[..., Sequence[Value]], states: list[Value], *inputs: Value
    ) -> list[Any]:
        """`body(*states, *slices)` gives new states and then results, along the first axis.

        This gives the last states, and then the stacked results.
        """
        helper, outer, made = self.onnx.helper, self.nodes, self._made
        self.nodes, self._made = [], dict(made)
        given = [self._new("Step", x.dtype) for x in (*states, *inputs)]
        found = body(*given)
        results = [self._new("Step", x.dtype) for x in found]
        for x, result in zip(found, results, strict=True):
            self.add("Identity", [x.name], [result.name])
        ends = (
            [helper.make_tensor_value_info(x.name, self.code_of(x.dtype), None) for x in each]
            for each in (given, results)
        )
        graph = helper.make_graph([node.proto for node in self.nodes], given[0].name, *ends)
        self.nodes, self._made = outer, made
        return self.op(
            "Scan", *states, *inputs, outputs=len(results), body=graph, num_scan_inputs=len(inputs)
        )
