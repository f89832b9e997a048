"""PyTorch's files, the zip and the older format, and plain pickles. No code is run."""

from __future__ import annotations

import io
import math
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor, array_of, stamp_of, wrap
from nove.backend import devices
from nove.backend.dtypes import BY_NUMPY, Array, NumpyDType
from nove.errors import CorruptFileError
from nove.store.files.format import Notes
from nove.store.files.input_file import InputFile, MemoryFile
from nove.store.files.parallel import shared_map
from nove.store.files.saved import Locator, Saved, Stored, stored_code
from nove.store.formats import pickles
from nove.store.formats.archive import Member
from nove.store.formats.objects import (
    Builder,
    Storage,
    TensorRecord,
    TypedStorage,
    UnreadTensor,
    View,
)
from nove.store.formats.pickles import Call, Parsed
from nove.store.formats.placeholder import ModulePlaceholder
from nove.store.patterns import join

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGES = {
    "Double": ("float64", 8), "Float": ("float32", 4), "Half": ("float16", 2),
    "BFloat16": ("bfloat16", 2), "Long": ("int64", 8), "Int": ("int32", 4), "Short": ("int16", 2),
    "Char": ("int8", 1), "Byte": ("uint8", 1), "Bool": ("bool", 1), "Untyped": ("uint8", 1),
    "ComplexDouble": ("complex128", 16), "ComplexFloat": ("complex64", 8), "QInt32": ("qint32", 4),
    "QInt8": ("qint8", 1), "QUInt8": ("quint8", 1), "QUInt4x2": ("quint4x2", 1),
    "QUInt2x4": ("quint2x4", 1),
}  # fmt: skip
"""The dtype of each class of storage, and the bytes of an element."""


def recognises(start: bytes) -> bool:
    """Whether a file begins with a pickle, as one in the older format does."""
    return start.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"))


def folder_in(members: Mapping[str, Member]) -> str | None:
    """The folder of an archive that `torch.save` wrote, with its slash. None for another one."""
    pickled = (name for name in members if name.count("/") <= 1 and not name.startswith("__MACOSX"))
    return next(
        (n.removesuffix("data.pkl") for n in pickled if f"/{n}".endswith("/data.pkl")), None
    )


