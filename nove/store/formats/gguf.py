"""llama.cpp's GGUF files. The `gguf` library knows the types of tensors, and dequantises them.

The header is read here, because the library's reader takes only a local path, has no limits, and
needs seconds for a vocabulary.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from nove.backend.dtypes import FLOAT32, Array, NumpyDType
from nove.backend.extras import require
from nove.errors import CorruptFileError, StoreError
from nove.store.files.format import DTYPES, MAX_HEADER_BYTES, MAX_NESTING
from nove.store.files.input_file import AGAIN, InputFile
from nove.store.files.saved import Saved, Stored

FORMAT = "GGUF"

_NUMBERS = {
    0: "u1", 1: "i1", 2: "<u2", 3: "<i2", 4: "<u4", 5: "<i4", 6: "<f4", 7: "?", 10: "<u8",
    11: "<i8", 12: "<f8",
}  # fmt: skip
_STRING, _ARRAY = 8, 9
_MOST_DIMENSIONS = 8
_PIECE = 1 << 17  # elements that are dequantised at a time, so that the temporaries stay small
_FIRST_PART = re.compile(r"(.*)-00001-of-(\d{5})\.gguf")


@dataclass(eq=False, slots=True)
class _Plain(Stored):
    source: InputFile
    start: int

    def _read(self, dtype: NumpyDType) -> Array:
        return self.source.view(self.start, self.nbytes).view(dtype).reshape(self.shape)


@dataclass(eq=False, slots=True)
class _Quantised(_Plain):
    @property
    def dtype(self) -> NumpyDType:
        return FLOAT32

    def _read(self, dtype: NumpyDType) -> Array:
        library = require("gguf", "gguf")
        kind = library.GGMLQuantizationType[self.code]
        block_size, block_bytes = library.GGML_QUANT_SIZES[kind]
        blocks = self.source.view(self.start, self.nbytes).reshape(-1, block_bytes)
        values, step = np.empty((len(blocks), block_size), dtype), _PIECE // block_size
        try:
            with np.errstate(all="ignore"):
                for at in range(0, len(blocks), step):
                    piece = library.dequantize(blocks[at : at + step].reshape(-1), kind)
                    values[at : at + step] = piece.reshape(-1, block_size)
        except NotImplementedError:
            raise _unknown(self.file, self.key, self.code) from None
        return values.reshape(self.shape)


def _unknown(label: str, key: str, kind: object) -> StoreError:
    return StoreError(
        f"{label} holds {key!r:.200} as type {kind}, which the installed gguf library cannot "
        "dequantise. Upgrade it, or get the model in another quantisation."
    )


class _Header:
    """Reads the header from front to back. What is malformed raises `ValueError`."""

    def __init__(self, file: InputFile) -> None:
        self._file, self._stream, self.position = file, file.stream(), 0
        self._end = min(file.size, MAX_HEADER_BYTES)

    def take(self, count: int) -> bytes:
        self.position += count
        if self.position > self._end:
            if self.position > MAX_HEADER_BYTES:
                raise ValueError(f"its header is over the limit of {MAX_HEADER_BYTES:,} bytes")
            self._file.require(self.position)
        return self._stream.read(count)

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def text(self) -> str:
        return self.take(self.number(8)).decode(errors="replace")

    def numbers(self, kind: int, count: int) -> Array:
        if kind not in _NUMBERS:
            raise ValueError(f"it has a value of the unknown type {kind}")
        dtype = np.dtype(_NUMBERS[kind])
        return np.frombuffer(self.take(count * dtype.itemsize), dtype)

    def value(self, kind: int, depth: int = 0) -> Any:
        if kind == _STRING:
            return self.text()
        if kind != _ARRAY:
            number = self.numbers(kind, 1)[0]
            # The shortest decimal that gives this float32: 1e-05, and not 9.999999747378752e-06.
            return float(str(number)) if number.dtype.kind == "f" else number.item()
        if depth >= MAX_NESTING:
            raise ValueError(f"it has over {MAX_NESTING} levels of nesting")
        kind, count = self.number(4), self.number(8)
        if kind in (_STRING, _ARRAY):
            return [self.value(kind, depth + 1) for _ in range(count)]
        return self.numbers(kind, count)

    def tensor(self) -> tuple[str, tuple[int, ...], int, int]:
        """A tensor's name, shape, type and offset."""
        name, rank = self.text(), self.number(4)
        if rank > _MOST_DIMENSIONS:
            raise ValueError(f"{name!r:.200} has {rank} dimensions")
        shape = tuple(self.number(8) for _ in range(rank))[::-1]
        return name, shape, self.number(4), self.number(8)


