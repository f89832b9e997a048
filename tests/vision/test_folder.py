import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

import nove
from nove.data import DataLoader, ImageFolder, transforms
from nove.errors import DTypeError

ORANGE = (250, 120, 10)


def put(root, name, image=None, **options):
    path = root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(image, bytes):
        path.write_bytes(image)
    else:
        (image or Image.new("RGB", (4, 4), ORANGE)).save(path, **options)
    return path


def test_a_folder_as_people_have_them(tmp_path):
    images = ["cats/B.JPG", "cats/a.png", "cats/2019/été/c.jpeg", "dogs/d.WebP"]
    for name in [*images, "loose.png", "cats/.ipynb_checkpoints/a.png", ".Trash/e.png"]:
        put(tmp_path, name)
    for name in [".DS_Store", "cats/._a.png", "__MACOSX/cats/a.png", "dogs/Thumbs.db"]:
        put(tmp_path, name, b"not an image")
    (tmp_path / "cats/folder.jpg").mkdir()
    (tmp_path / "cats/2019/back").symlink_to(tmp_path)
    (tmp_path / "linked").symlink_to(tmp_path / "dogs")
    dataset = ImageFolder(str(tmp_path), target_transform=lambda label: -label)
    assert dataset.class_to_idx == {"cats": 0, "dogs": 1, "linked": 2}
    assert [path for path, _ in dataset.samples] == [
        str(tmp_path / name) for name in [*images, "linked/d.WebP"]
    ]
    assert dataset.targets == [-label for _, label in dataset] == [0, 0, 0, 1, 2]


def palette():
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, *ORANGE])
    return image


@pytest.mark.parametrize(
    ("name", "image", "options", "colour"),
    [
        ("grey.png", Image.new("L", (4, 4), 70), {}, (70,) * 3),
        ("bits.png", Image.new("1", (4, 4), 1), {}, (255,) * 3),
        ("deep.png", Image.new("I;16", (4, 4), 70 * 257), {}, (70,) * 3),
        ("deep.tif", Image.new("I;16B", (4, 4), 70 * 257), {}, (70,) * 3),
        ("deep.pgm", Image.new("I", (4, 4), 70 * 257), {}, (70,) * 3),
        ("float.tif", Image.new("F", (4, 4), 0.2), {}, (51,) * 3),
        ("clear16.png", Image.new("I;16", (4, 4), 700), {"transparency": 700}, (255,) * 3),
        ("luma.tif", Image.new("YCbCr", (4, 4), (70, 128, 128)), {}, (70,) * 3),
        ("lab.tif", Image.new("LAB", (4, 4), (255, 128, 128)), {}, (255,) * 3),
        ("veiled.tif", palette().convert("PA"), {}, ORANGE),
        ("palette.gif", palette(), {}, ORANGE),
        ("clear.png", palette(), {"transparency": b"\x80\x00"}, (255,) * 3),
        ("opaque.png", Image.new("RGBA", (4, 4), (*ORANGE, 255)), {}, ORANGE),
        ("veiled.png", Image.new("LA", (4, 4), (0, 51)), {}, (204,) * 3),
        ("print.jpg", Image.new("RGB", (4, 4), ORANGE).convert("CMYK"), {}, ORANGE),
    ],
)
def test_every_kind_of_image_becomes_rgb(tmp_path, name, image, options, colour):
    put(tmp_path, f"a/{name}", image, **options)
    loaded, _ = ImageFolder(tmp_path)[0]
    assert loaded.mode == "RGB"
    assert loaded.getpixel((1, 1)) == pytest.approx(
        colour, abs=2 * (name in ("print.jpg", "lab.tif"))
    )


