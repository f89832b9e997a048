"""Reading one safetensors file, nove's or another writer's."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from typing import Any

from nove.backend.dtypes import Array, NumpyDType
from nove.errors import CorruptFileError
from nove.store.files.format import DTYPES, MAX_HEADER_BYTES, Notes, checksum, from_metadata
from nove.store.files.input_file import AGAIN, InputFile
from nove.store.files.saved import Saved, Stored

_MOST_DIMENSIONS = 1000  # NumPy takes far fewer, and says so if the tensor is read


@dataclass(eq=False, slots=True)
class _Tensor(Stored):
    source: InputFile
    start: int
    checksum: str | None

    def _read(self, dtype: NumpyDType) -> Array:
        return self.source.view(self.start, self.nbytes).view(dtype).reshape(self.shape)

    def is_sound(self) -> bool:
        if self.checksum is None:
            return True
        return self.code in DTYPES and checksum(self.key, self.array()) == self.checksum


def recognises(start: bytes) -> bool:
    """Whether a file's first bytes are those of a safetensors file."""
    return start[4:9] == b"\0\0\0\0{"


def open_file(file: InputFile) -> Saved:
    """Read the header, and check that it accounts for every byte after it."""
    label, base = file.label, 8 + int.from_bytes(file.read(0, 8), "little")
    if base - 8 > MAX_HEADER_BYTES:
        raise CorruptFileError(
            f"{label} claims a header of {base - 8:,} bytes, and the limit is {MAX_HEADER_BYTES:,}."
        )
    if base > file.size:
        raise CorruptFileError(
            f"{label} is cut short: it ends inside its header, after {file.size:,} bytes. {AGAIN}"
        )
    try:
        header: dict[str, Any] = json.loads(file.read(8, base - 8).decode())
        metadata = header.pop("__metadata__", None) or {}
        "".join([*header, *metadata, *metadata.values()]).encode()  # all of them must be text
        size = base + _data_size(header)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise CorruptFileError(f"{label} is damaged ({error!r:.200}). {AGAIN}") from None
    if size != file.size:
        fault = "is cut short" if size > file.size else "is too long"
        raise CorruptFileError(
            f"{label} {fault}: it has {file.size:,} bytes, and should have {size:,}. {AGAIN}"
        )
    entry = from_metadata(metadata, label)
    metadata.pop("nove", None)
    if entry is not None and entry.checksums.keys() != header.keys():
        odd = min(entry.checksums.keys() ^ header.keys())
        raise CorruptFileError(f"{label} is damaged: its tensors and checksums differ at {odd!r}.")
    tensors: dict[str, Stored] = {}
    for key, expected in (dict.fromkeys(header) if entry is None else entry.checksums).items():
        info = header[key]
        (start, end), code, shape = info["data_offsets"], info["dtype"], tuple(info["shape"])
        tensors[key] = _Tensor(label, key, code, shape, end - start, file, base + start, expected)
    notes = Notes() if entry is None else entry.notes
    tensors.update({alias: tensors[key] for alias, key in notes.tied.items()})
    return Saved(label, tensors, notes, metadata, (entry,), checked=entry is not None)


def _data_size(header: dict[str, Any]) -> int:
    """Where the last tensor ends. Each must begin where another ends, and fit its shape."""
    position = 0
    for key, info in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        (start, end), code, shape = info["data_offsets"], info["dtype"], info["shape"]
        whole = all(type(number) is int and number >= 0 for number in [start, end] + shape)
        if not whole or type(code) is not str or len(shape) > _MOST_DIMENSIONS:
            raise ValueError(f"{key} has no valid dtype, shape or offsets")
        fits = code not in DTYPES or end - start == math.prod(shape) * DTYPES[code].itemsize
        if start != position or end < start or not fits:
            raise ValueError(f"the offsets of {key} do not fit")
        position = end
    return position
