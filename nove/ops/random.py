"""Random tensors, and the streams that they are drawn from."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Self, Unpack

import numpy as np

from nove.autograd.primitive import Primitive, Spec
from nove.autograd.tensor import Tensor, dtype_of, methods, shape_of
from nove.backend.arguments import whole_number
from nove.backend.devices import DeviceLike, as_device, backend_on, create
from nove.backend.dtypes import (
    BY_NUMPY,
    FLOAT32,
    FLOAT64,
    INT64,
    LOW_PRECISION,
    Array,
    NumpyDType,
    compute_type,
    finfo,
    iinfo,
    is_floating,
    real_type,
)
from nove.backend.random import Stream, current_stream
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.kernels.random import fill_normal, move_to, position_of
from nove.ops.arguments import check_floating, check_inexact, require
from nove.ops.conversion import KEEP, Layout
from nove.ops.creation import Options, build, checked_shape, like, tensor
from nove.ops.op import op
from nove.ops.protocols import host_values
from nove.ops.sort import searchsorted

__all__ = [
    "Generator", "bernoulli", "get_rng_state", "initial_seed", "manual_seed", "multinomial",
    "normal", "rand", "rand_like", "randint", "randint_like", "randn", "randn_like", "randperm",
    "seed", "set_rng_state",
]  # fmt: skip

_UNSEEDED = 0x6E6F7665
_MANY = 1 << 15  # draws, which repay handing a stream's position to a kernel


class Generator:
    """A random stream of its own, to pass as `generator=`. Unseeded ones all start alike."""

    def __init__(self, device: DeviceLike = "cpu") -> None:
        self.device = as_device(device)
        self._stream = Stream(_UNSEEDED)

    def manual_seed(self, seed: int) -> Self:
        """Start again from `seed`."""
        self._stream.reseed(int(seed))
        return self

    def seed(self) -> int:
        """Start again from a seed that the operating system draws, and return it."""
        return self.manual_seed(Stream().seed).initial_seed()

    def initial_seed(self) -> int:
        """The seed that this stream started from."""
        return self._stream.seed

    def get_state(self) -> Tensor:
        """The stream's position, as a uint8 tensor."""
        return tensor(self._stream.get_state(), device="cpu")

    def set_state(self, new_state: Tensor) -> Self:
        """Go back to a position from `get_state`."""
        self._stream.set_state(host_values(new_state))
        self._stream.rewound_to = self._stream.get_state().tobytes().hex()
        return self


def stream_of(generator: Generator | None) -> Stream:
    """The stream for a `generator=` argument."""
    return current_stream() if generator is None else generator._stream


def _default_generator() -> Generator:
    generator = Generator()
    generator._stream = current_stream()
    return generator


def manual_seed(seed: int) -> Generator:
    """Seed nove's draws on every device. NumPy's and Python's own streams are left alone."""
    return _default_generator().manual_seed(seed)


def seed() -> int:
    """Seed nove's draws with a number from the operating system, and return it."""
    return _default_generator().seed()


def initial_seed() -> int:
    """The seed that nove's stream started from."""
    return current_stream().seed


