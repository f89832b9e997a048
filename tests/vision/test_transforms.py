import pickle

import numpy as np
import pytest
from PIL import Image

import nove
from nove.data import DataLoader
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.vision import transforms as T
from nove.vision import tv_tensors
from nove.vision.datasets import FakeData
from nove.vision.transforms import v2
from nove.vision.tv_tensors import Mask

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
IMAGE = Image.fromarray(PIXELS)


def test_to_tensor():
    expected = PIXELS.transpose(2, 0, 1).astype(np.float32) / 255
    for source in (IMAGE, PIXELS):
        assert np.array_equal(T.ToTensor()(source).numpy(), expected)
    assert T.ToTensor()(Image.new("1", (2, 1), 1)).tolist() == [[[1.0, 1.0]]]
    nove.set_default_dtype(nove.float64)
    try:
        assert T.ToTensor()(IMAGE).tolist() == (PIXELS.transpose(2, 0, 1) / 255).tolist()
    finally:
        nove.set_default_dtype(nove.float32)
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
        (lambda: T.Resize(8, antialias="no"), ArgumentError, "antialias"),
        (lambda: T.Resize(None), ArgumentError, "max_size"),
        (lambda: T.Pad(-7)(IMAGE), ShapeError, "crops more"),
        (lambda: T.FiveCrop(13)(IMAGE), ShapeError, "crops of"),
        (lambda: T.ColorJitter(hue=0.6), ArgumentError, "hue"),
        (lambda: T.ColorJitter(0.2)(nove.ones(9, 9, 4)), ShapeError, "1 or 3"),
        (lambda: T.RandomRotation(-5), ArgumentError, "degrees"),
        (lambda: T.RandomRotation(5, "bicubic")(nove.ones(1, 3, 3)), ArgumentError, "BILINEAR"),
        (lambda: T.RandomAffine(0, translate=(4, 4)), ArgumentError, "translate"),
        (lambda: T.GaussianBlur(4), ArgumentError, "odd"),
        (lambda: T.RandomErasing(1)(IMAGE), DTypeError, "ToTensor"),
        (lambda: T.RandomSolarize(128, 1)(nove.ones(1, 2, 2)), ArgumentError, "threshold"),
        (lambda: T.RandAugment(magnitude=31), ArgumentError, "magnitude"),
        (lambda: T.RandomChoice([abs], [1, 2]), ArgumentError, "p takes 1"),
        (lambda: T.RandomApply(T.Pad(1)), DTypeError, "list"),
        (lambda: T.ToPILImage()(nove.ones(9, 9, 3)), ArgumentError, "9 channels"),
        (lambda: T.ConvertImageDtype(nove.int32)(nove.ones(1, 1)), DTypeError, "digits"),
        (lambda: T.Pad(1)([IMAGE, IMAGE]), DTypeError, "list"),
        (lambda: v2.Pad(1)(PIXELS), DTypeError, "ToImage"),
        (lambda: v2.RandomCrop(2)(IMAGE, Mask(nove.ones(5, 5))), ShapeError, "one size"),
        (lambda: v2.RandAugment()(IMAGE, Mask(IMAGE)), ArgumentError, "no mask"),
        (lambda: v2.MixUp()(nove.ones(1, 1, 1, 1), nove.tensor([0])), ArgumentError, "num_classes"),
        (lambda: v2.CutMix()(nove.ones(3, 2, 2), nove.eye(3)), ShapeError, "after the loader"),
        (lambda: v2.CutMix()(nove.ones(1, 3, 2, 2)), DTypeError, "labels"),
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


