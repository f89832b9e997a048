"""Rotary positions: each pair of a head's features is rotated by an angle for its position."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nove.autograd.tensor import Tensor, shape_of
from nove.backend import dtypes
from nove.backend.arguments import is_real
from nove.models.config import Options
from nove.ops.protocols import constant
from nove.ops.rotary import rotate

Freqs: TypeAlias = NDArray[np.float64]
"""The frequency of each pair, in radians a position."""


class Rotation(NamedTuple):
    """The rotation for some positions, computed once for all the layers."""

    cos: Tensor
    sin: Tensor
    """Negated in its first half."""

    def __call__(self, x: Tensor) -> Tensor:
        """Rotate `(batch, heads, length, width)`. Features past the rotary width are kept."""
        return rotate(x, self.cos, self.sin)


class Rotary:
    """A config's rotary positions. It is no Module, so that casting a model cannot round it."""

    kind = "default"

    def __init__(
        self, options: Options, head_width: int, partial: float | None, theta: float = 10000.0
    ) -> None:
        """`partial` is the default share of a head that is rotated. None demands all of it."""
        options.refuse("rope_interleaved")
        older = options.values.get("rope_scaling")
        rope = options.section("rope_scaling" if older else "rope_parameters")
        for name, value in rope.values.items():
            if isinstance(value, Mapping):
                raise rope.refusal(name, "this family has one set of rotary options for all layers")
        holder = rope if "rope_theta" in rope.values else options
        if holder.values.get("rope_theta", 1) is None:
            raise holder.refusal(
                "rope_theta", "give the number that it was trained with, often 10000"
            )
        self.base = base = rope.positive("rope_theta", options.positive("rope_theta", theta))
        share = options.fraction("partial_rotary_factor", partial or 1.0)
        self.width = int(head_width * rope.fraction("partial_rotary_factor", share))
        if self.width % 2 or not self.width:
            why = f"{self.width} of a head's {head_width} features are rotary, and they go in pairs"
            raise options.refusal("partial_rotary_factor", why)
        if partial is None and self.width != head_width:
            raise options.refusal("partial_rotary_factor", "this family rotates all of a head")
        key = "rope_type" if rope.values.get("rope_type") else "type"  # the older spelling
        self.kind = kind = rope.choice(key, "default", _SCALINGS)
        plain = base ** -(np.arange(0, self.width, 2) / self.width)
        if kind in ("llama3", "yarn", "longrope"):
            rope = _with_context(rope, options, kind)
        freqs, self._gain = _SCALINGS[kind](rope, plain, base)
        self._speeds, self.values = _signed(freqs), dict(rope.values)
        if kind == "longrope":
            self._long_speeds = _signed(plain / _factors(rope, "long_factor", len(plain)))
            self._limit = rope.size("original_max_position_embeddings")
        elif kind == "dynamic":
            self._factor = rope.positive("factor")
            self._limit = options.size("max_position_embeddings", 2048)
            powers = np.arange(0, self.width, 2) / max(self.width - 2, 1)
            self._powers = -np.tile(powers, 2).astype(np.float32)

    @property
    def short_context(self) -> int | None:
        """With LongRoPE, the length of the longest sequence that has the short factors."""
        return self._limit if self.kind == "longrope" else None

    @property
    def freqs(self) -> NDArray[np.float32]:
        """The frequency of each pair, after any scaling."""
        return self._speeds[self.width // 2 :]

    def at(
        self, positions: Tensor, dtype: dtypes.dtype, lengths: Callable[[Tensor], Tensor]
    ) -> Rotation:
        """The rotation for `(batch, length)` positions, whose sequences have these `lengths`."""
        freqs = constant(self._speeds, dtypes.FLOAT32, positions.device)
        if self.kind in ("longrope", "dynamic"):
            freqs = self._for_lengths(freqs, lengths(positions)[:, None, :, None])
        batch, length = shape_of(positions)
        angles = positions.reshape(batch, 1, length, 1).float() * freqs
        cos, sin = angles.cos(), angles.sin()
        if self._gain != 1:
            cos, sin = cos * self._gain, sin * self._gain
        return Rotation(cos.to(dtype), sin.to(dtype))

    def _for_lengths(self, freqs: Tensor, lengths: Tensor) -> Tensor:
        if self.kind == "longrope":
            long = constant(self._long_speeds, dtypes.FLOAT32, freqs.device)
            return long.where(lengths > self._limit, freqs)
        # Dynamic NTK: the base is multiplied by `stretch ** (width / (width - 2))`.
        stretch = (lengths - self._limit).clamp(min=0).float() * (self._factor / self._limit) + 1
        return freqs * stretch ** constant(self._powers, dtypes.FLOAT32, freqs.device)


def _signed(freqs: Freqs) -> NDArray[np.float32]:
    """The cosine is even and the sine odd, so negating a half gives `Rotation.sin` its signs."""
    return np.concatenate([-freqs, freqs]).astype(np.float32)


def _with_context(rope: Options, options: Options, kind: str) -> Options:
    """The section with its original context. As in transformers, the top level's comes first."""
    name, context = (
        "original_max_position_embeddings",
        options.size("max_position_embeddings", 2048),
    )
    original = options.size(name, rope.size(name, context))
    unstated = rope.values.get("factor", None if kind == "longrope" else 1) is None
    factor = {"factor": context / original} if unstated else {}
    return rope.updated({name: original, **factor})


def _interpolated(rope: Options, freqs: Freqs, share: Freqs | float) -> Freqs:
    """Each frequency, moved by its `share` of the way to being divided by `factor`."""
    share = np.clip(share, 0, 1)
    return freqs * (1 - share + share / rope.positive("factor"))


def _llama3(rope: Options, freqs: Freqs, base: float) -> tuple[Freqs, float]:
    turns = freqs * rope.size("original_max_position_embeddings") / math.tau
    few, many = rope.positive("low_freq_factor"), rope.positive("high_freq_factor")
    return _interpolated(rope, freqs, (many - turns) / (many - few or 1e-9)), 1.0


def _yarn(rope: Options, freqs: Freqs, base: float) -> tuple[Freqs, float]:
    rope.refuse("mscale", "mscale_all_dim")
    pairs, context = len(freqs), rope.size("original_max_position_embeddings")
    # The pairs that make `beta_fast` and `beta_slow` turns over the original context.
    first, last = (
        pairs * math.log(context / (turns * math.tau), base)
        for turns in (rope.positive("beta_fast", 32), rope.positive("beta_slow", 1))
    )
    if rope.flag("truncate", "truncate" not in rope.values):  # transformers takes null for false
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    share = (np.arange(pairs, dtype=np.float64) - first) / (last - first or 0.001)
    gain = 1 + 0.1 * math.log(max(rope.positive("factor"), 1))
    return _interpolated(rope, freqs, share), rope.positive("attention_factor", gain)


def _factors(rope: Options, name: str, pairs: int) -> Freqs:
    values = rope.values.get(name)
    listed = isinstance(values, list | tuple) and len(values) == pairs
    if not listed or not all(is_real(value) and 0 < value < math.inf for value in values or ()):
        raise rope.refusal(name, f"it must be {pairs} positive numbers")
    return np.array(values, np.float64)


def _longrope(rope: Options, freqs: Freqs, base: float) -> tuple[Freqs, float]:
    rope.refuse("short_mscale", "long_mscale")
    context = rope.size("original_max_position_embeddings", least=2)
    gain = math.sqrt(1 + math.log(max(rope.positive("factor"), 1), context))
    short = freqs / _factors(rope, "short_factor", len(freqs))
    return short, rope.positive("attention_factor", gain)


_SCALINGS: dict[str, Callable[[Options, Freqs, float], tuple[Freqs, float]]] = {
    "default": lambda rope, freqs, base: (freqs, 1.0),
    "linear": lambda rope, freqs, base: (_interpolated(rope, freqs, 1.0), 1.0),
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
    "dynamic": lambda rope, freqs, base: (freqs, 1.0),
}