def get_rng_state() -> Tensor:
    """The position of nove's stream, as a uint8 tensor."""
    return _default_generator().get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Go back to a position from `get_rng_state`."""
    _default_generator().set_state(new_state)


def _sampler(name: str, sample: Callable[..., Array]) -> Primitive:
    """Declare a primitive of `(shape, generator, ..., dtype, device)`.

    It draws with `sample(the device's generator, shape, ..., dtype)`.
    """

    def kernel(shape: tuple[int, ...], generator: Generator | None, *rest: Any) -> Array:
        *options, dtype, where = rest

        def make(xp: Any) -> Array:
            source = backend_on(where).generator(stream_of(generator).numpy)
            return xp.asarray(sample(source, shape, *options, dtype)).astype(dtype, copy=False)

        with np.errstate(all="ignore"):
            return create(where, make)

    return Primitive(name, kernel, lambda shape, *others: Spec(shape, others[-2]), draws=True)


def _drawn_type(dtype: NumpyDType) -> NumpyDType:
    if not is_floating(dtype):
        raise DTypeError(f"Uniform and normal draws are floats, not {dtype}; see randint.")
    return compute_type(dtype)


def _spread(values: Array, scale: float, shift: float) -> Array:
    if (scale, shift) != (1, 0):
        values *= scale
        values += shift
    return values


def _below_one(
    source: Any, shape: tuple[int, ...], scale: float, shift: float, dtype: NumpyDType
) -> Array:
    if dtype.kind == "c":
        return _below_one(source, (*shape, 2), scale, shift, real_type(dtype)).view(dtype)[..., 0]
    values = source.random(shape, dtype=_drawn_type(dtype))
    if dtype in LOW_PRECISION:  # rounding to the nearest could give 1, so round down instead
        values = values - values % (finfo(BY_NUMPY[dtype]).eps / 2)
    return _spread(values, scale, shift)


def _gaussian(
    source: Any, shape: tuple[int, ...], scale: float, shift: float, dtype: NumpyDType
) -> Array:
    if dtype.kind == "c":  # each part has half of the variance
        parts = _gaussian(source, (*shape, 2), scale * math.sqrt(0.5), shift, real_type(dtype))
        return parts.view(dtype)[..., 0]
    return _spread(_standard_normal(source, shape, _drawn_type(dtype)), scale, shift)


def _integers(source: Any, shape: tuple[int, ...], low: int, high: int, dtype: NumpyDType) -> Array:
    limits = iinfo(BY_NUMPY[dtype]) if dtype.kind in "iu" else None
    if limits and not limits.min <= low < high <= limits.max + 1:
        raise DTypeError(f"randint: {dtype} cannot hold the range [{low}, {high}).")
    return source.integers(low, high, shape)


def _standard_normal(source: Any, shape: tuple[int, ...], dtype: NumpyDType) -> Array:
    if math.prod(shape) < _MANY or dtype != FLOAT32 or type(source) is not np.random.Generator:
        return source.standard_normal(shape, dtype=dtype)
    values = np.empty(shape, dtype)
    with source.bit_generator.lock:
        fill_normal(values, position := position_of(source))
        move_to(source, position)
    return values


_uniform = _sampler("uniform", _below_one)
_normal = _sampler("normal", _gaussian)
_randint = _sampler("randint", _integers)
_randperm = _sampler("randperm", lambda source, shape, dtype: source.random(shape).argsort())

random_key = Primitive(
    "random_key", lambda: np.int64(current_stream().key()), lambda: Spec((), INT64), draws=True
)
"""63 random bits on the host, for a kernel that hashes them with each element's position."""