def augmentation(library):
    return library.Compose(
        [
            library.RandomChoice([library.RandAugment(), library.AutoAugment()]),
            library.RandomOrder([library.RandomRotation(20), library.ColorJitter(0.3, hue=0.1)]),
            library.RandomResizedCrop(8),
            library.ToTensor(),
            library.RandomApply([library.GaussianBlur(3)]),
            library.RandomErasing(value="random"),
        ]
    )


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_v1_and_v2_resume_exactly_with_any_number_of_workers():
    def loader(library, workers):
        transform = pickle.loads(pickle.dumps(augmentation(library)))
        photos = FakeData(24, (3, 12, 12), transform=transform)
        return DataLoader(photos, 4, shuffle=True, num_workers=workers)

    batches = iter(first := loader(T, 0))
    next(batches)
    (second := loader(v2, 2)).load_state_dict(first.state_dict())
    assert [x.tolist() for x, _ in second] == [x.tolist() for x, _ in batches]


def test_choices_and_orders_have_their_chances():
    add = [T.Lambda(lambda text, letter=letter: text + letter) for letter in "abc"]
    assert len({T.RandomOrder(add)("") for _ in range(100)}) == 6
    chosen = "".join(T.RandomChoice(add, [3, 0, 1])("") for _ in range(400))
    assert 270 < chosen.count("a") < 330 and "b" not in chosen


@pytest.mark.parametrize(
    "transform",
    [
        T.RandomCrop(5, 2, fill=0.5),
        T.Pad(2, padding_mode="symmetric"),
        T.Resize(4, antialias=False),
        T.RandomRotation(40),
        T.RandomPerspective(p=1),
        T.ColorJitter(0.2, 0.2, 0.2, 0.1),
        T.RandomAdjustSharpness(1.2, 1),
        T.GaussianBlur(3),
        T.RandomErasing(1),
        v2.Compose([v2.ToImage(), v2.RandomVerticalFlip(1), v2.Normalize([0.5], [0.2])]),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_tensors_keep_their_device_and_gradient(transform, device):
    def compute(images):
        nove.manual_seed(0)
        return transform(images)

    images = 0.3 + 0.4 * nove.rand(1, 3, 5, 6, dtype=nove.float64)
    direction = nove.randn_like(images)
    moved = images.to(device).clone().requires_grad_()
    result = compute(moved)
    result.square().sum().backward()
    assert result.device == moved.device and nove.allclose(result.cpu(), compute(images))
    high, low = (compute(images + step * direction).square().sum() for step in (1e-7, -1e-7))
    slope = (moved.grad.cpu() * direction).sum()
    assert slope.item() == pytest.approx((high - low).item() / 2e-7, rel=1e-4)


def test_v2_moves_a_samples_images_and_masks_together_and_leaves_the_rest():
    label, levels = nove.tensor([3]), Mask(PIXELS[..., 0]).to(nove.int64).clone()
    sample = {"images": [IMAGE, PIXELS], "mask": levels, "label": label, "name": "cat"}
    steps = [v2.ToImage(), v2.RandomCrop(9), v2.RandomHorizontalFlip(1), v2.RandomRotation(30)]
    result = v2.Compose([*steps, v2.ToDtype(nove.float32, scale=True)])(sample)
    first, second = result["images"]
    assert type(first) is tv_tensors.Image and nove.equal(first, second)
    assert type(result["mask"]) is Mask and result["mask"].dtype == nove.int64
    assert nove.equal((first[0] * 255).round().long(), result["mask"])
    assert result["label"] is label and result["name"] == "cat"


def test_a_subclass_of_v2s_transform_gets_one_draw_for_a_sample():
    class Shift(v2.Transform):
        def make_params(self, flat_inputs):
            return {"by": len(flat_inputs) + nove.rand(()).item()}

        def transform(self, inpt, params):
            return inpt + params["by"]

    one, two, label = Shift()(*[tv_tensors.Image(nove.zeros(1, 1))] * 2, 7)
    assert 2 <= one.item() == two.item() < 3 and label == 7


def test_mixing_finds_the_labels_of_a_mapping():
    batch = {"label_ids": nove.tensor([0, 1]), "x": nove.eye(2).reshape(2, 1, 1, 2), "n": 2}
    mixed = v2.MixUp(num_classes=2)(batch)
    assert nove.equal(mixed["x"].flatten(1), mixed["label_ids"]) and mixed["n"] == 2
    assert 0 < mixed["label_ids"].min() <= 0.5
