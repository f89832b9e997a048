"""An open file of any format: what its header says, and how to read each of its tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from nove.backend.devices import device
from nove.backend.dtypes import BY_NUMPY, Array, NumpyDType
from nove.errors import CorruptFileError, StoreError
from nove.store.files.format import CODES, Entry, Notes

Locator: TypeAlias = Callable[[str], device]
"""Gives the device for the tensors that were saved from a location, such as "cuda:0"."""


def stored_code(dtype: NumpyDType) -> str:
    """The `Stored.code` of a dtype that tensors have."""
    return CODES.get(dtype) or dtype.name


_BY_CODE = {stored_code(dtype): dtype for dtype in BY_NUMPY}


@dataclass(eq=False, slots=True)
class Stored:
    """One tensor in a file. Its bytes are not touched until something reads `array()`."""

    file: str
    key: str
    code: str
    """Its dtype as safetensors spells it, such as "F32", or else another name for it."""
    shape: tuple[int, ...]
    nbytes: int
    """What it takes in the file."""

    @property
    def dtype(self) -> NumpyDType:
        """That of `array()`."""
        if self.code not in _BY_CODE:
            raise StoreError(f"{self.file}: nove has no dtype for {self.key!r}, a {self.code}.")
        return _BY_CODE[self.code]

    def array(self) -> Array:
        """The values, not to be written to: perhaps an unaligned view of the file."""
        try:
            return self._read(self.dtype)
        except (ValueError, TypeError, OverflowError) as error:
            raise CorruptFileError(f"{self.file} has an impossible {self.key!r}: {error}") from None

    def _read(self, dtype: NumpyDType) -> Array:
        raise NotImplementedError

    def is_sound(self) -> bool:
        """Whether the bytes agree with their checksum, if they have one."""
        return True


@dataclass(eq=False, slots=True)
class Derived(Stored):
    """A part or a rearrangement of another tensor: `function` of its values, reshaped."""

    stored: Stored
    function: Callable[[Array], Array]

    @property
    def dtype(self) -> NumpyDType:
        return self.stored.dtype

    def _read(self, dtype: NumpyDType) -> Array:
        return self.function(self.stored.array()).reshape(self.shape)

    def is_sound(self) -> bool:
        return self.stored.is_sound()


class Saved(NamedTuple):
    """An open file or set of files."""

    label: str
    tensors: dict[str, Stored]
    """By key, in the order of saving. Tied names share a value, whose `key` is the first."""
    notes: Notes = Notes()
    metadata: Mapping[str, str] = {}
    """The safetensors metadata, but for nove's entry."""
    entries: tuple[Entry | None, ...] = (None,)
    """One for each file; None for another writer's."""
    checked: bool = False
    """Whether every tensor has a checksum."""
    format: str = "safetensors"
    values: Mapping[str, Any] = {}
    """What another format holds beside its tensors, by dotted name."""
    build: Callable[[Locator, str | None], Any] | None = None
    """Makes what `nove.load` gives, if that is more than `tensors`. It takes an encoding too."""
