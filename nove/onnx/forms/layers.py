"""Products, norms and attention."""

from __future__ import annotations

import math
import string
from collections.abc import Callable, Sequence
from typing import Any

from nove.backend.dtypes import is_floating
from nove.kernels.quantized import unpack
from nove.onnx.forms.layout import permute, span
from nove.onnx.graph import Graph, Value
from nove.onnx.sizes import Inexpressible


def _factor(x: Value) -> Any:
    return x if is_floating(x.dtype) else x.wide()


def _linear(g: Graph, x: Value, weight: Value, bias: Value | None) -> Any:
    weight, bias = weight.to(x.dtype), None if bias is None else bias.to(x.dtype)
    if x.ndim == 2:
        return g.op("Gemm", x, weight, *[bias] * (bias is not None), transB=1)
    y = x @ permute(g, weight, [1, 0])
    return y if bias is None else y + bias


def _matmul(g: Graph, a: Value, b: Value) -> Any:
    # ONNX Runtime's product of a transposed matrix and a vector is wrong, so no vector is left.
    left = g.op("Unsqueeze", a, axes=[0]) if a.ndim == 1 else a
    right = g.op("Unsqueeze", b, axes=[1]) if b.ndim == 1 else b
    added = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
    y = _factor(left) @ _factor(right)
    return g.op("Squeeze", y, axes=added) if added else y


def _dequantize(g: Graph, packed: Value, kind: str, width: int) -> Any:
    if packed.name not in g.arrays:
        raise Inexpressible("its weight is computed from the inputs")
    return g.stored(f"{packed.name}.float", unpack(g.arrays[packed.name], kind, width))


def _contract(g: Graph, a: Value, b: Value, labels: Sequence[Sequence[Any]]) -> Any:
    """An axis of size 1 has no label."""
    letters = dict(zip(dict.fromkeys([*labels[0], *labels[1]]), string.ascii_letters, strict=False))
    terms = ["".join(letters[label] for label in each if label is not None) for each in labels]
    units = [[at for at, label in enumerate(each) if label is None] for each in labels]
    a, b = (
        g.op("Squeeze", _factor(x), axes=axes) if axes else _factor(x)
        for x, axes in zip((a, b), units, strict=False)
    )
    y = g.op("Einsum", a, b, equation="{},{}->{}".format(*terms))
    return g.op("Unsqueeze", y, axes=units[2]) if units[2] else y


def _affine(x: Any, weight: Value | None, bias: Value | None) -> Any:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _or_full(g: Graph, x: Value | None, fill: int, shape: Sequence[Any], dtype: Any) -> Any:
    return g.expand(g.tensor(fill, dtype), shape) if x is None else x.to(dtype)


def _by_root_mean_square(g: Graph, x: Any, axes: Sequence[int], eps: float) -> Any:
    return x / g.op("Sqrt", g.reduce("Mean", x**2, axes) + eps)


def _layer_norm(g: Graph, x: Value, weight: Any, bias: Any, shape: Sequence[Any], eps: Any) -> Any:
    axes = [*range(-len(shape), 0)]
    if g.has("LayerNormalization"):
        scale, shift = _or_full(g, weight, 1, shape, x.dtype), _or_full(g, bias, 0, shape, x.dtype)
        y = g.op("LayerNormalization", x, scale, shift, axis=axes[0], epsilon=eps)
    else:
        centred = x.wide() - g.reduce("Mean", x.wide(), axes)
        y = _affine(_by_root_mean_square(g, centred, axes, eps), weight, bias)
    return [y, None, None]


def _rms_norm(g: Graph, x: Value, weight: Any, shape: Sequence[Any], eps: Any) -> Any:
    if g.has("RMSNormalization"):
        scale = _or_full(g, weight, 1, shape, x.dtype)
        return [g.op("RMSNormalization", x, scale, axis=-len(shape), epsilon=eps), None]
    normal = _by_root_mean_square(g, x.wide(), range(-len(shape), 0), eps)
    return [_affine(normal, weight, None), None]


