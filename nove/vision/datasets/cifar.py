"""CIFAR-10 and CIFAR-100, from their binary distributions."""

import gzip
import tarfile
import zlib
from pathlib import Path

import numpy as np

from nove.backend.dtypes import Array
from nove.errors import CorruptFileError
from nove.vision.datasets.download import download_file
from nove.vision.datasets.labelled import LabelledImages

_PLANES = (3, 32, 32)
_PIXEL_BYTES = 3 * 32 * 32
_MAX_BYTES = 1 << 30


def _unpacked(archive: Path, folder: str, names: list[str]) -> dict[Path, bytes]:
    """The named files of an archive, read into memory. Nothing is extracted to disk."""
    found: dict[str, bytes] = {}
    try:
        with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            for member in tar:
                if member.offset_data + member.size > _MAX_BYTES:
                    raise tarfile.TarError(f"it holds over the limit of {_MAX_BYTES} bytes")
                name = member.name.removeprefix(f"{folder}/")
                if name in names and member.isfile() and (file := tar.extractfile(member)):
                    found[name] = file.read()
            stream.read(1 << 20)  # gzip checks its CRC only on reaching the end
        if missing := [name for name in names if name not in found]:
            raise tarfile.TarError(f"it has no {folder}/{missing[0]}")
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise CorruptFileError(
            f"{archive} is damaged: {error}. Delete it and get it again."
        ) from None
    return {archive / name: found[name] for name in names}


class CIFAR10(LabelledImages):
    """Krizhevsky's small colour photos. `data` is a uint8 array of shape (N, 32, 32, 3).

    `root` holds `cifar-10-binary.tar.gz`, the folder that it unpacks to, or that folder's files.
    """

    _url = "https://www.cs.toronto.edu/~kriz/"
    _archive = "cifar-10-binary.tar.gz"
    _md5 = "c32a1d4ab5d03f1284b67883e8d87530"
    _folder = "cifar-10-batches-bin"
    _pickled: tuple[str, ...] = ("cifar-10-batches-py", "cifar-10-python.tar.gz", "batches.meta")
    _train_files = tuple(f"data_batch_{number}.bin" for number in range(1, 6))
    _test_files = ("test_batch.bin",)
    _names_file = "batches.meta.txt"
    _label_bytes = 1

    def _read(self, download: bool) -> tuple[Array, Array]:
        names = [self._names_file, *(self._train_files if self.train else self._test_files)]
        (_, class_names), *files = self._contents(names, download).items()
        self.classes = class_names.decode("utf-8-sig").split()
        records = np.concatenate([self._records(path, content) for path, content in files])
        planes = records[:, self._label_bytes :].reshape(-1, *_PLANES)
        return planes.transpose(0, 2, 3, 1), records[:, self._label_bytes - 1]

    def _records(self, path: Path, content: bytes) -> Array:
        size = self._label_bytes + _PIXEL_BYTES
        if not content or len(content) % size:
            raise CorruptFileError(
                f"{path} is damaged: its {len(content)} bytes are not whole records of {size}."
            )
        records = np.frombuffer(content, np.uint8).reshape(-1, size)
        if (highest := records[:, self._label_bytes - 1].max()) >= len(self.classes):
            raise CorruptFileError(
                f"{path} has label {highest}, but {self._names_file} names "
                f"{len(self.classes)} classes."
            )
        return records

    def _contents(self, names: list[str], download: bool) -> dict[Path, bytes]:
        for folder in (self.root / self._folder, self.root):
            if all((folder / name).is_file() for name in names):
                return {folder / name: (folder / name).read_bytes() for name in names}
        archive = self.root / self._archive
        if not archive.is_file():
            if not download:
                raise FileNotFoundError(self._absence(names))
            download_file(self._url + self._archive, archive, self._md5)
        return _unpacked(archive, self._folder, names)

    def _absence(self, names: list[str]) -> str:
        if any((self.root / name).exists() for name in self._pickled):
            problem = "holds the Python version, which is pickled, and nove never unpickles a file"
        else:
            problem = f"has neither {self._archive} nor all of {', '.join(names)}"
        return (
            f"{self.root} {problem}. Pass download=True, or put the binary version, "
            f"{self._url}{self._archive}, in that folder."
        )


class CIFAR100(CIFAR10):
    """CIFAR-100 with its 100 fine labels, from `cifar-100-binary.tar.gz`. See `CIFAR10`."""

    _archive = "cifar-100-binary.tar.gz"
    _md5 = "03b5dce01913d631647c71ecec9e9cb8"
    _folder = "cifar-100-binary"
    _pickled = ("cifar-100-python", "cifar-100-python.tar.gz", "meta")
    _train_files = ("train.bin",)
    _test_files = ("test.bin",)
    _names_file = "fine_label_names.txt"
    _label_bytes = 2  # the coarse label, then the fine one
