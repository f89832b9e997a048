"""The fixed list of what a parsed pickle may be made into. All else becomes a `Placeholder`.

Each kind is rebuilt here from checked parts. No function that a file names is ever looked up.
"""

from __future__ import annotations

import math
import re
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nove.autograd.tensor import Size
from nove.backend import devices, dtypes
from nove.backend.dtypes import Array, NumpyDType
from nove.store.files.format import MAX_HEADER_BYTES, MAX_NESTING
from nove.store.formats.pickles import Call, OldString, Parsed
from nove.store.formats.placeholder import ModulePlaceholder, Placeholder

MAX_REPEATS = 1_000_000
"""How many values a pickle may give by repeating shared lists and dicts."""
MAX_EXPANDED_BYTES = 1 << 30
"""For a tensor that is larger than its storage, as one from `expand` is."""

_DTYPES = {f"torch.{numpy.name}": dtype for numpy, dtype in dtypes.BY_NUMPY.items()}
_FACTORIES: dict[str, Any] = {
    f"{kind.__module__}.{kind.__name__}": kind
    for kind in (bool, int, float, str, bytes, list, tuple, set, dict, OrderedDict, Counter)
}
_FACTORIES |= {"builtins.long": int, "builtins.unicode": str}  # as protocol 2 spells them
_PLAIN = frozenset([type(None), bool, int, float, str, bytes, bytearray])
_NUMPY_CODE = re.compile(r"[biufcSUMm]\d{1,9}", re.ASCII)
_MOST_DIMENSIONS = 64


@dataclass(eq=False)
class Storage:
    """The bytes that tensors view."""

    nbytes: int
    location: str
    read: Callable[[], Array]
    is_sound: Callable[[], bool] = lambda: True
    big_endian: bool = False


@dataclass(slots=True)
class TypedStorage:
    """What a persistent ID stands for. `dtype` is PyTorch's name, such as "torch.float32"."""

    storage: Storage
    dtype: str


@dataclass(slots=True, unsafe_hash=True)
class View:
    """A tensor, as a part of a storage. It has been checked to lie inside that."""

    storage: Storage
    dtype: NumpyDType
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    negated: bool = False
    conjugated: bool = False

    def of(self, data: Array) -> Array:
        """The values, given the storage's bytes. It is a view of those where it can be."""
        if not math.prod(self.shape):
            return np.empty(self.shape, self.dtype)
        size = self.dtype.itemsize
        strides = [stride * size for stride in self.strides]
        array: Array = np.ndarray(self.shape, self.dtype, data, self.offset * size, strides)
        array = array.byteswap() if self.storage.big_endian else array
        array = np.conjugate(array, out=np.empty_like(array)) if self.conjugated else array
        return np.negative(array, out=np.empty_like(array)) if self.negated else array


class TensorRecord(NamedTuple):
    """All that a pickle says of a tensor."""

    view: View
    requires_grad: bool
    is_parameter: bool


