"""How an image model's inputs are made, as preprocessor_config.json or timm's config says."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nove.autograd.tensor import Tensor
from nove.backend.arguments import is_real, is_whole
from nove.data.photos import as_shown, pillow
from nove.errors import DTypeError
from nove.models.config import Config, Options
from nove.models.hub import PREPROCESSOR, Repository, parse_json
from nove.ops.creation import as_tensor

if TYPE_CHECKING:
    from PIL.Image import Image

Size: TypeAlias = tuple[int, int]

_LONGEST_SIDE = 1 << 14
_FILTERS = "nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"  # in Pillow's order
_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_DEFAULTS: dict[str, Config] = {
    "ViT": _HALVES | {"size": 224, "resample": 2},
    "ConvNext": _HALVES | {"size": 384, "resample": 3, "crop_pct": 0.875},
    "Bit": {
        "size": 224,
        "resample": 3,
        "do_center_crop": True,
        "crop_size": 224,
        "image_mean": (0.48145466, 0.4578275, 0.40821073),
        "image_std": (0.26862954, 0.26130258, 0.27577711),
    },
}
"""Those of transformers' image processors, by the start of the class's name."""
_PROCESSORS = {"vit": "ViT", "dinov2": "Bit", "convnext": "ConvNext", "resnet": "ConvNext"}
"""By `model_type`, for a file that names none."""
_KNOWN = (
    "do_resize", "size", "resample", "do_center_crop", "crop_size", "crop_pct", "do_rescale",
    "rescale_factor", "do_normalize", "image_mean", "image_std", "default_to_square", "do_pad",
    "image_processor_type", "feature_extractor_type", "processor_class", "do_convert_rgb",
    "data_format", "device", "disable_grouping", "return_tensors", "_valid_processor_keys",
)  # fmt: skip


@dataclass(frozen=True)
class Preprocess:
    """Resizes a Pillow image, crops its centre, and gives `(pixels * scale - mean) / std`."""

    resize: int | Size | None
    """The shorter side's length, or the height and the width."""
    interpolation: str
    crop: Size | None
    mean: tuple[float, ...]
    std: tuple[float, ...]
    scale: float = 1 / 255
    rounds_to_even: bool = False
    """Where a crop's margins cannot be equal, as torchvision does. transformers rounds down."""

    @property
    def size(self) -> Size | None:
        """The result's height and width, or None if they depend on the image."""
        return self.crop or (self.resize if isinstance(self.resize, tuple) else None)

    def __call__(self, image: Image) -> Tensor:
        if not isinstance(image, pillow().Image):
            raise DTypeError(
                f"preprocess takes one Pillow image, not a {type(image).__name__}. Open a file "
                "with PIL.Image.open, and put several results together with nove.stack."
            )
        image = as_shown(image, getattr(image, "filename", ""))
        image = image.convert("L") if len(self.mean) == 1 else image
        if self.resize is not None:
            resample = _FILTERS.index(self.interpolation)
            image = image.resize(_resized(image.size, self.resize), resample)
        if self.crop is not None:
            height, width = self.crop
            left, top = self._margin(image.width - width), self._margin(image.height - height)
            image = image.crop((left, top, left + width, top + height))
        pixels = np.atleast_3d(np.asarray(image, np.float32)) * np.float32(self.scale)
        pixels = (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return as_tensor(np.ascontiguousarray(pixels.transpose(2, 0, 1)), device="cpu")

    def _margin(self, spare: int) -> int:
        if not self.rounds_to_even:
            return spare // 2
        return round(spare / 2) if spare >= 0 else -(-spare // 2)


def _resized(size: Size, resize: int | Size) -> Size:
    """As Pillow gives sizes, with the width first."""
    if isinstance(resize, tuple):
        return resize[1], resize[0]
    longer = int(resize * max(size) / min(size))
    return (resize, longer) if size[0] <= size[1] else (longer, resize)


def preprocess_of(config: Config, repository: Repository | None) -> Preprocess:
    """The preprocessing of a model with this config, whose files are in `repository`."""
    timm = config.get("pretrained_cfg") or (config if "input_size" in config else None)
    if timm is not None and "input_size" in timm:
        return _of_timm(Options(timm, "The model's pretrained_cfg"))
    if repository is None or (data := repository.read(PREPROCESSOR)) is None:
        raise AttributeError(
            f"This model has no preprocess, because it came with neither a {PREPROCESSOR} nor "
            "timm's pretrained_cfg. Compose one from nove.vision.transforms."
        )
    path = repository.folder / PREPROCESSOR
    return _of_transformers(Options(parse_json(data, path), str(path)), config)


def _per_channel(options: Options, name: str, channels: int, least: float) -> tuple[float, ...]:
    given = options.values.get(name)
    values: Any = given if isinstance(given, list | tuple) else [given] * channels
    if channels not in (1, 3) or len(values) != channels:
        raise options.refusal(name, f"the model has {channels} channels, and a photo 1 or 3")
    if not all(is_real(value) and least < value < math.inf for value in values):
        raise options.refusal(name, f"it must be numbers above {least}")
    return tuple(map(float, values))


def _statistics(options: Options, mean: str, std: str, channels: int) -> dict[str, Any]:
    return {
        "mean": _per_channel(options, mean, channels, -math.inf),
        "std": _per_channel(options, std, channels, 0),
    }


def _size(options: Options, name: str, square: bool) -> int | Size:
    """A lone number stands for a `square`, or else for the shorter side."""
    match value := options.values.get(name):
        case dict():
            given = {key: side for key, side in value.items() if side is not None}
            keys = ["shortest_edge"] if "shortest_edge" in given else ["height", "width"]
            sides = [given[key] for key in keys] if given.keys() == set(keys) else []
        case [height, width] | [_, height, width]:  # timm's begins with the channels
            sides = [height, width]
        case _:
            sides = [value] * (1 + square)
    if not sides or not all(is_whole(side, 1, _LONGEST_SIDE) for side in sides):
        why = f"nove supports a height and a width, or a shortest_edge, up to {_LONGEST_SIDE}"
        raise options.refusal(name, why)
    return sides[0] if len(sides) == 1 else (sides[0], sides[1])


def _box(options: Options, name: str) -> Size:
    if isinstance(size := _size(options, name, square=True), int):
        raise options.refusal(name, "it must have a height and a width")
    return size


def _of_timm(options: Options) -> Preprocess:
    imagenet = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
    options = options.updated({k: v for k, v in imagenet.items() if not options.values.get(k)})
    options.refuse("crop_border_pixels")
    height, width = crop = _box(options, "input_size")
    share = options.positive("crop_pct", 0.875)
    scaled = math.floor(height / share), math.floor(width / share)
    modes = ["center", "squash"] if height == width else ["squash"]
    return Preprocess(
        scaled if options.choice("crop_mode", "center", modes) == "squash" else scaled[0],
        options.choice("interpolation", "bicubic", _FILTERS),
        crop,
        **_statistics(options, "mean", "std", options.values["input_size"][0]),
        rounds_to_even=True,
    )


def _processor(options: Options, config: Config) -> str:
    for name in "image_processor_type", "feature_extractor_type":
        if named := options.values.get(name):
            for kind in _DEFAULTS:
                if str(named).startswith((f"{kind}ImageProcessor", f"{kind}FeatureExtractor")):
                    return kind
            raise options.refusal(name, f"nove supports only those of {', '.join(_DEFAULTS)}")
    usual = _PROCESSORS.get(config.get("model_type", ""))
    return usual or options.choice("image_processor_type", None, ())


def _of_transformers(options: Options, config: Config) -> Preprocess:
    kind = _processor(options, config)
    options.refuse_others(*_KNOWN)
    options.refuse("do_pad")
    options.choice("data_format", "channels_first", ["channels_first"])
    options = options.updated(
        {name: x for name, x in _DEFAULTS[kind].items() if options.values.get(name) is None}
    )
    if not options.flag("do_normalize", True):
        options = options.updated({"image_mean": 0, "image_std": 1})
    square = options.flag("default_to_square", kind == "ViT")
    resize = _size(options, "size", square) if options.flag("do_resize", True) else None
    crop = _box(options, "crop_size") if options.flag("do_center_crop", False) else None
    if kind == "ConvNext" and resize is not None:
        options.refuse("do_center_crop")
        if not isinstance(side := resize, int):
            raise options.refusal("size", "ConvNeXt's must be a shortest_edge")
        crop = side, side
        resize = crop if side >= 384 else int(side / options.positive("crop_pct"))
    return Preprocess(
        resize,
        _FILTERS[options.size("resample", least=0, most=len(_FILTERS) - 1)],
        crop,
        **_statistics(options, "image_mean", "image_std", config.get("num_channels", 3)),
        scale=options.positive("rescale_factor", 1 / 255)
        if options.flag("do_rescale", True)
        else 1,
    )
