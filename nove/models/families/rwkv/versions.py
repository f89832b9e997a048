"""The time mix of each version: how a token writes to the layer's state, and reads from it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nove.autograd.tensor import Tensor
from nove.models.config import ModelConfig
from nove.models.families.rwkv.layers import HeadMixer, Mixer, Pass, blend
from nove.nn import functional as F
from nove.ops.conversion import upcast
from nove.ops.wkv import decaying_mean


class TimeMix4(Mixer):
    """Each channel keeps a weighted mean of its values, in which old ones decay at a fixed rate."""

    def __init__(self, config: ModelConfig, name: str) -> None:
        super().__init__(config, name)
        self.time_decay = self._ramp(-5, 3, self.width)
        self.time_first = self._ramp(-1.5, -0.5, self.width)
        self.time_mix_k, self.time_mix_v, self.time_mix_r = (self._ramp(0, 1) for _ in range(3))
        self.key = self._linear(self.width, self.width, gain=0.1)
        self.value = self._linear(self.width, self.width)
        self.receptance = self._linear(self.width, self.width)
        self.output = self._linear(self.width, self.width, gain=0)

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        previous = self._previous(x, run)
        key = self.key(blend(previous, x, self.time_mix_k))
        value = self.value(blend(previous, x, self.time_mix_v))
        gate = self.receptance(blend(previous, x, self.time_mix_r)).sigmoid()
        mean = run.recur(f"{self._name}.memory", self._through, key, value)
        return self.output(gate * mean.to(gate.dtype))

    def _through(
        self, state: Sequence[Tensor] | None, key: Tensor, value: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        return decaying_mean(key, value, upcast(self.time_decay).exp(), self.time_first, state)


class _Additive(HeadMixer):
    """Versions 5 and 6: the state decays and is added to, and the present token has a bonus."""

    def _read(self, blends: Sequence[Tensor], log_rate: Tensor, bonus: Tensor, run: Pass) -> Tensor:
        layers = self.key, self.value, self.receptance
        key, value, query = (self._by_head(f(x)) for f, x in zip(layers, blends, strict=False))
        decay, nothing = (
            (-upcast(log_rate).exp()).exp().expand(key.shape),
            key.new_zeros(key.shape),
        )
        past = self._wkv([query, decay, key, value, nothing, nothing], False, run)
        present = (upcast(query) * bonus * key).sum(-1, keepdim=True) * value
        return self._normalised(past + present, blends[0])


class TimeMix5(_Additive):
    """Fixed decay rates. 5.0 has no gate, and 5.0 and 5.1 have one rate for a whole head."""

    def __init__(self, config: ModelConfig, name: str) -> None:
        super().__init__(config, name)
        shape = (
            (self.heads,) if config.flag("rate_per_head", False) else (self.heads, self.head_width)
        )
        self.time_decay = self._ramp(-6, -1, *shape)
        self._log_bonus = config.flag("log_bonus", False)
        bonus = "time_first" if self._log_bonus else "time_faaaa"
        self.register_parameter(bonus, self._ramp(0.5, 0, *shape))
        self.gate = self._linear(self.width, self.width) if config.flag("gate", True) else None
        self._shares = [f"time_mix_{letter}" for letter in ("kvr" if self.gate is None else "kvrg")]
        for share in self._shares:
            self.register_parameter(share, self._ramp(0, 1))

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        previous, own = self._previous(x, run), self.get_parameter
        blends = [blend(previous, x, own(share)) for share in self._shares]
        bonus = upcast(own("time_first")).exp() if self._log_bonus else own("time_faaaa")
        rates, bonus = (values.reshape(self.heads, -1) for values in (self.time_decay, bonus))
        heads = self._read(blends, rates, bonus, run)
        return self.output(heads if self.gate is None else heads * F.silu(self.gate(blends[3])))


class TimeMix6(_Additive):
    """The blends and the decay rates depend on the token, through low-rank maps."""

    _SHARES = tuple(f"time_maa_{letter}" for letter in "wkvrg")

    def __init__(self, config: ModelConfig, name: str) -> None:
        super().__init__(config, name)
        mix_rank, decay_rank = config.size("mix_rank", 32), config.size("decay_rank", 64)
        self.time_maa_x = self._ramp(1, 0)
        for share in self._SHARES:
            self.register_parameter(share, self._ramp(1, 0))
        self.time_maa_w1 = self._matrix(self.width, 5 * mix_rank)
        self.time_maa_w2 = self._matrix(5, mix_rank, self.width, spread=0.01)
        self.time_decay = self._ramp(-6, -1)
        self.time_decay_w1 = self._matrix(self.width, decay_rank)
        self.time_decay_w2 = self._matrix(decay_rank, self.width, spread=0.01)
        self.time_faaaa = self._ramp(0.5, 0, self.heads, self.head_width)
        self.gate = self._linear(self.width, self.width)

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        previous = self._previous(x, run)
        codes = (blend(x, previous, self.time_maa_x) @ self.time_maa_w1).tanh().chunk(5, -1)
        for_rate, *blends = (
            blend(x, previous, getattr(self, share) + code @ up)
            for share, code, up in zip(self._SHARES, codes, self.time_maa_w2, strict=True)
        )
        change = (for_rate @ self.time_decay_w1).tanh() @ self.time_decay_w2
        rates = self._by_head(upcast(self.time_decay) + change)
        heads = self._read(blends, rates, self.time_faaaa, run)
        return self.output(heads * F.silu(self.gate(blends[3])))


class TimeMix7(HeadMixer):
    """A token also erases what the state holds under its key, and reads after it has written."""

    _SHARES = tuple(f"x_{letter}" for letter in "rwkvag")

    def __init__(self, config: ModelConfig, name: str) -> None:
        super().__init__(config, name)
        for share in self._SHARES:
            self.register_parameter(share, self._ramp(1, 0))
        self.w0, self.a0 = self._ramp(-6, -1), self._ramp(0, 0)
        self.w1, self.w2 = self._low_rank(config.size("decay_rank", 32))
        self.a1, self.a2 = self._low_rank(config.size("erase_rank", 32))
        self.g1, self.g2 = self._low_rank(config.size("gate_rank", 64))
        if name != "0.att":  # the first layer's values are the ones that the others turn to
            self.v0 = self._ramp(1, 1)
            self.v1, self.v2 = self._low_rank(config.size("value_rank", 32))
        self.k_k, self.k_a = self._ramp(0.85, 0.85), self._ramp(1, 1)
        self.r_k = self._matrix(self.heads, self.head_width)

    def _low_rank(self, rank: int) -> tuple[Tensor, Tensor]:
        return self._matrix(self.width, rank), self._matrix(rank, self.width, spread=0.1)

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        change = self._previous(x, run) - x
        r, w, k, v, a, g = (x + change * getattr(self, share) for share in self._SHARES)
        query, key, value = self.receptance(r), self.key(k), self.value(v)
        if run.first_value is None:
            run.first_value = value
        else:
            value = blend(value, run.first_value, (self.v0 + v @ self.v1 @ self.v2).sigmoid())
        rate = (upcast(self.w0) + (w @ self.w1).tanh() @ self.w2).sigmoid() * math.exp(-0.5)
        erasure = (self.a0 + a @ self.a1 @ self.a2).sigmoid()
        address = F.normalize(upcast(self._by_head(key * self.k_k)), dim=-1)
        key = key * (1 + (erasure - 1) * self.k_a)
        query, rate, key, value, erasure = map(self._by_head, (query, rate, key, value, erasure))
        inputs = query, (-rate).exp(), key, value, -address, address * erasure
        heads = self._normalised(self._wkv(inputs, True, run), x)
        present = ((query * key * self.r_k).sum(-1, keepdim=True) * value).flatten(2)
        return self.output((heads + present) * ((g @ self.g1).sigmoid() @ self.g2))