def _by_channel(g: Graph, x: Value, *vectors: Value | None) -> list[Any]:
    shape = x.shape[1], *[1] * (x.ndim - 2)
    return [None if each is None else g.reshape(each, shape) for each in vectors]


def _batch_norm(
    g: Graph, x: Value, weight: Any, bias: Any, mean: Value, rstd: Value, eps: Any, own: bool
) -> Any:
    _, variance, _ = rstd.origin  # it is `inverse_std(variance, eps)`
    scale, shift = (_or_full(g, *pair, x.shape[1:2], x.dtype) for pair in ((weight, 1), (bias, 0)))
    statistics = mean.to(x.dtype), variance.to(x.dtype)
    return g.op("BatchNormalization", x, scale, shift, *statistics, epsilon=eps)


def _group_norm(g: Graph, x: Value, weight: Any, bias: Any, groups: int, eps: Any) -> Any:
    is_instance_norm = groups == x.shape[1] and x.ndim > 2
    own = (weight, bias) if is_instance_norm else (None, None)
    scale, shift = (_or_full(g, each, 1 - at, [groups], x.dtype) for at, each in enumerate(own))
    rows = x if is_instance_norm else g.op("Reshape", x, [0, groups, -1])
    y = g.op("InstanceNormalization", rows, scale, shift, epsilon=eps)
    if not is_instance_norm:
        y = _affine(g.reshape(y, x.shape), *_by_channel(g, x, weight, bias))
    return [y, None, None]


def _with_heads(g: Graph, x: Value, heads: int) -> Any:
    """Keys or values with a head for each of the queries' heads."""
    batch, own, *matrix = x.shape
    if own in (1, heads):
        return x
    copies = g.op("Expand", g.op("Unsqueeze", x, axes=[2]), [1, 1, heads // own, 1, 1])
    return g.reshape(copies, (batch, heads, *matrix))


def _attention(
    g: Graph, q: Value, k: Value, v: Value, mask: Any, causal: bool, scale: Any, *_: Any
) -> Any:
    keys, values = (_with_heads(g, x, q.shape[1]) for x in (k, v))
    scores = (q.wide() @ permute(g, keys.wide(), [0, 1, 3, 2])) * scale
    bias = mask
    if causal:
        is_later = g.arange(k.shape[2]) > g.arange(q.shape[2], 1)
        bias = g.where(is_later, -math.inf, g.tensor(0 if mask is None else mask, scores.dtype))
    y = g.op("Softmax", scores if bias is None else scores + bias, axis=-1).to(v.dtype) @ values
    if mask is not None:  # a query that sees no key gives zeros
        y = g.where(g.reduce("Max", bias, [3]) == -math.inf, 0, y)
    return [y, None]


def _rotate(g: Graph, x: Value, cos: Value, sin: Value) -> Any:
    width = cos.shape[3]
    halves = span(g, x, 3, width // 2, width), span(g, x, 3, 0, width // 2)
    turning = x if width == x.shape[3] else span(g, x, 3, 0, width)
    turned = turning * cos + g.op("Concat", *halves, axis=3) * sin
    return turned if turning is x else g.op("Concat", turned, span(g, x, 3, width), axis=3)


FORMS: dict[str, Callable[..., Any]] = {
    "attention": _attention,
    "batch_norm": _batch_norm,
    "contract": _contract,
    "dequantize": _dequantize,
    "group_norm": _group_norm,
    "layer_norm": _layer_norm,
    "linear": _linear,
    "matmul": _matmul,
    "quantized_linear": lambda g, x, packed, kind, bias: _linear(
        g, x, _dequantize(g, packed, kind, x.shape[-1]), bias
    ),
    "rms_norm": _rms_norm,
    "rotate": _rotate,
}
