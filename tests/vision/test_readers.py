import gzip
import hashlib
import http.server
import pickle
import pickletools
import struct
import sys
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest

import nove
from nove.data import CIFAR10, CIFAR100, MNIST, FashionMNIST, transforms

DIGITS = np.random.default_rng(0).integers(0, 256, (3, 28, 28), np.uint8)
PHOTOS = np.random.default_rng(1).integers(0, 256, (2, 32, 32, 3), np.uint8)
IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def idx(values):
    array = np.asarray(values, np.uint8)
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def records(*labels):
    pairs = zip(labels, PHOTOS, strict=True)
    return b"".join(bytes(label) + photo.transpose(2, 0, 1).tobytes() for label, photo in pairs)


def cifar10_files():
    files = {f"data_batch_{n}.bin": records([n % 3], [0]) for n in range(1, 6)}
    return files | {"test_batch.bin": records([2], [1]), "batches.meta.txt": b"a\nb\r\nc\n\n"}


def cifar10_archive(tmp_path):
    write(tmp_path / "source", cifar10_files())
    with tarfile.open(tmp_path / "packed", "w:gz") as archive:
        archive.add(tmp_path / "source", "cifar-10-batches-bin")
    return (tmp_path / "packed").read_bytes()


@pytest.mark.parametrize("folder", ["", "MNIST/raw"])
@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_idx_layouts_need_no_pillow(tmp_path, folder, suffix, pack, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    files = {IMAGES + suffix: pack(idx(DIGITS)), LABELS + suffix: pack(idx([7, 0, 9]))}
    write(tmp_path / folder, files)
    dataset = MNIST(tmp_path, target_transform=str)
    assert np.array_equal(dataset.data.numpy(), DIGITS)
    assert (dataset.targets.tolist(), dataset.targets.dtype) == ([7, 0, 9], nove.int64)
    assert (dataset[2][0].tolist(), dataset[2][1], len(dataset)) == (DIGITS[2].tolist(), "9", 3)
    with pytest.raises(ModuleNotFoundError, match="vision"):
        MNIST(tmp_path, transform=str)[0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (IMAGES, b""),
        (IMAGES, b"<html>Not found, and sorry</html>"),
        (IMAGES, idx(DIGITS)[:-1]),
        (IMAGES, idx(DIGITS) + b"x"),
        (IMAGES, idx(DIGITS[:2])),
        (IMAGES, b"\0\0\x08\x03" + b"\xff" * 12),
        (IMAGES + ".gz", gzip.compress(idx(DIGITS))[:-3]),
        (IMAGES + ".gz", idx(DIGITS)),
    ],
    ids=range(8),
)
def test_a_damaged_idx_file_is_named(tmp_path, name, content):
    write(tmp_path, {name: content, LABELS: idx([7, 0, 9])})
    with pytest.raises(nove.CorruptFileError, match=name):
        MNIST(tmp_path)


def test_debians_fashion_mnist():
    root = Path("/usr/share/datasets/fashion-mnist")
    if not root.is_dir():
        pytest.skip("dataset-fashion-mnist is not installed")
    dataset = FashionMNIST(root, train=False, transform=transforms.ToTensor())
    image, label = dataset[0]
    assert (image.shape, dataset.classes[label]) == ((1, 28, 28), "Ankle boot")
    assert np.bincount(dataset.targets.numpy()).tolist() == [1000] * 10


@pytest.mark.parametrize("folder", ["", "cifar-10-batches-bin", None])
def test_cifar10_layouts(tmp_path, folder):
    if folder is None:
        write(tmp_path, {"cifar-10-binary.tar.gz": cifar10_archive(tmp_path)})
    else:
        write(tmp_path / folder, cifar10_files())
    assert CIFAR10(tmp_path).targets.tolist() == [1, 0, 2, 0, 0, 0, 1, 0, 2, 0]
    test = CIFAR10(tmp_path, train=False, transform=np.asarray)
    assert np.array_equal(test.data.numpy(), PHOTOS)
    assert np.array_equal(test[1][0], PHOTOS[1])
    assert test.class_to_idx == {"a": 0, "b": 1, "c": 2}