def rand(
    *sizes: Any,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Uniform draws from [0, 1)."""
    return build(_uniform, checked_shape(sizes, size), generator, 1, 0, **options)


def randn(
    *sizes: Any,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Draws from the standard normal distribution."""
    return build(_normal, checked_shape(sizes, size), generator, 1, 0, **options)


def rand_like(
    input: Tensor,
    *,
    generator: Generator | None = None,
    memory_format: Layout = KEEP,
    **options: Unpack[Options],
) -> Tensor:
    """`rand` with another tensor's shape, dtype and device."""
    return rand(input.shape, generator=generator, **like(input, options))


def randn_like(
    input: Tensor,
    *,
    generator: Generator | None = None,
    memory_format: Layout = KEEP,
    **options: Unpack[Options],
) -> Tensor:
    """`randn` with another tensor's shape, dtype and device."""
    return randn(input.shape, generator=generator, **like(input, options))


def randint(
    low: int = 0,
    high: Any = None,
    size: Any = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Uniform integers from [low, high). As `randint(high, size)` they start at 0."""
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    if size is None or low >= high:
        raise ArgumentError(f"randint needs low < high and a size, not {low}, {high} and {size}.")
    shape = checked_shape([size])
    return build(_randint, shape, generator, int(low), int(high), default=INT64, **options)


def randint_like(
    input: Tensor,
    low: int = 0,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    memory_format: Layout = KEEP,
    **options: Unpack[Options],
) -> Tensor:
    """`randint` with another tensor's shape, dtype and device."""
    return randint(low, high, input.shape, generator=generator, **like(input, options))


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """The integers below `n` in random order."""
    return build(_randperm, checked_shape([n]), generator, default=INT64, **options)


def _require(valid: Tensor | bool, message: str) -> None:
    if isinstance(valid, Tensor):
        require(valid, message)
    elif not valid:
        raise ArgumentError(message)


@op
def normal(
    mean: Tensor | float = 0.0,
    std: Tensor | float = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Normal draws, of `size` or of the shape of `mean` and `std`. They have no gradient."""
    mean, std = (x.detach() if isinstance(x, Tensor) else x for x in (mean, std))
    _require((std >= 0) | (std != std), "normal: std must not be negative.")
    template = mean + std
    if isinstance(template, Tensor):
        size, options = template.shape if size is None else size, like(template, options)
    if size is None:
        raise ArgumentError("normal needs a size, or a tensor as mean or std.")
    required = options.pop("requires_grad", False)
    return (randn(size, generator=generator, **options) * std + mean).requires_grad_(required)


def _uniform_like(x: Tensor, generator: Generator | None) -> Tensor:
    return rand(x.shape, generator=generator, dtype=BY_NUMPY[FLOAT64], device=x.device)


@op
def bernoulli_(
    input: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None
) -> Tensor:
    """Overwrite with 1 at probability `p`, and otherwise 0."""
    _require((p >= 0) & (p <= 1), "bernoulli: probabilities must be in [0, 1].")
    return input.copy_(_uniform_like(input, generator) < p)


def bernoulli(input: Tensor, *, generator: Generator | None = None) -> Tensor:
    """1 with each element's probability, and otherwise 0."""
    return bernoulli_(input.new_empty(input.shape), input, generator=generator)


@op
def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Indices drawn in proportion to a vector of weights, or to each row of a matrix."""
    check_floating("multinomial", input)
    if input.ndim not in (1, 2):
        raise ShapeError(f"multinomial needs a vector or a matrix, not shape {shape_of(input)}.")
    weights = input.detach().double()
    _require(
        (weights >= 0) & (weights < math.inf), "multinomial: a weight is negative, infinite or NaN."
    )
    needed = 1 if replacement else num_samples
    enough = num_samples >= 1 and (weights > 0).sum(-1) >= needed
    _require(enough, f"multinomial cannot draw {num_samples}: too few weights are positive.")
    if not replacement:
        # Each index waits an exponential time at its weight's rate, and the earliest are drawn.
        waits = -(-_uniform_like(weights, generator)).log1p() / weights
        return waits.topk(num_samples, largest=False).indices
    totals = weights.cumsum(-1)
    spots = _uniform_like(weights.new_empty(*weights.shape[:-1], num_samples), generator)
    return searchsorted(totals / totals[..., -1:], spots, right=True)


def _refill(
    x: Tensor, draw: Primitive, scale: float, shift: float, generator: Generator | None
) -> Tensor:
    check_inexact("A random fill", x)
    dtype = compute_type(dtype_of(x))
    return x.copy_(draw(shape_of(x), generator, float(scale), float(shift), dtype, x.device))


def uniform_(
    input: Tensor, low: float = 0.0, /, to: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Overwrite with uniform draws from [low, to)."""
    if not low <= to:
        raise ArgumentError(f"uniform_ needs its lower bound first, not {low} and {to}.")
    return _refill(input, _uniform, to - low, low, generator)


def normal_(
    input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Overwrite with normal draws."""
    if not std >= 0:
        raise ArgumentError(f"normal_: std must be at least 0, not {std}.")
    return _refill(input, _normal, std, mean, generator)


@op
def random_(
    input: Tensor, *bounds: int | None, to: int | None = None, generator: Generator | None = None
) -> Tensor:
    """Overwrite with uniform integers: `random_(low, to)`, or from 0 as `random_(to)`.

    With no upper bound they reach as far as the dtype holds every integer.
    """
    if input.is_floating_point():
        most = round(2 / finfo(input.dtype).eps)
        least = -most
    elif dtype_of(input).kind == "b":
        least, most = 0, 1
    else:
        least, most = iinfo(input.dtype).min, iinfo(input.dtype).max
    if len(given := bounds if to is None else (*bounds, to)) > 2:
        raise ArgumentError(f"random_ takes at most two bounds, not {given}.")
    start, end = (0, *given)[-2:] if given else (0, None)
    low = whole_number("random_: low", start, least, most)
    high = most + 1 if end is None else whole_number("random_: to", end, low + 1, most + 1)
    return input.copy_(randint(low, high, input.shape, generator=generator, device=input.device))


@methods
class RandomMethods:
    """Random draws as methods."""

    bernoulli = bernoulli
    bernoulli_ = bernoulli_
    multinomial = multinomial
    random_ = random_
    uniform_ = uniform_
    normal_ = normal_
