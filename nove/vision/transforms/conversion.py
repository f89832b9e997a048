"""Between Pillow images, arrays and tensors, and from one dtype or scale to another."""

from __future__ import annotations

from typing import Any

import numpy as np

from nove.autograd.tensor import Tensor, dtype_of, shape_of
from nove.backend import dtypes
from nove.backend.arguments import flag
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.ops.creation import as_tensor
from nove.ops.protocols import from_numpy
from nove.vision.images import is_pillow, pillow, planes_of
from nove.vision.transforms.arguments import Range
from nove.vision.transforms.base import ImageTransform
from nove.vision.tv_tensors import keeps_kind, wrap

_MODES = {
    "L": (1, "uint8"), "I;16": (1, "int16"), "I": (1, "int32"), "F": (1, "float32"),
    "LA": (2, "uint8"), "RGB": (3, "uint8"), "YCbCr": (3, "uint8"), "HSV": (3, "uint8"),
    "RGBA": (4, "uint8"), "CMYK": (4, "uint8"), "RGBX": (4, "uint8"),
}  # fmt: skip
"""Pillow's modes, with their channels and dtype. The first that fits is the default."""


def white(image: Tensor) -> int:
    """The highest level of a tensor's pixels."""
    return int(np.iinfo(kind).max) if (kind := dtype_of(image)).kind in "iu" else 1


def as_dtype(values: Tensor, dtype: dtypes.dtype) -> Tensor:
    """Blended pixels in their image's dtype, rounded if that holds integers."""
    if not dtype.is_floating_point:
        values = values.round().clamp(0, 255) if dtype == dtypes.uint8 else values.round()
    return values.to(dtype)


def as_float(image: Tensor) -> Tensor:
    """Pixels as they are blended: in float32 or float64, on their own scale."""
    return image if image.dtype == dtypes.float64 else image.float()


def need_tensor(name: str, image: Any) -> None:
    """Refuse a Pillow image where only a tensor will do."""
    if not isinstance(image, Tensor):
        found = type(image).__name__
        raise DTypeError(f"{name} needs a tensor, not {found}. Put ToTensor() first.")


def to_tensor(pic: Any) -> Tensor:
    """A Pillow image or an (H, W, C) array as a (C, H, W) tensor. Bytes become floats in [0, 1]."""
    if not isinstance(pic, np.ndarray) and not is_pillow(pic):
        raise DTypeError(f"ToTensor needs a Pillow image or array, not {type(pic).__name__}.")
    planes = planes_of(pic)
    if planes.dtype not in (np.uint8, np.bool_):
        return from_numpy(np.array(planes, order="C"))
    dtype, top = dtypes.get_default_dtype(), 255 if planes.dtype == np.uint8 else 1
    wide = np.float64 if dtype == dtypes.float64 else np.float32
    levels = from_numpy(np.divide(planes, top, dtype=wide, order="C"))
    return levels if levels.dtype is dtype else levels.to(dtype)


def pil_to_tensor(pic: Any) -> Tensor:
    """A Pillow image as a (C, H, W) tensor of the same values."""
    if not is_pillow(pic):
        raise DTypeError(f"PILToTensor needs a Pillow image, not {type(pic).__name__}.")
    return from_numpy(np.array(planes_of(pic), order="C"))


def to_pil_image(pic: Any, mode: str | None = None) -> Any:
    """A (C, H, W) tensor or an (H, W, C) array as a Pillow image. Floats in [0, 1] become bytes."""
    if isinstance(pic, Tensor):
        pic = pic.detach().permute(1, 2, 0) if pic.ndim == 3 else pic.detach()
        pic = (pic.float() if pic.dtype == dtypes.bfloat16 else pic).cpu().numpy()
    elif not isinstance(pic, np.ndarray):
        raise DTypeError(f"ToPILImage needs a tensor or an array, not {type(pic).__name__}.")
    if pic.ndim not in (2, 3):
        raise ShapeError(f"ToPILImage needs one image, with 2 or 3 dimensions, not {pic.shape}.")
    if pic.dtype.kind == "f" and mode != "F":
        pic = (pic * 255).astype(np.uint8)
    height, width, channels = np.atleast_3d(pic).shape
    fitting = [name for name, form in _MODES.items() if form == (channels, pic.dtype.name)]
    if not fitting or mode not in (None, *fitting):
        raise ArgumentError(
            f"Pillow has no mode{f' {mode}' if mode else ''} for {channels} channels of "
            f"{pic.dtype}. A tensor is (C, H, W) and an array (H, W, C), of bytes or floats."
        )
    return pillow().frombytes(mode or fitting[0], (width, height), pic.tobytes())