def test_cifar100_has_the_fine_labels(tmp_path):
    files = {"train.bin": records([0, 2], [1, 0]), "fine_label_names.txt": b"a\nb\nc\n"}
    write(tmp_path / "cifar-100-binary", files)
    assert CIFAR100(tmp_path).targets.tolist() == [2, 0]
    assert np.array_equal(CIFAR100(tmp_path).data.numpy(), PHOTOS)


@pytest.mark.parametrize("content", [b"", records([0], [1])[:-1], records([0], [3])], ids=range(3))
def test_a_damaged_cifar_file_is_named(tmp_path, content):
    write(tmp_path, cifar10_files() | {"test_batch.bin": content})
    with pytest.raises(nove.CorruptFileError, match=r"test_batch\.bin"):
        CIFAR10(tmp_path, train=False)


@pytest.mark.parametrize("place", [0, 3000, -6])
def test_a_damaged_archive_is_named(tmp_path, place):
    archive = bytearray(cifar10_archive(tmp_path))
    archive[place] ^= 1
    write(tmp_path, {"cifar-10-binary.tar.gz": archive})
    with pytest.raises(nove.CorruptFileError, match=r"cifar-10-binary\.tar\.gz"):
        CIFAR10(tmp_path)


def python2_pickle(fields):
    """As Python 2 wrote CIFAR's files: text and data alike are its strings of bytes."""
    data, pieces = pickle.dumps(fields, 3).replace(b"numpy._core", b"numpy.core"), []
    opcodes = {"BINUNICODE": b"T", "BINBYTES": b"T", "SHORT_BINBYTES": b"U"}
    steps = list(pickletools.genops(data))
    for (opcode, _, start), (*_, end) in zip(steps, [*steps[1:], (None,)], strict=True):
        pieces += opcodes.get(opcode.name, data[start : start + 1]), data[start + 1 : end]
    return b"\x80\x02" + b"".join(pieces)[2:]


@pytest.mark.parametrize("packed", [False, True])
def test_cifars_python_version(tmp_path, packed):
    data = PHOTOS.transpose(0, 3, 1, 2).reshape(2, -1)
    ten = {"batches.meta": {"label_names": list("abc")}, "test_batch": {"labels": [2, 1]}}
    hundred = {"meta": {"fine_label_names": list("abc")}, "test": {"fine_labels": [2, 1]}}
    for reader, fields in (CIFAR10, ten), (CIFAR100, hundred):
        folder = tmp_path / ("source" if packed else "") / reader._python_folder
        write(folder, {name: python2_pickle({**f, "data": data}) for name, f in fields.items()})
        if packed:
            with tarfile.open(tmp_path / reader._python_archive, "w:gz") as archive:
                archive.add(folder, folder.name)
        found = reader(tmp_path, train=False)
        assert np.array_equal(found.data.numpy(), PHOTOS)
        assert (found.targets.tolist(), found.classes) == ([2, 1], list("abc"))
    assert nove.load(folder / "test", encoding="bytes")[b"fine_labels"] == [2, 1]


def test_a_damaged_batch_of_the_python_version_is_named(tmp_path):
    batch = {"label_names": ["a"], "labels": [0], "data": np.zeros((1, 5), np.uint8)}
    write(tmp_path, dict.fromkeys(["batches.meta", "test_batch"], python2_pickle(batch)))
    with pytest.raises(nove.CorruptFileError, match="test_batch"):
        CIFAR10(tmp_path, train=False)


def test_missing_data_says_what_to_get(tmp_path):
    with pytest.raises(FileNotFoundError, match=f"{IMAGES}.*download=True"):
        FashionMNIST(tmp_path)
    (tmp_path / "cifar-10-batches-py").mkdir()
    with pytest.raises(FileNotFoundError, match=r"Python version.*cifar-10-binary\.tar\.gz"):
        CIFAR10(tmp_path)


