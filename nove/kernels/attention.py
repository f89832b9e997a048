"""Scaled dot-product attention.

`query` is `(B, H, L, D)`, `key` `(B, G, S, D)` and `value` `(B, G, S, E)`, where each run of
`H / G` query heads shares a key head. `mask` is None or is added to the scores, and has four
dimensions that broadcast to `(B, H, L, S)`. With `causal`, query i sees keys 0 to i.
If `p` is not 0, the `(B, H, L, S)` weights go through the `dropout` kernel, keyed by `seed`.
In half precision a stand-in may drop other weights, if its `attention_dropout` says which.
"""

from math import inf
from typing import Any

from nove.backend.devices import namespace
from nove.backend.dtypes import Array, compute_type
from nove.backend.table import exact_kernel, expects, kernel
from nove.kernels.dropout import dropout
from nove.kernels.linalg import matmul

_INPUTS: dict[str, Any] = {
    "query": "B H L D",
    "key": "B G S D",
    "value": "B G S E",
    "mask": "B|1 H|1 L|1 S|1?",
}


def heads_share_evenly(H: int, G: int) -> bool:
    """Whether each of the `G` key heads serves the same number of the `H` query heads."""
    return H % G == 0 if G else H == 0


def _grouped(x: Array, key: Array) -> Array:
    """`(B, H, L, ...)` as `(B, G, H / G * L, ...)`, so that one product serves a group."""
    batch, heads, length, width = x.shape
    return x.reshape(batch, key.shape[1], heads // key.shape[1] * length, width)


def _scores(query: Array, key: Array, mask: Array | None, causal: bool, scale: float) -> Array:
    xp = namespace(query)
    length, keys = query.shape[2], key.shape[2]
    scores = matmul(_grouped(query, key), key.swapaxes(2, 3)).reshape(*query.shape[:3], keys)
    scores *= scale
    if mask is not None:
        scores += mask
    if causal:
        scores = xp.where(xp.arange(keys) > xp.arange(length)[:, None], -inf, scores)
    return scores


@expects(**_INPUTS, where=heads_share_evenly)
@kernel
def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    causal: bool,
    scale: float,
    p: float = 0.0,
    seed: int = 0,
) -> tuple[Array, Array]:
    """The `(B, H, L, E)` result, and `(B, H, L, 2)`: each row's top score and 1 / sum(exp).

    The two are kept apart because their log-sum-exp loses the sum beside a mask of -1e38.
    A row that is wholly masked gives zeros in all three.
    """
    xp = namespace(query)
    scores = _scores(query, key, mask, causal, scale)
    peak = scores.max(axis=3, keepdims=True)
    blind = peak == -inf
    peak = xp.where(blind, 0, peak)
    weights = xp.exp(scores - peak)
    share = xp.where(blind, 0, 1 / weights.sum(axis=3, keepdims=True))
    weights = dropout(weights, p, seed) if p else weights
    out = matmul(_grouped(weights, key), value).reshape(*query.shape[:3], value.shape[3])
    return out * share, xp.concatenate([peak, share], axis=3)


@expects(**_INPUTS, grad="B H L E", out="B H L E", statistics="B H L 2", where=heads_share_evenly)
@kernel
def attention_backward(
    grad: Array,
    query: Array,
    key: Array,
    value: Array,
    out: Array,
    statistics: Array,
    mask: Array | None,
    causal: bool,
    scale: float,
    p: float = 0.0,
    seed: int = 0,
) -> tuple[Array, Array, Array]:
    """Gradients of query, key and value, from both results of `attention`."""
    scores = _scores(query, key, mask, causal, scale)
    weights = namespace(query).exp(scores - statistics[..., :1]) * statistics[..., 1:]
    weights, expected = _grouped(weights, key), (grad * out).sum(axis=3, keepdims=True)
    grad = _grouped(grad, key)
    weight_grad = matmul(grad, value.swapaxes(2, 3))
    weight_grad = dropout(weight_grad, p, seed) if p else weight_grad
    score_grad = weights * (weight_grad - _grouped(expected, key)) * scale
    return (
        matmul(score_grad, key).reshape(query.shape),
        matmul(score_grad.swapaxes(2, 3), _grouped(query, key)),
        matmul((dropout(weights, p, seed) if p else weights).swapaxes(2, 3), grad),
    )


@expects(**_INPUTS, where=heads_share_evenly)
@exact_kernel
def attention_dropout(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    causal: bool,
    scale: float,
    p: float,
    seed: int,
) -> Array:
    """`(B, H, L, S)`: what `attention` with these arguments multiplies its weights by."""
    shape = *query.shape[:3], key.shape[2]
    return dropout(namespace(query).ones(shape, compute_type(query.dtype)), p, seed)
