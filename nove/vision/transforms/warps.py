"""Rotations, and affine and perspective maps. Pixel (x, y) has its centre at (x + ½, y + ½)."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nove.autograd.tensor import Tensor
from nove.backend.arguments import flag, real_number, scalar
from nove.backend.dtypes import Array
from nove.errors import ArgumentError
from nove.ops.creation import as_tensor
from nove.ops.selection import where
from nove.vision.images import pillow
from nove.vision.transforms.arguments import (
    BILINEAR,
    NEAREST,
    NEAREST_MODES,
    Fill,
    Interpolation,
    Range,
    fill_values,
    get_size,
    interpolation_mode,
    interval,
    pillow_filter,
    reals,
    shared_size,
)
from nove.vision.transforms.base import Sometimes, source
from nove.vision.transforms.conversion import as_dtype, as_float
from nove.vision.transforms.geometry import Geometric
from nove.vision.tv_tensors import keeps_kind

Points = Sequence[Sequence[float]]


def _shift(x: float, y: float) -> Array:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def _inverse_affine(
    image: Any, angle: float, translate: Range, scale: float, shear: Range, center: Range | None
) -> Array:
    """The 3x3 matrix from a place in the result to its source."""
    height, width = get_size(image)
    x, y = (width / 2, height / 2) if center is None else reals("center", center, (2,))
    right, down = reals("translate", translate, (2,))
    shears = reals("shear", shear if isinstance(shear, Iterable) else (shear, 0), (1, 2))
    turn = math.radians(real_number("angle", scalar(angle)))
    if not (scale := real_number("scale", scalar(scale), 0)):
        raise ArgumentError("scale must be above 0.")
    cos, sin = math.cos(turn), math.sin(turn)
    along_x, along_y = (math.tan(math.radians(each)) for each in (shears[0], shears[-1]))
    unsheared = np.array([[1 + along_x * along_y, along_x], [along_y, 1]])
    linear = np.eye(3)
    linear[:2, :2] = unsheared @ [[cos, sin], [-sin, cos]] / scale
    return _shift(x, y) @ linear @ _shift(-x - right, -y - down)


def _warped(
    image: Any, matrix: Array, size: Sequence[int], interpolation: Interpolation, fill: Fill
) -> Any:
    """The image of `size` whose every pixel comes from where `matrix` sends its centre."""
    mode, (height, width) = interpolation_mode(interpolation, image), size
    if not isinstance(image, Tensor):
        is_affine = not matrix[2, :2].any()
        method = pillow().Transform["AFFINE" if is_affine else "PERSPECTIVE"]
        data, color = matrix.ravel()[: 6 if is_affine else 8].tolist(), fill_values(fill, image)
        return image.transform((width, height), method, data, pillow_filter(mode), fillcolor=color)
    if mode is not BILINEAR and mode not in NEAREST_MODES:
        raise ArgumentError(f"A tensor is warped with NEAREST or BILINEAR, not {mode.name}.")
    rows, columns = np.indices(size) + 0.5
    x, y, depth = np.tensordot(matrix, [columns, rows, np.ones(size)], 1)
    y, x = np.round([y / depth - 0.5, x / depth - 0.5], 9)  # so that a tie stays one
    if mode in NEAREST_MODES:
        values, inside = _pixels(image, np.rint(y), np.rint(x))
        return where(as_tensor(inside, device=image.device), values, fill_values(fill, image))
    near_y, near_x = np.floor(y) + [[[0]], [[0]], [[1]], [[1]]], np.floor(x) + [[[0]], [[1]]] * 2
    values, inside = _pixels(as_float(image), near_y, near_x)
    weights = values.new_tensor((1 - abs(y - near_y)) * (1 - abs(x - near_x)) * inside)
    blend = (values * weights).sum(-3)
    if fill is not None:
        # As in torchvision, the edge fades to black, and that fades to the fill.
        cover = weights.sum(0)
        blend = blend * cover + (1 - cover) * fill_values(fill, image)
    return as_dtype(blend, image.dtype)


def _pixels(image: Tensor, rows: Array, columns: Array) -> tuple[Tensor, Array]:
    """The pixels at these places, and which of the places lie in the image."""
    height, width = get_size(image)
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    places = np.where(inside, rows * width + columns, 0).astype(np.int64)
    values = image.flatten(-2).index_select(-1, as_tensor(places.ravel(), device=image.device))
    return values.unflatten(-1, places.shape), inside


@keeps_kind
def affine(
    img: Any,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: Range,
    interpolation: Interpolation = NEAREST,
    fill: Fill = None,
    center: Sequence[float] | None = None,
) -> Any:
    """Shear, turn clockwise and scale about `center`, and move by (x, y). Angles are in degrees."""
    matrix = _inverse_affine(img, angle, translate, scale, shear, center)
    return _warped(img, matrix, get_size(img), interpolation, fill)


@keeps_kind
def rotate(
    img: Any,
    angle: float,
    interpolation: Interpolation = NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> Any:
    """Turn anticlockwise by `angle` degrees. With `expand`, the result holds the whole image."""
    angle = real_number("angle", scalar(angle))
    height, width = size = get_size(img)
    if not isinstance(img, Tensor):
        method = pillow_filter(interpolation_mode(interpolation))
        return img.rotate(angle, method, expand, center, fillcolor=fill_values(fill, img))
    matrix = _inverse_affine(img, -angle, (0, 0), 1, 0, center)
    if expand:
        corners = np.round(matrix[1::-1] @ [[0, 0, width, width], [0, height] * 2, [1] * 4], 4)
        size = (np.ceil(corners.max(1)) - np.floor(corners.min(1))).astype(int).tolist()
        matrix = matrix @ _shift((width - size[1]) / 2, (height - size[0]) / 2)
    return _warped(img, matrix, size, interpolation, fill)


@keeps_kind
def perspective(
    img: Any,
    startpoints: Points,
    endpoints: Points,
    interpolation: Interpolation = BILINEAR,
    fill: Fill = None,
) -> Any:
    """The view in which four points, each (x, y), have moved to `endpoints`."""
    start, end = np.asarray(startpoints, np.float64), np.asarray(endpoints, np.float64)
    if start.shape != (4, 2) or end.shape != (4, 2):
        raise ArgumentError(f"perspective needs four (x, y) each, not {startpoints}, {endpoints}.")
    # Each pair of points gives two linear equations for the matrix's first eight entries.
    equations = []
    for (x, y), (u, v) in zip(end, start, strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    entries = np.linalg.lstsq(np.array(equations), start.ravel())[0].astype(np.float32)
    return _warped(img, np.append(entries, 1).reshape(3, 3), get_size(img), interpolation, fill)


def _angles(name: str, value: Range, lengths: tuple[int, ...] = (2,)) -> tuple[float, ...]:
    """The ends of one range of angles or two. A lone number `a` is (-a, a)."""
    if isinstance(value, Iterable):
        return reals(name, value, lengths)
    return -real_number(name, value, 0), float(value)


def _between(ends: Sequence[float]) -> float:
    return ends[0] + (ends[1] - ends[0]) * source().random()


class RandomRotation(Geometric):
    """`functional.rotate` by an angle in the range `degrees`. A lone number `a` is (-a, a)."""

    def __init__(
        self,
        degrees: Range,
        interpolation: Interpolation = NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
    ) -> None:
        super().__init__()
        self.degrees = _angles("degrees", degrees)
        self.interpolation = interpolation_mode(interpolation)
        self.expand = flag("expand", expand)
        self.center = None if center is None else reals("center", center, (2,))
        self.fill = 0 if fill is None else fill

    @staticmethod
    def get_params(degrees: Sequence[float]) -> float:
        """Draw an angle."""
        return _between(degrees)

    def make_params(self, flat_inputs: list[Any]) -> Any:
        return self.get_params(self.degrees)

    def transform(self, inpt: Any, params: Any) -> Any:
        return rotate(inpt, params, self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(Geometric):
    """`functional.affine` with values from these ranges.

    `translate` is the largest move in x and y, as shares of the size. `shear` is a range for x, or
    one for x and one for y.
    """

    def __init__(
        self,
        degrees: Range,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Range | None = None,
        interpolation: Interpolation = NEAREST,
        fill: Fill = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.degrees = _angles("degrees", degrees)
        self.translate = None if translate is None else reals("translate", translate, (2,), 0, 1)
        self.scale = None if scale is None else interval("scale", scale, 0)
        self.shear = None if shear is None else _angles("shear", shear, (2, 4))
        self.interpolation = interpolation_mode(interpolation)
        self.fill = 0 if fill is None else fill
        self.center = None if center is None else reals("center", center, (2,))

    @staticmethod
    def get_params(
        degrees: Sequence[float],
        translate: Sequence[float] | None,
        scale_ranges: Sequence[float] | None,
        shears: Sequence[float] | None,
        img_size: Sequence[int],
    ) -> tuple[float, tuple[int, ...], float, tuple[float, float]]:
        """Draw the angle, move, scale and shear for an image of (width, height)."""
        angle = _between(degrees)
        limits = () if translate is None else np.multiply(translate, img_size).tolist()
        move = tuple(round(_between((-limit, limit))) for limit in limits) or (0, 0)
        scale = 1.0 if scale_ranges is None else _between(scale_ranges)
        along_x = _between(shears) if shears else 0.0
        along_y = _between(shears[2:]) if shears and shears[2:] else 0.0
        return angle, move, scale, (along_x, along_y)

    def make_params(self, flat_inputs: list[Any]) -> Any:
        size = shared_size(flat_inputs)[::-1]
        return self.get_params(self.degrees, self.translate, self.scale, self.shear, size)

    def transform(self, inpt: Any, params: Any) -> Any:
        angle, move, scale, shear = params
        return affine(inpt, angle, move, scale, shear, self.interpolation, self.fill, self.center)


class RandomPerspective(Sometimes, Geometric):
    """With probability `p`, move each corner up to `distortion_scale` of the way to the middle."""

    def __init__(
        self,
        distortion_scale: float = 0.5,
        p: float = 0.5,
        interpolation: Interpolation = BILINEAR,
        fill: Fill = 0,
    ) -> None:
        super().__init__(p)
        self.distortion_scale = real_number("distortion_scale", distortion_scale, 0, 1)
        self.interpolation = interpolation_mode(interpolation)
        self.fill = 0 if fill is None else fill

    @staticmethod
    def get_params(width: int, height: int, distortion_scale: float) -> tuple[Points, Points]:
        """The corners, clockwise from the top left, and where they are drawn to go."""

        def near(edge: int, size: int) -> int:
            reach = int(distortion_scale * (size // 2))
            return max(edge - reach, 0) + int(source().integers(reach + 1))

        corners = [[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]]
        return corners, [[near(x, width), near(y, height)] for x, y in corners]

    def make_params(self, flat_inputs: list[Any]) -> Any:
        height, width = shared_size(flat_inputs)
        return self.get_params(width, height, self.distortion_scale)

    def transform(self, inpt: Any, params: Any) -> Any:
        return perspective(inpt, params[0], params[1], self.interpolation, self.fill)