@keeps_kind
def convert_image_dtype(image: Tensor, dtype: dtypes.dtype = dtypes.float32) -> Tensor:
    """Cast and rescale: floats run from 0 to 1, and integers up to their highest value."""
    need_tensor("ConvertImageDtype", image)
    if dtype.is_floating_point:
        return image.to(dtype) if image.is_floating_point() else image.to(dtype) / white(image)
    old, new = white(image) + 1, white(image.new_empty(0, dtype=dtype)) + 1
    if not image.is_floating_point():
        return (image // (old // new)).to(dtype) if old > new else image.to(dtype) * (new // old)
    if dtype.itemsize >= as_float(image).dtype.itemsize:
        raise DTypeError(f"{image.dtype} has too few digits to be scaled to {dtype}.")
    return (as_float(image) * (new - 1e-3)).clamp(max=new - 1).to(dtype)


def _check_std(std: Range | Tensor) -> None:
    if not (std.all() if isinstance(std, Tensor) else np.all(std)):
        raise ArgumentError(f"Normalize cannot divide by a std of zero: {std}.")


@keeps_kind
def normalize(
    tensor: Tensor, mean: Range | Tensor, std: Range | Tensor, inplace: bool = False
) -> Tensor:
    """`(tensor - mean) / std`, with a value for each channel of a (..., C, H, W) tensor."""
    _check_std(std)
    return _normalized(tensor, mean, std, inplace)


def _per_channel(values: Any, image: Tensor) -> Tensor:
    if isinstance(values, Tensor):
        return (values if values.ndim > 2 else values.reshape(-1, 1, 1)).to(image)
    array = np.asarray(values, dtype_of(image))
    return as_tensor(array if array.ndim > 2 else array.reshape(-1, 1, 1), device=image.device)


def _normalized(tensor: Tensor, mean: Any, std: Any, inplace: bool) -> Tensor:
    if not isinstance(tensor, Tensor) or not tensor.dtype.is_floating_point:
        found = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise DTypeError(f"Normalize needs a float tensor, not {found}. Put ToTensor() first.")
    mean, std = _per_channel(mean, tensor), _per_channel(std, tensor)
    if tensor.ndim < 3 or not {shape_of(mean)[-3], shape_of(std)[-3]} <= {1, shape_of(tensor)[-3]}:
        raise ShapeError(
            f"Normalize has {mean.shape[-3]} means and {std.shape[-3]} stds, which do not fit "
            f"(..., C, H, W) = {tuple(tensor.shape)}."
        )
    return (tensor.sub_(mean) if inplace else tensor - mean).div_(std)


class ToTensor(ImageTransform):
    """A Pillow image or an (H, W, C) array as a (C, H, W) tensor. Bytes become floats in [0, 1]."""

    def forward(self, pic: Any) -> Tensor:
        return to_tensor(pic)

    def transform(self, inpt: Any, params: Any) -> Any:
        return to_tensor(inpt)


class PILToTensor(ImageTransform):
    """A Pillow image as a (C, H, W) tensor of the same values."""

    def transform(self, inpt: Any, params: Any) -> Any:
        return pil_to_tensor(inpt)


class ToPILImage(ImageTransform):
    """A (C, H, W) tensor or an (H, W, C) array as a Pillow image. Floats in [0, 1] become bytes."""

    def __init__(self, mode: str | None = None) -> None:
        super().__init__()
        self.mode = mode

    def transform(self, inpt: Any, params: Any) -> Any:
        return to_pil_image(inpt, self.mode)


class ConvertImageDtype(ImageTransform):
    """Cast and rescale: floats run from 0 to 1, and integers up to their highest value."""

    def __init__(self, dtype: dtypes.dtype = dtypes.float32) -> None:
        super().__init__()
        self.dtype = dtype

    def transform(self, inpt: Any, params: Any) -> Any:
        return convert_image_dtype(inpt, self.dtype)


class Normalize(ImageTransform):
    """`(tensor - mean) / std`, with a value for each channel of a (..., C, H, W) tensor."""

    def __init__(self, mean: Range | Tensor, std: Range | Tensor, inplace: bool = False) -> None:
        super().__init__()
        _check_std(std)
        self.mean = mean
        self.std = std
        self.inplace = flag("inplace", inplace)

    def forward(self, tensor: Tensor) -> Tensor:
        return self.transform(tensor, None)

    def transform(self, inpt: Any, params: Any) -> Any:
        return wrap(_normalized(inpt, self.mean, self.std, self.inplace), like=inpt)


class LinearTransformation(ImageTransform):
    """`(image - mean_vector) @ transformation_matrix` for each flattened image, as in whitening."""

    def __init__(self, transformation_matrix: Tensor, mean_vector: Tensor) -> None:
        super().__init__()
        if transformation_matrix.shape != mean_vector.shape * 2:
            raise ShapeError(
                f"LinearTransformation needs shapes (D, D) and (D,), not "
                f"{tuple(transformation_matrix.shape)} and {tuple(mean_vector.shape)}."
            )
        self.transformation_matrix = transformation_matrix
        self.mean_vector = mean_vector

    def transform(self, inpt: Any, params: Any) -> Any:
        need_tensor("LinearTransformation", inpt)
        centred = inpt.flatten(-3) - self.mean_vector
        result = centred @ self.transformation_matrix.to(centred.dtype)
        return wrap(result.reshape(inpt.shape), like=inpt)
