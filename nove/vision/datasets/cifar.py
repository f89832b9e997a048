"""CIFAR-10 and CIFAR-100, from their binary or their Python distributions."""

import gzip
import io
import tarfile
import zlib
from pathlib import Path

import numpy as np

from nove.backend.dtypes import Array
from nove.errors import CorruptFileError
from nove.store.files.nested import load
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
    The Python version, which torchvision downloads, will do too. It is read with no code run.
    """

    _url = "https://www.cs.toronto.edu/~kriz/"
    _archive = "cifar-10-binary.tar.gz"
    _md5 = "c32a1d4ab5d03f1284b67883e8d87530"
    _folder = "cifar-10-batches-bin"
    _python_archive, _python_folder = "cifar-10-python.tar.gz", "cifar-10-batches-py"
    _python_names_file, _names_key, _labels_key = "batches.meta", "label_names", "labels"
    _train_files = tuple(f"data_batch_{number}.bin" for number in range(1, 6))
    _test_files = ("test_batch.bin",)
    _names_file = "batches.meta.txt"
    _label_bytes = 1

    def _read(self, download: bool) -> tuple[Array, Array]:
        batches = self._train_files if self.train else self._test_files
        names = [self._names_file, *batches]
        pickled = [self._python_names_file, *(name.removesuffix(".bin") for name in batches)]
        if contents := self._contents(names, self._folder, self._archive):
            pixels, labels = self._from_records(contents)
        elif contents := self._contents(pickled, self._python_folder, self._python_archive):
            pixels, labels = self._from_pickles(contents)
        elif download:
            download_file(self._url + self._archive, self.root / self._archive, self._md5)
            return self._read(False)
        else:
            raise FileNotFoundError(
                f"{self.root} has neither {self._archive} nor all of {', '.join(names)}, nor the "
                f"Python version. Pass download=True, or put {self._url}{self._archive} there."
            )
        return pixels.reshape(-1, *_PLANES).transpose(0, 2, 3, 1), labels

    def _from_records(self, contents: dict[Path, bytes]) -> tuple[Array, Array]:
        (_, class_names), *files = contents.items()
        self.classes = class_names.decode("utf-8-sig").split()
        records = np.concatenate([self._records(path, content) for path, content in files])
        return records[:, self._label_bytes :], records[:, self._label_bytes - 1]

    def _from_pickles(self, contents: dict[Path, bytes]) -> tuple[Array, Array]:
        pixels, labels = [], []
        for number, (path, content) in enumerate(contents.items()):
            try:
                fields = load(io.BytesIO(content), encoding="latin1")
                if number == 0:
                    self.classes = list(map(str, fields[self._names_key]))
                    continue
                labels.append(np.array(fields[self._labels_key], np.uint8).reshape(-1))
                pixels.append(fields["data"].reshape(len(labels[-1]), _PIXEL_BYTES))
                if pixels[-1].dtype != np.uint8 or labels[-1].max() >= len(self.classes):
                    raise ValueError("its pixels are not bytes, or a label has no class")
            except (
                CorruptFileError,
                LookupError,
                TypeError,
                ValueError,
                AttributeError,
                OverflowError,
            ) as error:
                raise CorruptFileError(f"{path} is damaged, or is not CIFAR's: {error!r}") from None
        return np.concatenate(pixels), np.concatenate(labels)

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

    def _contents(self, names: list[str], folder: str, archive: str) -> dict[Path, bytes]:
        """One version's files, unpacked or in its archive. Empty if it is not there."""
        for place in (self.root / folder, self.root):
            if all((place / name).is_file() for name in names):
                return {place / name: (place / name).read_bytes() for name in names}
        return (
            _unpacked(self.root / archive, folder, names) if (self.root / archive).is_file() else {}
        )


class CIFAR100(CIFAR10):
    """CIFAR-100 with its 100 fine labels, from `cifar-100-binary.tar.gz`. See `CIFAR10`."""

    _archive = "cifar-100-binary.tar.gz"
    _md5 = "03b5dce01913d631647c71ecec9e9cb8"
    _folder = "cifar-100-binary"
    _python_archive, _python_folder = "cifar-100-python.tar.gz", "cifar-100-python"
    _python_names_file, _names_key, _labels_key = "meta", "fine_label_names", "fine_labels"
    _train_files = ("train.bin",)
    _test_files = ("test.bin",)
    _names_file = "fine_label_names.txt"
    _label_bytes = 2  # the coarse label, then the fine one
