import io
import json
import pickle

import numpy as np
import pytest

import nove
from nove import models
from nove.models.hub import Repository
from nove.models.preprocessing import preprocess_of
from nove.vision import transforms
from tests.models.configs import LLAMA, RESNET

Image = pytest.importorskip("PIL.Image")

TIMM = {"input_size": [3, 24, 24], "crop_pct": 0.9, "mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4]}
PROCESSORS = [
    ("vit", {"size": 24, "do_normalize": False}),
    ("vit", {"size": {"height": 20, "width": 30}, "do_rescale": False, "resample": 0}),
    ("vit", {"do_resize": False, "do_center_crop": True, "crop_size": 51, "image_mean": 0.1}),
    ("dinov2", {"size": {"shortest_edge": 29}, "crop_size": {"height": 24, "width": 21}}),
    ("resnet", {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 24, "crop_pct": 0.7}),
    ("convnext", {"image_processor_type": "ConvNextImageProcessorFast"}),
]


def photos(mode="RGB"):
    noise = np.random.default_rng(0)
    for size in [(41, 66), (64, 37), (50, 50), (9, 12)]:
        yield Image.fromarray(noise.integers(0, 256, (*size, 4), np.uint8)).convert(mode)


def of_file(folder, model_type, options):
    (folder / "preprocessor_config.json").write_text(json.dumps(options))
    return preprocess_of({"model_type": model_type}, Repository(folder))


def of_timm(**changes):
    return models.build(RESNET | {"pretrained_cfg": TIMM | changes}).preprocess


@pytest.mark.parametrize(
    ("changes", "resize"),
    [({}, 26), ({"crop_mode": "squash"}, (26, 26)), ({"crop_pct": 1.15}, 20)],
)
def test_timms_is_torchvisions_resize_and_crop(changes, resize):
    ours = pickle.loads(pickle.dumps(of_timm(**changes)))
    steps = transforms.Resize(resize, Image.BICUBIC), transforms.CenterCrop(ours.size)
    last = transforms.ToTensor(), transforms.Normalize(ours.mean, ours.std)
    assert (ours.size, ours.mean, ours.std) == ((24, 24), (0.5, 0.4, 0.3), (0.2, 0.3, 0.4))
    for photo in photos():
        assert nove.allclose(ours(photo), transforms.Compose([*steps, *last])(photo), atol=1e-6)


@pytest.mark.parity
@pytest.mark.parametrize(("model_type", "options"), PROCESSORS)
def test_it_equals_transformers(model_type, options, tmp_path):
    import transformers

    ours = of_file(tmp_path, model_type, options)
    kind = {"vit": "ViT", "dinov2": "Bit"}.get(model_type, "ConvNext")
    theirs = getattr(transformers, f"{kind}ImageProcessorPil").from_pretrained(tmp_path)
    for photo in photos():
        expected = theirs(photo)["pixel_values"][0]
        assert expected.shape[1:] == ours.size
        np.testing.assert_allclose(ours(photo).numpy(), expected, atol=1e-6)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK", "I;16"])
def test_any_mode_gives_what_a_viewer_shows(mode, tmp_path):
    photo, file = next(photos("L" if mode == "I;16" else mode)), tmp_path / "photo.tiff"
    (Image.fromarray(np.asarray(photo, np.uint16) * 257) if mode == "I;16" else photo).save(file)
    with Image.open(file) as opened:
        assert opened.mode == mode
        colours = (photo if mode == "I;16" else opened).convert("RGBA")
        shown = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), colours)
        assert nove.equal(of_timm()(opened), of_timm()(shown.convert("RGB")))


def test_a_phones_photo_is_turned_upright():
    photo, exif, file = next(photos()), Image.Exif(), io.BytesIO()
    exif[274] = 6
    photo.transpose(Image.ROTATE_90).save(file, "PNG", exif=exif)
    assert nove.equal(of_timm()(Image.open(file)), of_timm()(photo))


@pytest.mark.parametrize(
    "options",
    [
        {"do_flip_channel_order": True},
        {"image_processor_type": "DetrImageProcessor"},
        {"size": {"shortest_edge": 20, "longest_edge": 30}},
        {"image_std": [1, 0, 1]},
        {"image_mean": [0.5, 0.5]},
        {"do_pad": True},
        {"resample": "cubic"},
    ],
)
def test_an_unknown_option_is_refused_by_name(options, tmp_path):
    with pytest.raises(ValueError, match=f"preprocessor_config.json has {next(iter(options))}="):
        of_file(tmp_path, "vit", options)


def test_what_has_none_says_so_and_can_be_given_one():
    with pytest.raises(ValueError, match="crop_mode='border'"):
        of_timm(crop_mode="border")
    with pytest.raises(TypeError, match="one Pillow image, not a str"):
        of_timm()("photo.jpg")
    model = models.build(LLAMA)
    with pytest.raises(AttributeError, match="came with neither"):
        model.preprocess  # noqa: B018
    model.preprocess = len
    assert model.preprocess is len
