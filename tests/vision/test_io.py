import numpy as np
import pytest
from PIL import Image

import nove
from nove.errors import ArgumentError, CorruptFileError, DTypeError, ShapeError
from nove.vision import io, utils

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 4, 6), np.uint8)


def test_what_is_written_is_read(tmp_path):
    io.write_png(nove.tensor(PIXELS), path := tmp_path / "a.png")
    assert io.read_image(str(path)).tolist() == PIXELS.tolist()
    assert io.decode_image(io.read_file(path), "rgba")[3].unique().tolist() == [255]
    assert io.decode_image(path, io.ImageReadMode.GRAY).shape == (1, 4, 6)
    io.write_jpeg(nove.full((1, 8, 8), 90, dtype=nove.uint8), path)
    assert io.read_image(path).unique().tolist() == [90] and path.read_bytes()[6:10] == b"JFIF"


def test_pixels_are_turned_only_on_request(tmp_path):
    (exif := Image.Exif())[274] = 6
    Image.fromarray(PIXELS.transpose(1, 2, 0)).save(path := tmp_path / "a.png", exif=exif)
    assert io.read_image(path).tolist() == PIXELS.tolist()
    assert nove.vision.datasets.folder.default_loader(path).size == (6, 4)
    upright = io.read_image(path, apply_exif_orientation=True)
    assert upright.tolist() == np.rot90(PIXELS, -1, (1, 2)).tolist()


def test_bad_input(tmp_path):
    Image.new("I;16", (2, 2), 999).save(deep := tmp_path / "deep.png")
    for call, kind, text in [
        (lambda: io.read_image(deep), DTypeError, "8 bits"),
        (lambda: io.read_image(deep, "BGR"), ArgumentError, "GRAY_ALPHA"),
        (lambda: io.decode_image(io.read_file(deep)[:45]), CorruptFileError, "The tensor"),
        (lambda: io.write_png(nove.ones(1, 2, 2), deep), DTypeError, "save_image"),
        (lambda: utils.make_grid(PIXELS), DTypeError, "ndarray"),
        (lambda: utils.save_image(nove.ones(0, 3, 2, 2), deep), ShapeError, "N, C, H, W"),
    ]:
        with pytest.raises(kind, match=text):
            call()
    with Image.open(deep) as untouched:
        assert untouched.getpixel((0, 0)) == 999
