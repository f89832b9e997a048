import numpy as np
import pytest
from PIL import Image

import nove
from nove.data import transforms as T
from nove.errors import ArgumentError, DTypeError, ShapeError

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
IMAGE = Image.fromarray(PIXELS)


def test_to_tensor():
    expected = PIXELS.transpose(2, 0, 1).astype(np.float32) / 255
    for source in (IMAGE, PIXELS):
        assert np.array_equal(T.ToTensor()(source).numpy(), expected)
    assert T.ToTensor()(Image.new("1", (2, 1), 1)).tolist() == [[[1.0, 1.0]]]
    assert T.ToTensor()(np.full((1, 1), 3.0)).tolist() == [[[3.0]]]


@pytest.mark.parametrize("inplace", [False, True])
def test_normalize(inplace, device):
    image = nove.full((2, 1, 1), 5.0, device=device)
    result = T.Normalize([1, 2], (2.0, 0.5), inplace)(image)
    assert result.flatten().tolist() == [2, 6]
    assert image.flatten().tolist() == ([2, 6] if inplace else [5, 5])


@pytest.mark.parametrize(
    ("transform", "size"),
    [
        (T.Resize(7), (7, 11)),
        (T.Resize([6]), (6, 10)),
        (T.Resize((5, 4)), (5, 4)),
        (T.Resize(9, max_size=10), (6, 10)),
        (T.Resize(24, Image.NEAREST), (24, 40)),
        (T.Resize((32, 48), T.InterpolationMode.NEAREST_EXACT), (32, 48)),
        (T.CenterCrop(5), (5, 5)),
        (T.CenterCrop((15, 4)), (15, 4)),
        (T.RandomCrop((12, 7)), (12, 7)),
        (T.RandomCrop(14, padding=3, fill=9), (14, 14)),
        (T.RandomCrop(16, (1, 2), fill=(1, 2, 3)), (16, 16)),
        (T.RandomCrop(25, pad_if_needed=True, padding_mode="reflect"), (25, 25)),
        (T.RandomResizedCrop((4, 6)), (4, 6)),
        (T.RandomHorizontalFlip(1), (12, 20)),
        (T.RandomVerticalFlip(1), (12, 20)),
    ],
    ids=repr,
)
def test_images_and_tensors_are_changed_alike(transform, size):
    nove.manual_seed(1)
    from_image = np.asarray(transform(IMAGE)).astype(int)
    nove.manual_seed(1)
    from_tensor = transform(nove.tensor(PIXELS).permute(2, 0, 1))
    assert (from_tensor.shape, from_tensor.dtype) == ((3, *size), nove.uint8)
    # Pillow rounds bytes between the two passes of a resize.
    rounding = isinstance(transform, (T.Resize, T.RandomResizedCrop))
    assert np.abs(from_image - from_tensor.permute(1, 2, 0).numpy()).max() <= rounding


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (T.CenterCrop((4, 10)), PIXELS[4:8, 5:15]),
        (T.CenterCrop((15, 20)), np.pad(PIXELS, [(1, 2), (0, 0), (0, 0)])),
        (T.RandomHorizontalFlip(1), PIXELS[:, ::-1]),
        (T.RandomVerticalFlip(1), PIXELS[::-1]),
        (T.RandomHorizontalFlip(0), PIXELS),
        (
            T.RandomCrop((18, 24), (1, 2, 3, 4), padding_mode="edge"),
            np.pad(PIXELS, [(2, 4), (1, 3), (0, 0)], "edge"),
        ),
        (T.RandomResizedCrop(12, scale=(1, 1), ratio=(1, 1)), PIXELS[:, 4:16]),
        (T.Compose([T.Lambda(np.asarray), T.Lambda(np.negative)]), -PIXELS),
    ],
)
def test_pixels(transform, expected):
    assert np.array_equal(np.asarray(transform(IMAGE)), expected)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK", "F"])
def test_padding_keeps_the_mode(mode):
    image = IMAGE.convert(mode)
    padded = T.RandomCrop((14, 22), padding=1)(image)
    assert padded.mode == mode
    assert padded.crop((1, 1, 21, 13)).convert("RGB") == image.convert("RGB")


def test_random_transforms_cover_their_range():
    grid = nove.arange(12).reshape(3, 4)
    assert {T.RandomCrop(2)(grid)[0, 0].item() for _ in range(100)} == {0, 1, 2, 4, 5, 6}
    flips = sum(T.RandomHorizontalFlip(0.25)(grid)[0, 0].item() == 3 for _ in range(1000))
    assert 200 < flips < 300
    numbered = nove.arange(1600.0).reshape(40, 40)
    crop = T.RandomResizedCrop(40, (0.2, 0.4), interpolation=T.InterpolationMode.NEAREST)
    areas = [len(crop(numbered).unique()) / 1600 for _ in range(100)]
    assert 0.18 < min(areas) < 0.23 and 0.37 < max(areas) < 0.43


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda: T.Resize(0), ArgumentError, "size"),
        (lambda: T.Resize((1, 2, 3)), ArgumentError, "size"),
        (lambda: T.Resize(8, 8), ArgumentError, "interpolation"),
        (lambda: T.Resize(8, max_size=8), ArgumentError, "max_size"),
        (lambda: T.Resize(8, antialias=False), ArgumentError, "antialias"),
        (lambda: T.RandomCrop(8, padding_mode="wrap"), ArgumentError, "padding_mode"),
        (lambda: T.RandomCrop(13)(IMAGE), ShapeError, "pad_if_needed"),
        (lambda: T.RandomCrop(8, 1, fill=(1, 2))(IMAGE), ShapeError, "fill"),
        (lambda: T.RandomResizedCrop(8, scale=(1, 0.5)), ArgumentError, "scale"),
        (lambda: T.RandomVerticalFlip(2), ArgumentError, "between 0 and 1"),
        (lambda: T.CenterCrop(2)(PIXELS), DTypeError, "ndarray"),
        (lambda: T.Compose([T.ToTensor]), DTypeError, r"ToTensor\(...\)"),
        (lambda: T.ToTensor()(nove.ones(2, 2)), DTypeError, "Tensor"),
        (lambda: T.Normalize(0, [1, 0]), ArgumentError, "zero"),
        (lambda: T.Normalize(0, 1)(IMAGE), DTypeError, "ToTensor"),
        (lambda: T.Normalize([0] * 3, 1)(nove.ones(1, 2, 2)), ShapeError, "3 means"),
    ],
)
def test_bad_input(call, kind, text):
    with pytest.raises(kind, match=text):
        call()


@pytest.mark.parametrize(("mode", "picked"), [("nearest", [0, 2]), ("nearest-exact", [1, 3])])
def test_nearest_copies_a_tensors_labels_exactly(mode, picked):
    labels = 2**40 + nove.arange(5)[None]
    assert nove.equal(T.Resize((1, 2), mode, antialias=False)(labels), labels[:, picked])
