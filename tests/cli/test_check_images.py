import numpy as np
import pytest
from PIL import Image

from nove.data import ImageFolder

FAULTS = {
    "cut.jpg": "truncated",
    "cut.png": "truncated",
    "empty.jpg": "empty",
    "huge.png": "too large",
    "link.jpg": "a broken link",
    "page.jpg": "not an image",
}


@pytest.fixture
def photos(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype="u1"))
    for name in "a/good.png", "b/good.jpg", "b/cut.jpg", "b/cut.png":
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        noise.save(path)
        if "cut" in name:
            path.write_bytes(path.read_bytes()[:-500])
    Image.new("1", (10_000, 9_000)).save(tmp_path / "b/huge.png")
    (tmp_path / "b/empty.jpg").touch()
    (tmp_path / "b/link.jpg").symlink_to("gone.jpg")
    (tmp_path / "b/page.jpg").write_text("<html>404</html>")
    return tmp_path


def test_each_bad_file_is_named_and_can_be_left_out(command, photos):
    dataset = ImageFolder(photos)
    bad = dataset.check()
    assert list(bad) == [str(photos / "b" / name) for name in FAULTS]
    assert all(map(str.startswith, bad.values(), FAULTS.values()))
    assert command("check-images", photos, "--json") == (1, {"checked": 8, "bad": bad})
    assert command("check-images", photos / "a") == (0, "1 checked, 0 bad.\n")
    assert (len(dataset), dataset.check(drop=True)) == (8, bad)
    assert [label for _, label in dataset] == dataset.targets == [0, 1]
    assert dataset.imgs == dataset.samples
    with pytest.warns(UserWarning, match=r"\['a', 'b'\]"):
        assert len(dataset.check(drop=True, max_pixels=100)) == 2


def test_a_loader_of_ones_own_decides(photos):
    assert len(ImageFolder(photos, loader=str).check()) == 3


@pytest.mark.filterwarnings("default:Pillow cannot read HEIC")
def test_photos_that_training_would_leave_out_are_mentioned(command, photos):
    (photos / "a/phone.HEIC").touch()
    assert "1 are left out, such as" in command("check-images", photos / "a")[1]