def recognises(start: bytes) -> bool:
    """Whether a file's first bytes are those of a GGUF."""
    return start.startswith(b"GGUF")


def open_file(file: InputFile) -> Saved:
    """Read the header. Tensors keep llama.cpp's names and layout, and its keys are the `values`."""
    header = _Header(file)
    if (version := header.take(8)[4:]) not in (b"\2\0\0\0", b"\3\0\0\0"):
        number = int.from_bytes(version, "little")
        what = f"of version {number}" if number & 0xFFFF else "for big-endian machines"
        raise CorruptFileError(
            f"{file.label} is a GGUF {what}, or is damaged. nove reads the little-endian "
            "versions 2 and 3."
        )
    try:
        tensor_count, value_count = header.number(8), header.number(8)
        values = {header.text(): header.value(header.number(4)) for _ in range(value_count)}
        entries = [header.tensor() for _ in range(tensor_count)]
        alignment = values.get("general.alignment", 32)
        if type(alignment) is not int or alignment < 1:
            raise ValueError(f"its alignment is {alignment!r:.50}")
        base = header.position + -header.position % alignment
        tensors = {name: _tensor(file, name, shape, kind, base + offset)
                   for name, shape, kind, offset in entries}  # fmt: skip
        if (len(tensors), len(values)) != (tensor_count, value_count):
            raise ValueError("it has a name twice")
        if sum(tensor.nbytes for tensor in tensors.values()) > file.size:
            raise ValueError("its tensors overlap")
    except ValueError as error:
        raise CorruptFileError(f"{file.label} is a damaged GGUF: {error}. {AGAIN}") from None
    return Saved(file.label, tensors, format=FORMAT, values=values)


def _tensor(file: InputFile, name: str, shape: tuple[int, ...], number: int, start: int) -> Stored:
    library = require("gguf", "gguf")
    if number not in library.GGML_QUANT_SIZES:
        raise _unknown(file.label, name, number)
    block_size, block_bytes = library.GGML_QUANT_SIZES[number]
    if math.prod(shape[-1:]) % block_size:
        raise ValueError(f"the rows of {name!r:.200} are not whole blocks")
    nbytes = math.prod(shape) // block_size * block_bytes
    file.require(start + nbytes)
    code = library.GGMLQuantizationType(number).name
    kind = _Plain if code in DTYPES else _Quantised
    return kind(file.label, name, code, shape, nbytes, file, start)


def is_first_part(name: str) -> bool:
    """Whether a file is named as the first of those that llama-gguf-split makes."""
    return _FIRST_PART.fullmatch(name) is not None


def later_parts(saved: Saved, name: str) -> list[str]:
    """The names of the other files, if the one called `name` is the first of a split GGUF."""
    match saved.values if saved.format == FORMAT else None:
        case {"split.count": int(count), "split.no": int(0)} if count > 1:
            pass
        case _:
            return []
    if (found := _FIRST_PART.fullmatch(name)) is None or int(found[2]) != count:
        raise StoreError(
            f"{saved.label} is the first of {count} parts, and the others are found by its name, "
            f"which must end in -00001-of-{count:05}.gguf."
        )
    return [f"{found[1]}-{number:05}-of-{count:05}.gguf" for number in range(2, count + 1)]
