"""`nove.save` and `nove.load`: nested tensors and plain values in one safetensors file.

The nesting is JSON in the file's notes. Lists and JSON's own values stand for themselves, and
anything else is an object with one key that says what it is, such as {"tensor": "model.weight"}.
A subtype, such as OrderedDict or NumPy's float32, is its base type's node and a tag in "types".
"""

from __future__ import annotations

import io
import itertools
import math
import os
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import IO, Any, TypeAlias

import numpy as np

from nove.autograd.tensor import Tensor, array_of, wrap
from nove.backend import devices, dtypes
from nove.backend.dtypes import Array
from nove.backend.lock import exclusive
from nove.errors import ArgumentError, CorruptFileError, DTypeError
from nove.ops.protocols import from_foreign
from nove.store.files import reader, storage, writer
from nove.store.files.format import CODES, DTYPES, MAX_NESTING, Notes, code_of
from nove.store.files.saved import Locator
from nove.store.files.storage import PathLike, StorageOptions
from nove.store.files.subtypes import as_base, rebuild, tag_of
from nove.store.patterns import join
from nove.store.remote.credentials import redact

MapLocation: TypeAlias = (
    devices.DeviceLike | Mapping[str, devices.DeviceLike] | Callable[[Any, str], Any]
)

_BASE_TYPES = frozenset(
    [dict, list, tuple, Tensor, np.ndarray, type(None), bool, int, float, str, bytes,
     np.datetime64, np.timedelta64, dtypes.dtype, devices.device]
)  # fmt: skip
_SURROGATE_PAIR = re.compile(r"[\ud800-\udbff][\udc00-\udfff]")  # JSON reads it as one character


def save(
    obj: object,
    f: PathLike | IO[bytes],
    pickle_module: object = None,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
    *,
    storage_options: StorageOptions = None,
) -> None:
    """Write nested dicts, lists and tuples of tensors and plain values to a safetensors file.

    Each value comes back from `load` with its type, or else `DTypeError` is raised here. A flat
    dict of tensors gives a file with just its keys, which PyTorch's tools open. A path is written
    atomically and durably. `f` may also be a binary file object, or a URL, for which
    `storage_options` go to fsspec. The options of PyTorch's format change nothing.
    """
    if isinstance(f, (str, os.PathLike)):
        writer.write_live(storage.locate(f, storage_options), lambda: pack(obj))
        return
    if not hasattr(f, "write") or isinstance(f, io.TextIOBase):
        raise ArgumentError(f'save needs a path or a binary file ("wb"), not {type(f).__name__}.')
    with exclusive():
        data = memoryview(writer.to_bytes(pack(obj)))
    while data:  # an unbuffered file may take only a part
        written = f.write(data)
        data = data[len(data) if written is None else written :]


def load(
    f: PathLike | IO[bytes],
    map_location: MapLocation = None,
    pickle_module: object = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    encoding: str | None = None,
    storage_options: StorageOptions = None,
) -> Any:
    """Read what `save` or `torch.save` wrote, or any other file of weights as a dict of its keys.

    The tensors own their memory, on the CPU unless `map_location` gives a device, a dict from saved
    locations to devices, or a function as for `torch.load`. No code is ever run: an object in a
    PyTorch file that is not plain data comes back as a `store.Placeholder`. So `pickle_module`,
    `weights_only` and `mmap` change nothing. `encoding` is that of strings from Python 2.
    `storage_options` go to fsspec, if `f` is a URL. Raises `CorruptFileError` for a damaged file.
    """
    locate = _locator(map_location)
    if isinstance(f, (str, os.PathLike)):
        saved = reader.open_path(storage.locate(f, storage_options))
    elif hasattr(f, "read") and not isinstance(f, io.TextIOBase):
        saved = reader.open_bytes(f.read(), redact(str(getattr(f, "name", "The stream"))))
    else:
        raise ArgumentError(f'load needs a path or a binary file ("rb"), not {type(f).__name__}.')
    if saved.build is None:
        return unpack(saved, locate("cpu"))
    reader.verify(saved.tensors.values())
    return saved.build(locate, encoding)


def _locator(map_location: MapLocation) -> Locator:
    if isinstance(map_location, str | devices.device | None):
        device = devices.as_device(map_location)
        return lambda location: device
    if isinstance(map_location, Mapping):
        return lambda location: devices.as_device(map_location.get(location))
    if not callable(map_location):
        kind = type(map_location).__name__
        raise ArgumentError(f"map_location must be a device, a dict or a function, not {kind}.")

    @cache
    def locate(location: str) -> devices.device:
        moved = map_location(wrap(np.empty(0, np.uint8)), location)  # in place of a storage
        if not isinstance(moved, Tensor | None):
            raise ArgumentError(f"map_location must give its storage or None, not {moved!r:.80}.")
        return devices.CPU if moved is None else moved.device

    return locate


def pack(obj: object) -> writer.Contents:
    """`obj` as the contents of a file. The arrays are its own, not copies."""
    packer = _Packer()
    structure = {"value": packer.encode(obj, "", 0)}
    if packer.tags:
        structure["types"] = packer.tags
    plain = structure == {"value": _flat_node(packer.arrays)}
    return writer.Contents(packer.arrays, Notes(structure=None if plain else structure))


def nesting(saved: reader.Saved) -> Any:
    """The file's structure, or None if it holds one mapping from its keys to their tensors."""
    structure = saved.notes.structure
    flat = isinstance(structure, dict) and structure.get("value") == _flat_node(saved.tensors)
    return None if flat else structure


