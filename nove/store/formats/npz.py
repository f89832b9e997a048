"""NumPy's .npz files. An array of objects is a pickle, and is never opened."""

from __future__ import annotations

import io
import math
import tokenize
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nove.autograd.tensor import wrap
from nove.backend import devices
from nove.backend.dtypes import BY_NUMPY, Array, NumpyDType
from nove.errors import CorruptFileError
from nove.store.files.input_file import AGAIN, InputFile
from nove.store.files.saved import Locator, Saved, Stored, stored_code
from nove.store.formats.archive import Member
from nove.store.formats.objects import numpy_array
from nove.store.formats.placeholder import Placeholder

_MOST_HEADER_BYTES = 10_012  # NumPy's own limit, and what comes before a header
_USUAL_HEADER_BYTES = 256


@dataclass(eq=False, slots=True)
class _Array(Stored):
    member: Member
    start: int
    stored_as: NumpyDType
    fortran: bool

    def _read(self, dtype: NumpyDType) -> Array:
        flat = self.member.read()[self.start :].view(self.stored_as).astype(dtype, copy=False)
        return flat.reshape(self.shape, order="F" if self.fortran else "C")

    def is_sound(self) -> bool:
        return self.member.is_sound()


def recognises(members: Mapping[str, Member]) -> bool:
    """Whether an archive holds only arrays."""
    return all(name.endswith(".npy") for name in members)


def open_zip(file: InputFile, members: Mapping[str, Member]) -> Saved:
    """Read each array's header. Those of a dtype that no tensor has are the file's `values`."""
    found: dict[str, Any] = {}
    for name, member in members.items():
        try:
            found[name.removesuffix(".npy")] = _entry(file.label, name.removesuffix(".npy"), member)
        except (ValueError, TypeError, LookupError, OverflowError, SyntaxError, RecursionError,
                MemoryError, tokenize.TokenError, Warning) as error:  # fmt: skip
            fault = f"{name!r:.200} is no array ({error!s:.200})"
            raise CorruptFileError(f"{file.label} is damaged: {fault}. {AGAIN}") from None
    tensors: dict[str, Stored] = {k: v for k, v in found.items() if isinstance(v, Stored)}
    values = {key: value for key, value in found.items() if key not in tensors}
    checked, build = all(member.checked for member in members.values()), partial(_build, found)
    return Saved(file.label, tensors, checked=checked, format="NumPy", values=values, build=build)


def _entry(label: str, key: str, member: Member) -> object:
    start = member.read(_USUAL_HEADER_BYTES).tobytes()
    stream = io.BytesIO(start if b"\n" in start[12:] else member.read(_MOST_HEADER_BYTES).tobytes())
    formats: Any = np.lib.format
    first = formats.read_magic(stream) == (1, 0)
    read = formats.read_array_header_1_0 if first else formats.read_array_header_2_0
    shape, fortran, dtype = read(stream)
    if dtype.kind not in "biufcSUMm":
        return Placeholder("numpy.ndarray")
    nbytes = math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or stream.tell() + nbytes != member.size:
        raise ValueError("its shape does not fit its size")
    if (native := dtype.newbyteorder("=")) not in BY_NUMPY:
        return numpy_array(member.checked_bytes()[stream.tell() :], dtype, shape, fortran)
    return _Array(
        label, key, stored_code(native), shape, nbytes, member, stream.tell(), dtype, fortran
    )


def _build(found: dict[str, Any], locate: Locator, encoding: str | None) -> dict[str, Any]:
    device = locate("cpu")
    return {
        key: wrap(devices.move(value.array().copy(), device))
        if isinstance(value, Stored)
        else value
        for key, value in found.items()
    }
