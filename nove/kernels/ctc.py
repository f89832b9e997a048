"""Connectionist temporal classification: sums over the alignments of labels with frames.

A target of L labels has 2L + 1 states: its labels, with a blank before, between and after them.
From one frame to the next a path stays, moves on one state, or skips a blank between two labels
that differ. `states` is `(N, S)` and holds each state's class; `last` is each target's last state.
All probabilities are logarithms.
"""

from math import inf

import numpy as np

from nove.backend.devices import namespace
from nove.backend.dtypes import Array
from nove.kernels.indexing import gather, gather_backward


def _emissions(logs: Array, states: Array, frames: Array, last: Array) -> Array:
    """`(T + 1, N, S)`. After its own frames, an example's paths can only be in its last state."""
    xp, (steps, batch, _), count = namespace(logs), logs.shape, states.shape[1]
    found = xp.empty((steps + 1, batch, count), logs.dtype)
    found[:steps] = gather(logs, xp.broadcast_to(states, (steps, batch, count)), 2, None)
    places = xp.arange(count) - last[:, None]
    ended = (xp.arange(steps + 1)[:, None] >= frames)[..., None]
    waiting = xp.where(places == 0, 0, -inf).astype(logs.dtype)
    return xp.where(ended | (places > 0), xp.where(ended, waiting, -inf), found)


def _arrivals(emissions: Array, states: Array, first: Array) -> Array:
    """The probability of reaching each state at each frame, before that frame's emission."""
    xp, (batch, count), dtype = namespace(emissions), states.shape, emissions.dtype
    skips = xp.full((batch, count), -inf, dtype)
    skips[:, 2:] = xp.where(states[:, 2:] == states[:, :-2], -inf, 0)
    previous = xp.full((batch, count + 2), -inf, dtype)
    previous[:, 2:] = xp.where(xp.arange(count) == first[:, None], 0, -inf)
    arrivals, ways = xp.empty(emissions.shape, dtype), xp.empty((3, batch, count), dtype)
    for step in range(len(emissions)):
        ways[0], ways[1], ways[2] = previous[:, 2:], previous[:, 1:-1], previous[:, :-2] + skips
        peak = xp.maximum(ways.max(axis=0), np.finfo(dtype).min)
        ways -= peak
        arrivals[step] = xp.log(xp.exp(ways).sum(axis=0)) + peak
        previous[:, 2:] = arrivals[step] + emissions[step]
    return arrivals


@np.errstate(all="ignore")
def ctc(logs: Array, states: Array, frames: Array, last: Array) -> tuple[Array, Array]:
    """Each example's loss, and the probability of reaching each state at each frame."""
    xp = namespace(logs)
    arrivals = _arrivals(_emissions(logs, states, frames, last), states, xp.zeros_like(last))
    return -arrivals[-1][xp.arange(len(last)), last], arrivals


@np.errstate(all="ignore")
def ctc_backward(
    grad: Array,
    logs: Array,
    states: Array,
    frames: Array,
    last: Array,
    losses: Array,
    arrivals: Array,
    zero_infinity: bool,
) -> Array:
    """The gradient of the logits, if `logs` is their `log_softmax`, as PyTorch defines it."""
    xp, emissions = namespace(logs), _emissions(logs, states, frames, last)[:-1]
    onwards = _arrivals(emissions[::-1, :, ::-1], states[:, ::-1], states.shape[1] - 1 - last)
    shares = xp.exp(arrivals[:-1] + emissions + onwards[::-1, :, ::-1] + losses[:, None])
    by_class = gather_backward(shares, xp.broadcast_to(states, shares.shape), 2, logs.shape[2])
    counts = xp.arange(len(logs))[:, None] < frames
    impossible = losses == inf
    scale = xp.where(impossible, np.nan, grad)
    counts = counts & ~impossible if zero_infinity else counts
    return xp.where(counts[..., None], (xp.exp(logs) - by_class) * scale[:, None], 0)
