"""MNIST, Fashion-MNIST and KMNIST, from IDX files."""

import gzip
import math
import struct
import zlib
from pathlib import Path
from typing import ClassVar, NoReturn

import numpy as np

from nove.backend.dtypes import Array
from nove.errors import CorruptFileError
from nove.ops.creation import as_tensor
from nove.vision.datasets.download import download_file
from nove.vision.datasets.labelled import LabelledImages, first_file

_UNSIGNED_BYTES = b"\0\0\x08"
_MAX_BYTES = 1 << 30


def _read_idx(path: Path, ndim: int) -> Array:
    """The array of bytes in an IDX file, which is gzipped if its name says so."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            magic, *shape = struct.unpack(f">4s{ndim}I", file.read(4 + 4 * ndim))
            if magic != _UNSIGNED_BYTES + bytes([ndim]):
                raise ValueError(f"it starts with {magic!r}")
            size = math.prod(shape)
            if size > _MAX_BYTES:
                raise ValueError(f"it claims {size} bytes, and the limit is {_MAX_BYTES}")
            values = file.read(size + 1)
        if len(values) != size:
            raise ValueError(f"its length does not fit shape {tuple(shape)}")
    except (ValueError, EOFError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise CorruptFileError(
            f"{path} is damaged, or is not a {ndim}-d IDX file: {error}. "
            "Delete it and get it again."
        ) from None
    return np.frombuffer(values, np.uint8).reshape(shape)


class MNIST(LabelledImages):
    """LeCun, Cortes and Burges's handwritten digits. `data` is a uint8 tensor, (N, 28, 28).

    The IDX files, gzipped or not, are in `root` or in `root/MNIST/raw`, where `download` puts them.
    """

    _folder = "MNIST"
    _url = "https://ossci-datasets.s3.amazonaws.com/mnist/"
    _md5: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte": "d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte": "9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte": "ec29112dd5afa0611ce80d1b7f02629c",
    }
    _classes: tuple[str, ...] = (
        "0 - zero", "1 - one", "2 - two", "3 - three", "4 - four",
        "5 - five", "6 - six", "7 - seven", "8 - eight", "9 - nine",
    )  # fmt: skip
    _hold_images = _hold_labels = staticmethod(as_tensor)
    train_data = test_data = property(lambda self: self.data)
    train_labels = test_labels = property(lambda self: self.targets)

    def _read(self, download: bool) -> tuple[Array, Array]:
        split = "train" if self.train else "t10k"
        names = f"{split}-images-idx3-ubyte", f"{split}-labels-idx1-ubyte"
        if download and not all(map(self._find, names)):
            # Both splits, because scripts pass download=True for the first one only.
            for name, md5 in self._md5.items():
                if not self._find(name):
                    download_file(f"{self._url}{name}.gz", self._raw / f"{name}.gz", md5)
        image_file, label_file = (self._find(name) or self._refuse(name) for name in names)
        images, labels = _read_idx(image_file, 3), _read_idx(label_file, 1)
        if len(images) != len(labels):
            raise CorruptFileError(
                f"{image_file} has {len(images)} images, but {label_file} has {len(labels)} labels."
            )
        self.classes = list(self._classes)
        return images, labels

    @property
    def _raw(self) -> Path:
        return self.root / self._folder / "raw"

    def _find(self, name: str) -> Path | None:
        spellings = name, f"{name}.gz", name.replace("-idx", ".idx")  # as some unzippers name it
        return first_file(folder / file for folder in (self._raw, self.root) for file in spellings)

    def _refuse(self, name: str) -> NoReturn:
        raise FileNotFoundError(
            f"Neither {name} nor {name}.gz is in {self.root} or {self._raw}. "
            "Pass download=True to fetch it."
        )


class FashionMNIST(MNIST):
    """Zalando Research's clothes, in `root` or `root/FashionMNIST/raw`. It is read as MNIST is."""

    _folder = "FashionMNIST"
    _url = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
    _md5: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte": "25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3-ubyte": "bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte": "bb300cfdad3c16e7a12a480ee83cd310",
    }
    _classes = (
        "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
        "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
    )  # fmt: skip


class KMNIST(MNIST):
    """Clanuwat and others' cursive Japanese characters, in `root` or `root/KMNIST/raw`."""

    _folder = "KMNIST"
    _url = "http://codh.rois.ac.jp/kmnist/dataset/kmnist/"
    _md5: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte": "bdb82020997e1d708af4cf47b453dcf7",
        "train-labels-idx1-ubyte": "e144d726b3acfaa3e44228e80efcd344",
        "t10k-images-idx3-ubyte": "5c965bf0a639b31b8f53240b1b52f4d7",
        "t10k-labels-idx1-ubyte": "7320c461ea6c1c855c0b718fb2a4b134",
    }
    _classes = "o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"