def _flat_node(keys: Mapping[str, object]) -> Any:
    return {"dict": [[key, {"tensor": key}] for key in keys]}


class _Packer:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.tags: dict[str, list[Any]] = {}  # by the node's number, counting parents first
        self._numbers = itertools.count()

    def encode(self, value: Any, path: str, depth: int) -> Any:
        number = next(self._numbers)
        if type(value) not in _BASE_TYPES:
            value = from_foreign(value)
        if type(value) not in _BASE_TYPES:
            if (tag := tag_of(value)) is None:
                raise _refusal(value, path)
            self.tags[str(number)], value = tag, as_base(value)
        if isinstance(value, (dict, list, tuple)):
            return self._container(value, path, depth + 1)
        if isinstance(value, Tensor):
            return {"tensor": self._keep(path, array_of(value))}
        if isinstance(value, np.ndarray) and value.dtype in CODES:
            return {"array": self._keep(path, value)}
        if isinstance(value, np.datetime64 | np.timedelta64):
            return {"time": [value.dtype.name, int(value.astype(np.int64))]}
        return _plain(value.item() if isinstance(value, np.generic) else value, path)

    def _container(self, value: Any, path: str, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise ArgumentError(
                f"save takes up to {MAX_NESTING} levels of nesting. {path[:60]!r}... is deeper, "
                "or contains itself."
            )
        if isinstance(value, dict):
            pairs = [
                [self.encode(key, path, depth), self.encode(item, join(path, str(key)), depth)]
                for key, item in value.items()
            ]
            return {"dict": pairs}
        items = [self.encode(item, join(path, str(n)), depth) for n, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}

    def _keep(self, path: str, array: Array) -> str:
        key = path.encode(errors="backslashreplace").decode() or "tensor"
        while key in self.arrays or key == "__metadata__":
            key += f"#{len(self.arrays)}"
        self.arrays[key] = array
        return key


def _plain(value: object, path: str) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, (bool, int, float)):
        return value
    if isinstance(value, str) and not _SURROGATE_PAIR.search(value):
        return value
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, dtypes.dtype):
        return {"dtype": code_of(path, value.numpy_dtype)}
    if isinstance(value, devices.device):
        return {"device": str(value)}
    raise _refusal(value, path)


def _refusal(value: object, path: str) -> DTypeError:
    what = f"save cannot keep the {type(value).__name__}{f' at {path!r}' if path else ''}"
    if type(value) is str:
        return DTypeError(f"{what}: it holds UTF-16 surrogates. Save it as bytes.")
    if type(value) is np.ndarray:
        return DTypeError(f"{what}: no tensor has its dtype, {value.dtype}. Cast it, or list it.")
    for base in (Tensor, np.ndarray, Mapping, list, tuple, int, float, str, bytes):
        if isinstance(value, base):
            name = "dict" if base is Mapping else base.__name__
            return DTypeError(f"{what}: it would come back as a plain {name}. Convert it to one.")
    fix = " Save its state_dict() instead." if hasattr(value, "state_dict") else ""
    return DTypeError(
        f"{what}: it takes tensors, arrays, numbers, strings, bytes and None, in dicts, lists and "
        f"tuples.{fix}"
    )


def unpack(saved: reader.Saved, device: devices.device = devices.CPU) -> Any:
    """Verify an open file, and build what it holds in fresh memory."""
    reader.verify(saved.tensors.values())
    if (structure := saved.notes.structure) is None:
        first = {stored.key: stored for stored in saved.tensors.values()}
        tensors = {key: _tensor(stored, device) for key, stored in first.items()}
        return {key: tensors[stored.key] for key, stored in saved.tensors.items()}
    try:
        return _Unpacker(saved, device, structure.get("types", {})).decode(structure["value"], 0)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise CorruptFileError(f"{saved.label} has a damaged structure: {error!r}.") from None


def _tensor(stored: reader.Stored, device: devices.device) -> Tensor:
    view = stored.array()
    return wrap(view.copy() if device == devices.CPU else devices.move(view, device))


class _Unpacker:
    def __init__(self, saved: reader.Saved, device: devices.device, tags: dict[str, Any]) -> None:
        self._stored, self._device, self._tags = saved.tensors, device, tags
        self._numbers = itertools.count()

    def decode(self, node: Any, depth: int) -> Any:
        tag = self._tags.get(str(next(self._numbers)))
        value = self._base(node, depth) if isinstance(node, (list, dict)) else node
        return value if tag is None else rebuild(value, tag)

    def _base(self, node: list[Any] | dict[str, Any], depth: int) -> Any:
        body: Any
        ((kind, body),) = [("list", node)] if isinstance(node, list) else node.items()
        if kind in ("list", "tuple", "dict"):
            if depth >= MAX_NESTING:
                raise ValueError(f"more than {MAX_NESTING} levels of nesting")
            nodes = [half for pair in body for half in pair] if kind == "dict" else body
            items = [self.decode(item, depth + 1) for item in nodes]
            if kind == "dict":
                return dict(zip(items[::2], items[1::2], strict=True))
            return items if kind == "list" else tuple(items)
        match kind:
            case "tensor":
                return _tensor(self._stored[body], self._device)
            case "array":
                return self._stored[body].array().copy()
            case "time" if np.dtype(body[0]).kind in "mM":
                return np.array(body[1], np.int64).view(body[0])[()]
            case "float":
                return float(body)
            case "bytes":
                return bytes.fromhex(body)
            case "dtype":
                return dtypes.BY_NUMPY[DTYPES[body]]
            case "device":
                return devices.device(body)
        raise ValueError(f"unknown kind {kind!r}")