@contextmanager
def _reading(label: str) -> Iterator[None]:
    """A block in which whatever is malformed is reported as damage."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, Warning) as error:
        cause = str(error) if type(error) is ValueError else f"its pickle is malformed ({error!r})"
        raise CorruptFileError(
            f"{label} cannot be read as a PyTorch file, and may be damaged or cut short: "
            f"{cause:.300}."
        ) from None


class _Storages:
    """The storages that a pickle refers to, by key."""

    def __init__(self) -> None:
        self.by_key: dict[str, Storage] = {}
        self.counts: dict[str, int] = {}

    def persistent(self, identity: Any) -> Any:
        match identity:
            case ("module", Call() as kind, *_):  # the older format adds a class's source to it
                return kind
            case ("storage", Call(kind), str(key), str(location), int(count), *view) if count >= 0:
                dtype, size = _STORAGES[kind.rpartition(".")[2].removesuffix("Storage")]
                if any(view):
                    raise ValueError("it has a view of a storage, as PyTorch before 0.4 wrote")
                if key not in self.by_key:
                    self.by_key[key] = Storage(count * size, str(location), _absent)
                    self.counts[key] = count
                return TypedStorage(self.by_key[key], f"torch.{dtype}")
        raise ValueError("its pickle refers to something other than a storage")


def _absent() -> Array:
    raise NotImplementedError  # a file that lacks a storage does not open


def open_zip(file: InputFile, members: Mapping[str, Member], folder: str) -> Saved:
    """Open what `torch.save` has written since PyTorch 1.6, or a TorchScript archive."""
    storages, data = _Storages(), members[f"{folder}data.pkl"].checked_bytes()
    order = members.get(f"{folder}byteorder")
    big_endian = order is not None and order.checked_bytes() == b"big"
    with _reading(file.label):
        parsed = pickles.parse(io.BytesIO(data), storages.persistent)
        for key, storage in storages.by_key.items():
            member = members.get(f"{folder}data/{key}")
            if member is None or member.size != storage.nbytes:
                raise ValueError(f"the storage {key!r:.50} is missing, or has another size")
            storage.read, storage.is_sound = member.read, member.is_sound
            storage.big_endian = big_endian
    size = len(data) + sum(storage.nbytes for storage in storages.by_key.values())
    checked = all(member.checked for member in members.values())
    return _saved(file.label, parsed, size, checked)


def open_file(file: InputFile) -> Saved:
    """Open the older format, which is five pickles and then the storages, or a plain pickle."""
    with _reading(file.label):
        parsed = _parse_older(file)
    return _saved(file.label, parsed, file.size, checked=False)


def _parse_older(file: InputFile) -> Parsed:
    stream, storages = file.stream(), _Storages()
    # A pickle may claim any length for a string, and a read allocates what it is asked for.
    capped = SimpleNamespace(
        read=lambda n: stream.read(min(n, file.size)), readline=stream.readline
    )
    parse = partial(pickles.parse, capped, storages.persistent)
    parsed = parse()
    if type(parsed.root) is int and parsed.root == _MAGIC_NUMBER:
        _version, _system, parsed, keys = (parse() for _ in range(4))
        position = stream.tell()
        if not isinstance(keys.root, list) or not all(isinstance(key, str) for key in keys.root):
            raise ValueError("its list of storages is malformed")
        for key in keys.root:
            storage = storages.by_key.pop(key)
            file.require(position + 8 + storage.nbytes)
            if int.from_bytes(file.read(position, 8), "little") != storages.counts[key]:
                raise ValueError(f"the storage {key!r:.50} has another size")
            storage.read = partial(file.view, position + 8, storage.nbytes)
            position += 8 + storage.nbytes
    if storages.by_key:
        raise ValueError("a storage is missing")
    return parsed


def _storage_in(label: str, data: bytes) -> TypedStorage:
    """A storage in a plain pickle is a whole file in the older format."""
    if not isinstance(storage := _parse_older(MemoryFile(data, label)).root, TypedStorage):
        raise ValueError("it has a tensor with no storage")
    return storage


@dataclass(eq=False, slots=True)
class _Tensor(Stored):
    view: View

    def _read(self, dtype: NumpyDType) -> Array:
        return self.view.of(self.view.storage.read())

    def is_sound(self) -> bool:
        return self.view.storage.is_sound()


@dataclass(eq=False, slots=True)
class _Array(Stored):
    values: Array

    def _read(self, dtype: NumpyDType) -> Array:
        return self.values


def _saved(label: str, parsed: Parsed, size: int, checked: bool) -> Saved:
    """The tensors and the other values under dotted names."""
    tensors: dict[str, Stored] = {}
    values: dict[str, Any] = {}
    by_view: dict[View, Stored] = {}
    builder = Builder(parsed, size, partial(_storage_in, label))
    with _reading(label):
        for path, leaf in _leaves(builder.build(lambda record: record.view), "", builder.spend):
            key = path.encode(errors="backslashreplace").decode() or "tensor"
            while key in tensors or key in values or key == "__metadata__":
                key += f"#{len(tensors) + len(values)}"
            if isinstance(leaf, View):
                nbytes = math.prod(leaf.shape) * leaf.dtype.itemsize
                stored = _Tensor(label, key, stored_code(leaf.dtype), leaf.shape, nbytes, leaf)
                tensors[key] = by_view.setdefault(leaf, stored) if nbytes else stored
            elif isinstance(leaf, np.ndarray) and leaf.dtype in BY_NUMPY:
                tensors[key] = _Array(
                    label, key, stored_code(leaf.dtype), leaf.shape, leaf.nbytes, leaf
                )
            elif isinstance(leaf, UnreadTensor):
                tensors[key] = Stored(label, key, leaf.name, (), 0)
            else:
                values[key] = leaf
    notes = Notes(tied={key: each.key for key, each in tensors.items() if key != each.key})
    build = partial(_build, label, builder)
    return Saved(
        label, tensors, notes, checked=checked, format="PyTorch", values=values, build=build
    )


def _build(label: str, builder: Builder, locate: Locator, encoding: str | None) -> Any:
    """The nested values in fresh memory. On the CPU, the tensors of one storage share its copy."""
    records = (each for each in builder.records.values() if isinstance(each, TensorRecord))
    places = {each.view.storage: locate(each.view.storage.location) for each in records}
    on_cpu = [storage for storage, place in places.items() if place == devices.CPU]
    copies: dict[Storage, Array] = {}
    earlier: dict[Storage | View, Tensor] = {}

    def tensor(record: TensorRecord) -> Tensor:
        view, storage = record.view, record.view.storage
        shared = storage if storage in copies else view
        if view in earlier:
            array = array_of(earlier[view])
        elif storage in copies:
            array = view.of(copies[storage])
        else:
            array = devices.move(view.of(storage.read()).copy("K"), places[storage])
        made = wrap(array, stamp_of(earlier[shared])[0] if shared in earlier else None)
        earlier[shared] = earlier[view] = made
        if record.is_parameter:
            return Parameter(made, record.requires_grad)
        return made.requires_grad_() if record.requires_grad else made

    with _reading(label):
        copies.update(zip(on_cpu, shared_map(_copy, on_cpu, lambda s: s.nbytes), strict=True))
        return builder.build(tensor, encoding)


def _copy(storage: Storage) -> Array:
    if not storage.is_sound():
        raise ValueError("a storage has a wrong checksum")
    return storage.read().copy()


_NOT_PLAIN = dict, list, tuple, deque, Namespace, ModulePlaceholder, View, np.ndarray, UnreadTensor


def _leaves(value: Any, path: str, spend: Callable[[int], None]) -> Iterator[tuple[str, Any]]:
    """The tensors and other values by dotted name. A list of plain values is one value."""
    items: Any
    if isinstance(value, dict):
        items = value.items()
    elif isinstance(value, Namespace):
        items = vars(value).items()
    elif isinstance(value, ModulePlaceholder):
        items = value.state_dict().items()
    elif isinstance(value, list | tuple | deque) and any(isinstance(v, _NOT_PLAIN) for v in value):
        items = enumerate(value)
    else:
        yield path, value
        return
    for key, item in items:
        name = join(path, str(key) if isinstance(key, str | int | float | np.generic) else "?")
        spend(len(name))
        yield from _leaves(item, name, spend)