@pytest.mark.parametrize("extension", ["jpg", "png", "tif"])
def test_a_photo_taken_sideways_is_upright(tmp_path, extension):
    upright = np.zeros((32, 16), np.uint8)
    upright[:16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    put(tmp_path, f"a/x.{extension}", Image.fromarray(np.rot90(upright)).convert("RGB"), exif=exif)
    assert np.array_equal(np.asarray(ImageFolder(tmp_path)[0][0])[..., 0] > 127, upright > 127)


@pytest.mark.parametrize("kept", [0, 20, -200])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_broken_images_error_names_the_file(tmp_path, kept, workers):
    path = put(tmp_path, "a/broken.jpg", Image.effect_noise((64, 64), 50))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(nove.CorruptFileError, match=r"broken\.jpg"):
        list(DataLoader(ImageFolder(tmp_path, transforms.ToTensor()), num_workers=workers))


@pytest.mark.parametrize(
    ("values", "dtype", "levels"),
    [
        ([0, 70, 200], "i4", [0, 70, 200]),
        ([0, 70, 200], "f4", [0, 70, 200]),
        ([0, 70 * 257, 65535], "i4", [0, 70, 255]),
        ([-1000, 0, 4000], "i4", [0, 51, 255]),
        ([np.nan, 0.3, 1.5], "f4", [0, 51, 255]),
    ],
)
def test_pixels_of_unknown_range_are_shown_with_a_warning(tmp_path, values, dtype, levels):
    put(tmp_path, "a/depth.tif", Image.fromarray(np.array([values], dtype)))
    with pytest.warns(UserWarning, match="no stated range.*loader="):
        image, _ = ImageFolder(tmp_path)[0]
    assert np.asarray(image)[0, :, 0].tolist() == levels


@pytest.mark.parametrize("orientation", range(10))
def test_an_oddly_typed_tag_does_not_keep_a_photo_from_being_turned(tmp_path, orientation):
    tags = [struct.pack("<HHII", 274, 3, 1, orientation), struct.pack("<HHI4s", 282, 2, 3, b"72")]
    noise = Image.effect_noise((8, 4), 50).convert("RGB")
    for count in 1, 2:
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, count) + b"".join(tags[:count]) + bytes(4)
        put(tmp_path, f"a/{count}.jpg", noise, exif=exif)
    with Image.open(tmp_path / "a/1.jpg") as clean:
        expected = ImageOps.exif_transpose(clean)
    image, _ = ImageFolder(tmp_path)[1]
    assert np.array_equal(image, expected)
    assert orientation not in range(2, 9) or 274 not in image.getexif()


def test_unreadable_exif_is_passed_over(tmp_path):
    put(tmp_path, "a/x.png", exif=b"Exif\0\0no tiff header")
    assert ImageFolder(tmp_path)[0][0].getpixel((0, 0)) == ORANGE


def test_a_subclass_may_choose_the_classes_and_the_samples(tmp_path):
    class Pets(ImageFolder):
        def find_classes(self, directory):
            return ["dog", "cat"], {"dog": 0, "cat": 1}

    class Fewer(Pets):
        def make_dataset(self, directory, class_to_idx, **options):
            return super().make_dataset(directory, class_to_idx, **options)[1:]

    cat, dog, _ = (str(put(tmp_path, f"{name}/x.png")) for name in ("cat", "dog", "unsorted"))
    assert Pets(tmp_path).classes == ["dog", "cat"]
    assert Pets(tmp_path).samples == [(cat, 1), (dog, 0)]
    assert Fewer(tmp_path).targets == [0]
    with pytest.raises(FileNotFoundError, match="cat has no images"):
        Pets(tmp_path / "unsorted")


def test_likely_mistakes_are_explained(tmp_path):
    put(tmp_path, "train/a/x.png")
    put(tmp_path, "val/a/x.png")
    with pytest.raises(FileNotFoundError, match="no class folders"):
        ImageFolder(tmp_path / "train/a")
    with pytest.warns(UserWarning, match="splits"):
        ImageFolder(tmp_path)
    with pytest.raises(DTypeError, match="ToTensor"):
        list(DataLoader(ImageFolder(tmp_path / "train")))
    put(tmp_path, "val/a/IMG_1.HEIC", b"")
    with pytest.warns(UserWarning, match=r"IMG_1\.HEIC"):
        ImageFolder(tmp_path / "val")
    (tmp_path / "train/b").mkdir()
    with pytest.raises(FileNotFoundError, match="b has no images"):
        ImageFolder(tmp_path / "train")
    assert ImageFolder(tmp_path / "train", allow_empty=True).classes == ["a", "b"]


def test_other_files_with_a_loader_of_ones_own(tmp_path):
    np.save(put(tmp_path, "a/x.png").with_suffix(".npy"), 7)
    dataset = ImageFolder(tmp_path, loader=np.load, is_valid_file=lambda p: p.endswith(".npy"))
    assert list(dataset) == [(7, 0)]


def test_real_photos_load_alike_with_and_without_workers(shared_data):
    steps = [transforms.RandomResizedCrop(32), transforms.RandomHorizontalFlip()]
    dataset = ImageFolder(
        shared_data / "flowers/train", transforms.Compose([*steps, transforms.ToTensor()])
    )

    def epoch(workers):
        loader = DataLoader(dataset, 64, True, num_workers=workers, generator=nove.Generator())
        return nove.cat([images for images, _ in loader])

    assert dataset.classes == ["daisy", "dandelion", "roses", "sunflowers", "tulips"]
    assert nove.equal(epoch(2), epoch(0))
