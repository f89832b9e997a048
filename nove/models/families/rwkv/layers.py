"""What the versions of RWKV share: the token shift, the channel mix and the WKV state."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from nove import nn
from nove.autograd.tensor import Tensor
from nove.models.config import ModelConfig
from nove.models.decoder import Cache
from nove.nn import init
from nove.ops.creation import linspace, zeros
from nove.ops.join import cat
from nove.ops.wkv import wkv


class Pass:
    """One forward pass: where the layers' states are kept, and what layers hand to later ones."""

    def __init__(self, cache: Cache | None) -> None:
        self._cache = cache
        self.first_value: Tensor | None = None

    def recur(self, name: str, function: Callable[..., tuple[Tensor, Any]], *x: Tensor) -> Tensor:
        """`function(state, *x)`, from the state kept under `name`, or with no cache from None."""
        cache = self._cache
        return function(None, *x)[0] if cache is None else cache.recur(name, function, *x)


def _shift(last: Tensor | None, x: Tensor) -> tuple[Tensor, Tensor]:
    first = x.new_zeros(x[:, :1].shape) if last is None else last
    return first if x.shape[1] == 1 else cat([first, x[:, :-1]], 1), x[:, -1:]


class Mixer(nn.Module):
    """Half of a block. It sees each token blended with the one before."""

    def __init__(self, config: ModelConfig, name: str) -> None:
        super().__init__()
        self._name, self._placement = name, config.placement
        self.width = config.size("hidden_size")

    def _ramp(self, start: float, end: float, *shape: int) -> nn.Parameter:
        """Values that differ evenly over the channels, to give each its own time scale."""
        shape = shape or (1, 1, self.width)
        values = linspace(start, end, math.prod(shape), **self._placement)
        return nn.Parameter(values.reshape(shape))

    def _matrix(self, *shape: int, spread: float = 0) -> nn.Parameter:
        param = nn.Parameter(zeros(shape, **self._placement))
        if spread:
            init.normal_(param, std=spread)
        return param

    def _linear(self, inputs: int, outputs: int, gain: float = 1) -> nn.Linear:
        layer = nn.utils.skip_init(nn.Linear, inputs, outputs, False, **self._placement)
        init.normal_(layer.weight, std=gain * inputs**-0.5)
        return layer

    def _previous(self, x: Tensor, run: Pass) -> Tensor:
        """Each position's token before, `(batch, length, width)`."""
        return run.recur(f"{self._name}.shift", _shift, x)


class FeedForward(Mixer):
    """The channel mix: a squared ReLU between two projections, gated before version 7."""

    def __init__(self, config: ModelConfig, name: str, version: int) -> None:
        super().__init__(config, name)
        inner = config.size("intermediate_size", 4 * self.width)
        self._shares = {6: ("time_maa_k", "time_maa_r"), 7: ("x_k",)}.get(
            version, ("time_mix_k", "time_mix_r")
        )
        self._of_previous = version >= 6  # earlier versions store the present token's share
        for share in self._shares:
            self.register_parameter(share, self._ramp(0, 1))
        self.key = self._linear(self.width, inner)
        self.receptance = self._linear(self.width, self.width) if version < 7 else None
        self.value = self._linear(inner, self.width, gain=0)

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        previous = self._previous(x, run)
        start, end = (x, previous) if self._of_previous else (previous, x)
        blends = [blend(start, end, getattr(self, share)) for share in self._shares]
        out = self.value(self.key(blends[0]).relu().square())
        return out if self.receptance is None else self.receptance(blends[1]).sigmoid() * out


def blend(start: Tensor, end: Tensor, share: Tensor) -> Tensor:
    """`start`, moved by `share` of the way to `end`."""
    return start + (end - start) * share


class HeadMixer(Mixer):
    """A time mix whose heads each keep a square matrix as their state, as from version 5 on."""

    time_state: nn.Parameter | None

    def __init__(self, config: ModelConfig, name: str) -> None:
        super().__init__(config, name)
        self.head_width = config.divisor("head_size", min(64, self.width), of=self.width)
        self.heads = self.width // self.head_width
        self.receptance = self._linear(self.width, self.width)
        self.key = self._linear(self.width, self.width, gain=0.1)
        self.value = self._linear(self.width, self.width)
        self.output = self._linear(self.width, self.width, gain=0)
        self.ln_x = nn.GroupNorm(self.heads, self.width, 64e-5, **config.placement)
        shape = self.heads, self.head_width, self.head_width
        trained = config.flag("time_state", False)
        self.register_parameter("time_state", self._matrix(*shape) if trained else None)

    @property
    def memory_name(self) -> str:
        """What a cache calls this layer's WKV state."""
        return f"{self._name}.memory"

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, self.head_width))

    def _wkv(self, inputs: Sequence[Tensor], read_after: bool, run: Pass) -> Tensor:
        """The WKV recurrence, given `nove.kernels.wkv`'s inputs by head."""

        def through(state: Tensor | None, *inputs: Tensor) -> tuple[Tensor, Tensor]:
            if state is None:
                shape = len(inputs[0]), self.heads, self.head_width, self.head_width
                trained = self.time_state  # files hold it with a row for each value feature
                state = inputs[0].new_zeros(shape) if trained is None else trained.mT.expand(shape)
            results, last = wkv(inputs, state, read_after)
            return results, last

        return run.recur(self.memory_name, through, *inputs)

    def _normalised(self, heads: Tensor, like: Tensor) -> Tensor:
        return self.ln_x(heads.reshape(-1, self.width).to(like.dtype)).reshape(like.shape)
