"""The memories of the RWKV models. Callers have checked the shapes, and `T` is at least 1."""

from __future__ import annotations

from collections.abc import Sequence

from nove.autograd.fused import fused
from nove.autograd.primitive import Primitive, Spec, is_exporting
from nove.autograd.tensor import Tensor
from nove.backend.devices import namespace
from nove.backend.dtypes import Array
from nove.kernels import wkv as kernels
from nove.ops.conversion import upcast
from nove.ops.join import cat, stack
from nove.ops.op import op
from nove.ops.selection import maximum


def _composed(inputs: Sequence[Tensor], state: Tensor, read_after: bool) -> list[Tensor]:
    results = []
    steps = zip(*(x.unsqueeze(-1).unbind(1) for x in inputs), strict=True)
    for query, decay, key, value, probe, erase in steps:
        earlier = state
        state = decay * state + erase * (probe * state).sum(2, True) + key * value.mT
        results.append((query * (state if read_after else earlier)).sum(2))
    return [stack(results, 1), state]


_wkv = fused(
    "wkv",
    kernels.wkv,
    lambda inputs, state, read_after: [Spec(inputs.shape[1:], inputs.dtype), state],
    lambda grad, last_grad, inputs, state, read_after: kernels.wkv_backward(
        inputs, state, grad, last_grad, read_after
    ),
    lambda inputs, state, read_after: _composed(inputs.unbind(), state, read_after),
    inputs=2,
    differentiable=2,
)


@op
def wkv(inputs: Sequence[Tensor], state: Tensor, read_after: bool) -> list[Tensor]:
    """The results and the last state, in at least float32, as `nove.kernels.wkv` defines them."""
    state = upcast(state)
    return _wkv(stack(inputs).to(state.dtype), state, read_after)


def _added(level: Tensor, sums: Tensor, other_level: Tensor, others: Tensor) -> list[Tensor]:
    """`exp(level) * sums + exp(other_level) * others`, in the same form and without overflow."""
    top = maximum(level, other_level).detach()
    return [top, (level - top).exp() * sums + (other_level - top).exp() * others]


def _summed_in_turn(level: Array, sums: Array, rate: Array) -> list[Array]:
    xp, level, sums = namespace(level), level.copy(), sums.copy()
    for t in range(1, level.shape[1]):
        earlier = level[:, t - 1] - rate
        top = xp.maximum(earlier, level[:, t])
        sums[:, :, t] *= xp.exp(level[:, t] - top)
        sums[:, :, t] += xp.exp(earlier - top) * sums[:, :, t - 1]
        level[:, t] = top
    return [level, sums]


_decaying_sums = Primitive(
    "decaying_sums", _summed_in_turn, lambda level, sums, rate: [level, sums]
)
"""For an export, whose steps must be the same for every length. It has no gradient."""


@op
def decaying_mean(
    key: Tensor, value: Tensor, rate: Tensor, bonus: Tensor, state: Sequence[Tensor] | None
) -> tuple[Tensor, list[Tensor]]:
    """RWKV-4's memory: for each channel of `(B, T, C)`, a mean of the values so far.

    Value i has the weight `exp(key[i] - (t - 1 - i) * rate)` at a later step t, and
    `exp(key[i] + bonus)` at its own. Also gives the state from which to go on.
    """
    key, value = upcast(key), upcast(value)
    terms = stack([value, value.new_ones(value.shape)])  # for the numerator and the denominator
    if state is None:
        state = key.new_full(key[:, :1].shape, -1e30), terms.new_zeros(terms[:, :, :1].shape)
    level, sums, gap = cat([state[0], key], 1), cat([state[1], terms], 2), 1
    if is_exporting():
        (level, sums), gap = _decaying_sums(level, sums, rate.reshape(-1)), level.shape[1]
    while gap < level.shape[1]:  # each pass doubles how far back every position has summed
        earlier = level[:, :-gap] - gap * rate, sums[:, :, :-gap]
        top, total = _added(*earlier, level[:, gap:], sums[:, :, gap:])
        level, sums = cat([level[:, :gap], top], 1), cat([sums[:, :, :gap], total], 2)
        gap *= 2
    _, (numerator, denominator) = _added(level[:, :-1], sums[:, :, :-1], key + bonus, terms)
    return numerator / denominator, [level[:, -1:], sums[:, :, -1:]]