class Builder:
    """Makes the values of one parsed pickle, within the limits.

    `size` is that of the pickle and its storages, and `storage_in` opens the bytes of a storage
    that was pickled by itself. A malformed value raises `ValueError`, `TypeError` or the like.
    """

    def __init__(self, parsed: Parsed, size: int, storage_in: Callable[[bytes], Any]) -> None:
        self._parsed, self._size, self._storage_in = parsed, size, storage_in
        self.records: dict[Call, TensorRecord | UnreadTensor] = {}
        """The tensors that have been met."""

    def build(self, tensor: Callable[[TensorRecord], Any], encoding: str | None = None) -> Any:
        """The pickle's value, with what `tensor` makes of each tensor."""
        self._tensor, self._encoding = tensor, encoding
        self._values_left = MAX_REPEATS + 2 * self._parsed.instructions
        self._bytes_left = MAX_HEADER_BYTES + 8 * self._size
        self._made: dict[Call, Any] = {}
        return self._value(self._parsed.root)

    def spend(self, count: int) -> None:
        """Account for bytes that are about to be made."""
        self._bytes_left -= count
        if self._bytes_left < 0:
            raise ValueError("it repeats its data, to over the limit of 8 times its size")

    def _value(self, node: Any, depth: int = 0) -> Any:
        """What a node stands for. A container that appears twice is made twice."""
        self._values_left -= 1
        if self._values_left < 0:
            raise ValueError(
                f"its shared containers repeat over the limit of {MAX_REPEATS:,} values"
            )
        kind = type(node)
        if kind in _PLAIN:
            return node
        if kind is OldString:
            return self._text(node)
        if kind is TypedStorage:
            return Placeholder("torch.storage.TypedStorage")
        if kind is Call and node.args is None:
            return _DTYPES.get(node.name) or Placeholder(node.name)
        if kind is Call and node.name in _LEAVES:
            if node not in self._made:
                self._made[node] = self._leaf(node)
            return self._made[node]
        if depth >= MAX_NESTING:
            raise ValueError(f"it has over {MAX_NESTING} levels of nesting, or contains itself")
        if kind is Call:
            return self._container(node, depth + 1)
        return kind([self._value(item, depth + 1) for item in node])

    def _text(self, old: OldString) -> str | bytes:
        data = self._bytes(old)
        if self._encoding is not None:
            return data if self._encoding == "bytes" else data.decode(self._encoding)
        try:
            return data.decode()
        except UnicodeDecodeError:
            return data.decode("latin1")

    def _bytes(self, node: Any) -> bytes:
        match node:
            case bytes() | bytearray() | OldString():
                data = node
            case Call("_codecs.encode" | "builtins.bytearray", (str(data), "latin1" | "latin-1")):
                pass
            case Call("builtins.bytearray", (bytes() | Call("_codecs.encode") as inner,)):
                return self._bytes(inner)
            case Call("builtins.bytes" | "builtins.bytearray", ()):
                data = b""
            case _:
                raise ValueError("it has malformed bytes")
        self.spend(len(data))
        return data.encode("latin1") if isinstance(data, str) else bytes(data)

    def _container(self, node: Call, depth: int) -> Any:
        def items(*nodes: Any) -> list[Any]:
            return [self._value(item, depth) for item in nodes]

        def filled(mapping: Any, *initial: Any) -> Any:
            for each in initial:
                mapping.update(self._value(each, depth))
            flat = items(*node.pairs)
            for key, item in zip(flat[::2], flat[1::2], strict=True):
                mapping[key] = item
            return mapping

        match node.name, node.args:
            case "builtins.dict", ():
                return filled({})
            case "collections.OrderedDict", () | (list(),):
                ordered = filled(OrderedDict(), *node.args or ())
                if "_metadata" in (attributes := self._attributes(node)):
                    ordered._metadata = self._value(attributes["_metadata"], depth)
                return ordered
            case "collections.Counter", () | (Call("builtins.dict", ()),):
                return filled(Counter(), *node.args or ())
            case "collections.defaultdict", () | (Call() | None,):
                factory = node.args[0] if node.args else None
                return filled(defaultdict(factory and _FACTORIES.get(factory.name)))
            case "builtins.set" | "builtins.frozenset", () | (list(),):
                members = items(*node.items, *(node.args[0] if node.args else ()))
                return set(members) if node.name == "builtins.set" else frozenset(members)
            case "collections.deque", () | ((), int()):
                return deque(items(*node.items), node.args[1] if node.args else None)
            case "argparse.Namespace", ():
                namespace, attributes = Namespace(), self._attributes(node)
                vars(namespace).update(
                    zip(map(str, attributes), items(*attributes.values()), strict=True)
                )
                return namespace
        if node.name.startswith("__torch__.") or "_modules" in self._attributes(node):
            return ModulePlaceholder(node.name, dict(self._module_tensors(node, "", depth)))
        return Placeholder(node.name)

    def _attributes(self, node: Any) -> dict[str, Any]:
        """The nodes in an object's state, by name."""
        return self._fields(node.state if isinstance(node, Call) else None)

    def _fields(self, node: Any) -> dict[str, Any]:
        if not isinstance(node, Call) or node.name not in (
            "builtins.dict",
            "collections.OrderedDict",
        ):
            return {}
        match node.args:
            case (list(listed),):  # Python 2 pickles an OrderedDict so
                pairs = [(pair[0], pair[1]) for pair in listed]
            case _:
                pairs = list(zip(node.pairs[::2], node.pairs[1::2], strict=True))
        self.spend(8 * len(pairs))
        return {key: item for key, item in pairs if isinstance(key, str)}

    def _module_tensors(self, node: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
        """The `state_dict` of a Module that was pickled whole, or of a TorchScript one."""
        self._value((), depth)  # for the limits
        own = self._attributes(node)
        if "_modules" in own:
            tensors = self._fields(own.get("_parameters")) | self._fields(own.get("_buffers"))
            for name in self._value(own.get("_non_persistent_buffers_set", ()), depth):
                tensors.pop(name, None)
            children = self._fields(own["_modules"])
        else:
            calls = {name: item for name, item in own.items() if isinstance(item, Call)}
            tensors = {name: item for name, item in calls.items() if item.name in _TENSORS}
            children = {n: item for n, item in calls.items() if item.name.startswith("__torch__.")}
        self.spend(sum(len(path) + len(name) for name in (*tensors, *children)))
        for name, item in tensors.items():
            if item is not None:
                yield path + name, self._value(item, depth)
        for name, child in children.items():
            yield from self._module_tensors(child, f"{path}{name}.", depth + 1)

    def _leaf(self, node: Call) -> Any:
        if node.name in _TENSORS:
            if node not in self.records:
                self.records[node] = self._record(node)
            record = self.records[node]
            return record if isinstance(record, UnreadTensor) else self._tensor(record)
        if node.name.startswith("numpy."):
            return self._numpy(node)
        match node.name, node.args:
            case "torch.Size", (tuple(sizes) | list(sizes),):
                return Size(_numbers(sizes))
            case "torch.device", (str(kind), *index) if kind[:100].isidentifier():
                return devices.device(kind[:100], *_numbers(index))
            case "builtins.complex", (float(real), float(imaginary)):
                return complex(real, imaginary)
            case "builtins.range" | "builtins.xrange", (int(start), int(stop), int(step)):
                return range(start, stop, step)
            case "builtins.bytearray", _:
                return bytearray(self._bytes(node))
            case "builtins.bytes" | "_codecs.encode", _:
                return self._bytes(node)
        raise ValueError(f"it has a malformed {node.name}")

    def _record(self, node: Call) -> TensorRecord | UnreadTensor:
        requires_grad, is_parameter = None, False
        rest: list[Any]
        for _ in range(3):  # a Parameter, around a tensor with attributes, around a plain one
            match node.name.rpartition(".")[2], node.args:
                case "_rebuild_parameter" | "_rebuild_parameter_with_state", (
                    Call() as inner,
                    bool(flag),
                    *_,
                ):
                    node, requires_grad, is_parameter = inner, flag, True
                case "_rebuild_from_type_v2", (Call(name), _, tuple(args), _):
                    node = Call(name, args)
                case "_rebuild_device_tensor_from_cpu_tensor", (Call() as inner, *_):
                    node = inner
                case _:
                    break
        match node.name.removeprefix("torch._utils."), node.args:
            case "_rebuild_tensor", (held, offset, shape, strides):
                flag, dtype, rest = False, None, []
            case "_rebuild_tensor_v2", (held, offset, shape, strides, bool(flag), _, *rest):
                dtype = None
            case "_rebuild_tensor_v3", (
                held,
                offset,
                shape,
                strides,
                bool(flag),
                _,
                Call(dtype),
                *rest,
            ):
                pass
            case "_rebuild_tensor" | "_rebuild_tensor_v2" | "_rebuild_tensor_v3", _:
                raise ValueError("it has a malformed tensor")
            case kind, _:
                return UnreadTensor(_UNREAD.get(kind, node.name))
        typed = self._typed_storage(held)
        if (dtype := dtype or typed.dtype) not in _DTYPES:
            return UnreadTensor(f"tensor of {dtype}")
        bits = self._fields(rest[0]) if rest else {}
        view = View(
            typed.storage,
            _DTYPES[dtype].numpy_dtype,
            _numbers([offset])[0],
            shape=_numbers(shape),
            strides=_numbers(strides),
            negated=bits.get("neg") is True,
            conjugated=bits.get("conj") is True,
        )
        self._check(view)
        requires_grad = flag if requires_grad is None else requires_grad
        if requires_grad and not dtypes.is_inexact(view.dtype):
            raise ValueError("a tensor of integers requires a gradient")
        return TensorRecord(view, requires_grad, is_parameter)

    def _typed_storage(self, node: Any) -> TypedStorage:
        if isinstance(node, TypedStorage):
            return node
        match node:
            case Call("torch.storage._load_from_bytes", (data,)):
                return self._storage_in(self._bytes(data))
        raise ValueError("it has a tensor with no storage")

    def _check(self, view: View) -> None:
        steps = zip(view.shape, view.strides, strict=True)
        end = view.offset + sum((size - 1) * stride for size, stride in steps) + 1
        nbytes = math.prod(view.shape) * view.dtype.itemsize
        if nbytes and end * view.dtype.itemsize > view.storage.nbytes:
            raise ValueError(f"a tensor of the shape {view.shape} lies outside its storage")
        span = math.prod(filter(None, view.shape)) * view.dtype.itemsize
        if nbytes > max(view.storage.nbytes, MAX_EXPANDED_BYTES) or span >> 62:
            raise ValueError(
                f"a tensor is expanded to over the limit of {MAX_EXPANDED_BYTES:,} bytes"
            )
        if view.negated or view.conjugated or view.storage.big_endian:
            self.spend(nbytes)

    def _numpy(self, node: Call) -> Any:
        match node.name.rpartition(".")[2], node.args, node.state:
            case "dtype", _, _:
                return Placeholder(node.name) if (dtype := self._dtype(node)) is None else dtype
            case "scalar", (kind, data), _:
                shape, fortran = None, False
            case "_reconstruct", (Call("numpy.ndarray"), *_), (_, shape, kind, fortran, data):
                pass
            case "_reconstruct", (Call(name), *_), _ if name != "numpy.ndarray":
                return Placeholder(name)
            case "_frombuffer", (data, kind, shape, "C" | "F" as order), _:
                fortran = order == "F"
            case "_frombuffer", (data, kind, tuple(shape), "K", tuple(axes)), _:
                inner = self._numpy(Call(node.name, (data, kind, shape, "C")))
                return inner.transpose(_numbers(axes))
            case _:
                raise ValueError(f"it has a malformed {node.name}")
        if (dtype := self._dtype(kind)) is None:
            return Placeholder("numpy.generic" if shape is None else "numpy.ndarray")
        if shape is None and not dtype.itemsize:
            return dtype.type()
        array = numpy_array(self._bytes(data), dtype, _numbers(shape or ()), bool(fortran))
        return array[()] if shape is None else array

    def _dtype(self, node: Any) -> NumpyDType | None:
        """None for one that holds objects or records."""
        match node:
            case Call("numpy.dtype", (Call(name), *_)):
                known = _DTYPES.get(name.replace("ml_dtypes.", "torch."))
                return None if known is None else known.numpy_dtype
            case Call("numpy.dtype", (str(code), *_), (_, "<" | ">" | "|" | "=" as order, *rest)):
                if not _NUMPY_CODE.fullmatch(code):
                    return None
                match code[0], rest:
                    case "M" | "m", [*_, (_, (unit, int(count), *_))]:
                        text = self._bytes(unit).decode()
                        if text.isalpha() and text != "generic" and 0 < count < 1 << 31:
                            code += f"[{count}{text}]"
                return np.dtype(order + code)
            case Call(name) if name != "numpy.dtype":
                return None
        raise ValueError("it has a malformed numpy.dtype")


class UnreadTensor(Placeholder):
    """Stands for a kind of tensor that nove does not have, which is its `name`."""


def numpy_array(data: Any, dtype: NumpyDType, shape: tuple[int, ...], fortran: bool) -> Array:
    """A new array in native byte order, from exactly its bytes."""
    flat = np.frombuffer(data, dtype).astype(
        dtype.newbyteorder("=") if not dtype.isnative else dtype
    )
    if dtype.kind == "U" and flat.view(np.uint32).max(initial=0) > 0x10FFFF:
        raise ValueError("an array of strings holds something else")
    return flat.reshape(shape, order="F" if fortran else "C")


def _numbers(nodes: Any) -> tuple[int, ...]:
    few = isinstance(nodes, tuple | list) and len(nodes) <= _MOST_DIMENSIONS
    if not few or not all(type(each) is int and 0 <= each < 1 << 56 for each in nodes):
        raise ValueError("it has an impossible size, stride or offset")
    return tuple(nodes)


_UNREAD = {
    "_rebuild_sparse_tensor": "sparse tensor",
    "_rebuild_qtensor": "quantised tensor",
    "_rebuild_nested_tensor": "nested tensor",
    "_rebuild_meta_tensor_no_storage": "meta tensor",
    "_rebuild_wrapper_subclass": "tensor subclass",
    "_rebuild_device_tensor_from_numpy": "tensor of a TPU",
}
_TENSORS = frozenset(
    [
        "torch._tensor._rebuild_from_type_v2",
        *(
            f"torch._utils.{name}"
            for name in [
                *_UNREAD, "_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3",
                "_rebuild_parameter", "_rebuild_parameter_with_state",
                "_rebuild_device_tensor_from_cpu_tensor",
            ]
        ),
    ]
)  # fmt: skip
_LEAVES = _TENSORS | {
    "torch.Size", "torch.device", "builtins.complex", "builtins.range", "builtins.xrange",
    "builtins.bytes", "builtins.bytearray", "_codecs.encode", "numpy.dtype",
    *(
        f"numpy.{core}.{name}"
        for core in ("core", "_core")
        for name in ("multiarray.scalar", "multiarray._reconstruct", "numeric._frombuffer")
    ),
}  # fmt: skip
"""The calls whose values hold no others. Each is made once, however often it appears."""
