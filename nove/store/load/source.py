"""`Source`: named tensors that a load reads one at a time, from memory or from open files."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from nove.autograd.tensor import Tensor, array_of, wrap
from nove.backend import dtypes
from nove.backend.dlpack import as_array, is_foreign
from nove.backend.dtypes import BY_NUMPY, Array
from nove.errors import DTypeError, StoreError
from nove.store.files import reader


class TensorInfo(NamedTuple):
    """What a `Source` knows of a tensor without reading it."""

    shape: tuple[int, ...]
    dtype: dtypes.dtype


class Source(Mapping[str, Tensor]):
    """Tensors by dotted name, which are read only when they are needed, one at a time.

    `open_source` gives one for a file, a folder, a store or a mapping, and `transfer` takes any.
    `source[name]` is a checked copy of one tensor. For a format of your own, define two methods:

        class Zeros(nove.store.Source):
            def info(self, name):
                return nove.store.TensorInfo((2, 2), nove.float32)

            def read(self, name):
                return nove.zeros(2, 2)

        nn.Linear(2, 2, bias=False).store.transfer(Zeros(["weight"]))
    """

    root: str | None = None
    """What all the names begin with, if a store saved them. A load drops it."""
    tied: Mapping[str, str] = {}
    """For each further name of a tied tensor, its first name."""
    omitted: Mapping[str, str] = {}
    """The checksums of frozen tensors that are listed, but were saved without their values."""

    _kind = "source"
    _live = True
    """Whether what `read` gives may change, or be the very tensors that are being filled."""
    _store_name: str | None = None

    def __init__(self, names: Iterable[str], label: str = "The source") -> None:
        self.label, self._names = label, dict.fromkeys(names)
        for name in self._names:
            if not isinstance(name, str):
                raise DTypeError(f"The keys to load from must be strings, not {name!r}.")

    @abstractmethod
    def info(self, name: str) -> TensorInfo:
        """The shape and dtype of a tensor, found without reading its values."""

    @abstractmethod
    def read(self, name: str) -> Any:
        """A tensor or an array with the values, unchecked, and not to be written to."""

    def verify(self, names: Iterable[str]) -> None:
        """Raise `CorruptFileError` if any of these tensors differs from its checksum."""

    def __getitem__(self, name: str) -> Tensor:
        if name not in self:
            raise KeyError(name)
        self.verify([name])
        return wrap(read_array(self, name).copy())

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __eq__(self, other: object) -> bool:
        return self is other  # a Mapping's would read everything

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"<Source of {len(self)} tensors: {self.label}>"


def read_array(source: Source, name: str) -> Array:
    """What `source.read` gives, as an array of a dtype that tensors have."""
    value = source.read(name)
    if isinstance(value, Tensor):
        return array_of(value)
    array = as_array(value) if hasattr(value, "__array__") or is_foreign(value) else None
    if array is None or array.dtype not in BY_NUMPY:
        what = type(value).__name__ if array is None else f"an array of {array.dtype}"
        raise DTypeError(f"{name!r} in {source.label} cannot be loaded: it is {what}.")
    return array


class MappingSource(Source):
    """Tensors or arrays that belong to the caller."""

    def __init__(self, label: str, values: Mapping[str, Any], store: str | None = None) -> None:
        super().__init__(values, label)
        self._values, self._store_name = values, store

    def info(self, name: str) -> TensorInfo:
        array = read_array(self, name)
        return TensorInfo(array.shape, BY_NUMPY[array.dtype])

    def read(self, name: str) -> Any:
        return self._values[name]


class FileSource(Source):
    """The tensors in open files."""

    _kind = "file"
    _live = False

    def __init__(self, saved: reader.Saved) -> None:
        super().__init__([*saved.tensors, *saved.notes.omitted], saved.label)
        self.root, self.tied, self.omitted = saved.notes.root, saved.notes.tied, saved.notes.omitted
        self.saved = saved

    def _stored(self, name: str) -> reader.Stored:
        if name in self.omitted:
            raise StoreError(f"{name!r} was frozen, and {self.label} was saved without its values.")
        return self.saved.tensors[name]

    def info(self, name: str) -> TensorInfo:
        stored = self._stored(name)
        return TensorInfo(stored.shape, BY_NUMPY[stored.dtype])

    def read(self, name: str) -> Array:
        return self._stored(name).array()

    def verify(self, names: Iterable[str]) -> None:
        reader.verify(map(self._stored, names))
