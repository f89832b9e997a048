"""Fused attention by cuDNN, for float16 and bfloat16 with no dropout and only the causal mask."""

from typing import Any

from nove.backend.devices import namespace
from nove.backend.dtypes import FLOAT32, Array
from nove.kernels import attention as portable
from nove_cuda import graphs
from nove_cuda.launch import Unsupported, stand_in

_BY_TOKEN = 0, 2, 1, 3  # how a projection leaves its heads, and how the next one wants them
_BY_HEAD = 0, 1, 2, 3
_WIDEST_HEAD = 128


def _check(query: Array, value: Array, mask: Array | None, p: float) -> None:
    fits = all(n % 8 == 0 and n <= _WIDEST_HEAD for n in (query.shape[3], value.shape[3]))
    if mask is not None or p or query.dtype == FLOAT32 or not fits:
        raise Unsupported


def _define(graph: Any, settings: tuple[bool, float], q: Any, k: Any, v: Any) -> Any:
    causal, scale = settings
    return graph.sdpa(q=q, k=k, v=v, generate_stats=True, attn_scale=scale, use_causal_mask=causal)


def _define_backward(graph: Any, settings: tuple[bool, float], *tensors: Any) -> Any:
    causal, scale = settings
    return graph.sdpa_backward(
        **dict(zip(("dO", "q", "k", "v", "o", "stats"), tensors, strict=True)),
        attn_scale=scale,
        use_causal_mask=causal,
        use_deterministic_algorithm=True,
    )


@stand_in(portable.attention, operands=3)
def _attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    causal: bool,
    scale: float,
    p: float = 0.0,
    seed: int = 0,
) -> tuple[Array, Array]:
    _check(query, value, mask, p)
    xp, rows = namespace(query), query.shape[:3]
    outputs = [
        graphs.Slot((*rows, value.shape[3]), _BY_TOKEN, query.dtype),
        graphs.Slot((*rows, 1), _BY_HEAD, FLOAT32),
    ]
    inputs = [(x, _BY_TOKEN) for x in (query, key, value)]
    out, log_sum = graphs.run(_define, (causal, scale), inputs, outputs)
    # exp(score - log_sum) * 1 is the weight that the definition's own two statistics give.
    return out, xp.concatenate([log_sum, xp.ones_like(log_sum)], axis=3)


@stand_in(portable.attention_backward, operands=5)
def _attention_backward(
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
) -> tuple[Array, ...]:
    _check(query, value, mask, p)
    log_sum = statistics[..., :1] - namespace(query).log(statistics[..., 1:])
    inputs = [*((x, _BY_TOKEN) for x in (grad, query, key, value, out)), (log_sum, _BY_HEAD)]
    outputs = [graphs.Slot(x.shape, _BY_TOKEN, x.dtype) for x in (query, key, value)]
    return tuple(graphs.run(_define_backward, (causal, scale), inputs, outputs))