@pytest.fixture
def served(monkeypatch):
    """Points the readers at a server on loopback, and gives its {name: content} to fill in."""
    files = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            content = files.get(self.path[1:])
            self.send_response(404 if content is None else 200)
            self.send_header("Content-Length", str(len(content or b"")))
            self.end_headers()
            self.wfile.write(content or b"")

        def log_message(self, *args):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for reader in (MNIST, FashionMNIST, CIFAR10, CIFAR100):
            monkeypatch.setattr(reader, "_url", f"http://127.0.0.1:{server.server_port}/")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield files
        server.shutdown()


def md5(content):
    return hashlib.md5(content).hexdigest()


def test_idx_files_are_downloaded_once_with_progress(tmp_path, served, monkeypatch, capsys):
    for name in FashionMNIST._md5:
        served[f"{name}.gz"] = gzip.compress(idx(DIGITS if "images" in name else [7, 0, 9]))
        monkeypatch.setitem(FashionMNIST._md5, name, md5(served[f"{name}.gz"]))
    assert FashionMNIST(tmp_path, download=True).targets.tolist() == [7, 0, 9]
    assert {path.name for path in (tmp_path / "FashionMNIST/raw").iterdir()} == set(served)
    assert f"{IMAGES}.gz: 100%" in capsys.readouterr().err
    served.clear()
    assert len(FashionMNIST(tmp_path, download=True)) == len(FashionMNIST(tmp_path, False)) == 3


def test_a_failed_download_leaves_nothing_and_can_be_tried_again(tmp_path, served, monkeypatch):
    archive, root = cifar10_archive(tmp_path), tmp_path / "data"
    monkeypatch.setattr(CIFAR10, "_md5", md5(archive))
    with pytest.raises(OSError, match=r"cifar-10-binary\.tar\.gz.*404"):
        CIFAR10(root, download=True)
    served["cifar-10-binary.tar.gz"] = archive[:-1]
    with pytest.raises(nove.CorruptFileError, match="MD5"):
        CIFAR10(root, download=True)
    assert list(root.iterdir()) == []
    served["cifar-10-binary.tar.gz"] = archive
    assert len(CIFAR10(root, download=True)) == 10


def test_visions_readers_give_what_torchvisions_do(tmp_path):
    write(tmp_path / "KMNIST/raw", {IMAGES: idx(DIGITS), LABELS: idx([7, 0, 9])})
    digits = nove.vision.datasets.KMNIST(tmp_path, target_transform=str)
    assert digits.data.dtype == nove.uint8 and digits.train_labels.tolist() == [7, 0, 9]
    assert (digits[2][0].tobytes(), digits[2][1]) == (DIGITS[2].tobytes(), "9")
    record = bytes([1]) + PHOTOS[0].transpose(2, 0, 1).tobytes()
    write(tmp_path, {"batches.meta.txt": b"cat dog", "test_batch.bin": record})
    photos = nove.vision.datasets.CIFAR10(tmp_path, train=False)
    assert type(photos.data) is np.ndarray and photos.targets == [1]
    assert (photos[0][0].mode, photos[0][0].tobytes()) == ("RGB", PHOTOS[0].tobytes())


def test_fake_data_depends_on_the_index_alone():
    fake, later = (nove.vision.datasets.FakeData(5, (1, 2, 3), random_offset=n) for n in (0, 1))
    assert list(fake)[1:] == list(later)[:4] and fake[0] != fake[1]
    assert (fake[-1][0].mode, fake[-1][0].size) == ("L", (3, 2))


def test_a_dataset_folder_holds_any_files(tmp_path):
    write(tmp_path / "b", {"1.TXT": b"", "2.png": b""})
    write(tmp_path / "a", {"3.txt": b""})
    texts = nove.vision.datasets.DatasetFolder(tmp_path, lambda path: path[-5:], (".txt",))
    assert list(texts) == [("3.txt", 0), ("1.TXT", 1)]
    with pytest.raises(ValueError, match="extensions"):
        nove.vision.datasets.DatasetFolder(tmp_path, open)
