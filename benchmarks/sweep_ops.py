"""The ops of `benchmarks.sweep`. A row is a function and its operands, written once for `lib`.

An operand is a shape such as "n c 3 3", whose letters take their lengths from the family's sizes.
It holds normal float32 values and needs a gradient, unless it starts with a kind: "mask: r c".
`benchmarks.sweep_cases` has the kinds. An operand may also be a function from the sizes to a layer.
"""

from typing import Any, NamedTuple

SIZES = "small", "medium", "large"
Lengths = dict[str, tuple[int, int, int]]


class Family(NamedTuple):
    """Related ops, with each letter's length at the three sizes."""

    lengths: Lengths
    ops: dict[str, tuple[Any, ...]]


# "r c" and "b m c" have 32 values, 64 thousand and 4 million. So has "n c h h".
_MATRIX = {"r": (4, 256, 4096), "c": (8, 256, 1024), "b": (2, 8, 32), "m": (2, 32, 128)}
_IMAGE = {"n": (1, 8, 16), "c": (2, 32, 64), "h": (4, 16, 64)}
X, CUBE, IMAGE = "r c", "b m c", "n c h h"


def _arithmetic(lib: Any, F: Any) -> Family:
    ops = {
        "add": (lambda x, y: x + y, X, X),
        "sub": (lambda x, y: x - y, X, X),
        "mul": (lambda x, y: x * y, X, X),
        "div": (lambda x, y: x / y, X, "positive: r c"),
        "pow": (lambda x, y: x**y, "positive: r c", X),
        "add-scalar": (lambda x: x + 1.5, X),
        "mul-scalar": (lambda x: x * 0.5, X),
        "scalar-sub": (lambda x: 1 - x, X),
        "pow-2": (lambda x: x**2, X),
        "pow-3": (lambda x: x**3, X),
        "mul-0d": (lambda x, y: x * y, X, ""),
        "add-row": (lambda x, y: x + y, X, "c"),
        "mul-row": (lambda x, y: x * y, X, "c"),
        "div-column": (lambda x, y: x / y, X, "positive: r 1"),
        "mul-middle": (lambda x, y: x * y, CUBE, "b 1 c"),
        "mul-outer": (lambda x, y: x * y, "r 1", "1 c"),
        "mul-short-rows": (lambda x, y: x * y.unsqueeze(-1), "r*c/8 8", "r*c/8"),
        "add-transposed": (lambda x, y: x + y.t(), X, "c r"),
        "mul-transposed": (lambda x, y: x.t() * y.t(), X, X),
        "mul-halves": (lambda x: lib.mul(*x.chunk(2, dim=-1)), X),
        "addcmul": (lambda x, y, z: lib.addcmul(x, y, z, value=0.5), X, X, X),
        "lerp": (lambda x, y: lib.lerp(x, y, 0.3), X, X),
        "add-in-place": (lambda x, y: x.add_(y, alpha=0.1), "constant: r c", "constant: r c"),
    }
    return Family(_MATRIX, ops)


def _unary(lib: Any, F: Any) -> Family:
    anywhere = "neg", "abs", "exp", "expm1", "sin", "cos", "atan", "erf", "floor"
    positive = "log", "log1p", "sqrt", "rsqrt", "reciprocal"
    ops = {name: (getattr(lib, name), X) for name in anywhere}
    ops |= {name: (getattr(lib, name), "positive: r c") for name in positive}
    return Family(_MATRIX, ops)


def _activations(lib: Any, F: Any) -> Family:
    names = "relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "softplus"
    names += "sigmoid", "logsigmoid", "tanh", "hardswish", "hardsigmoid", "glu"
    ops = {name: (getattr(F, name), X) for name in names} | {
        "gelu-tanh": (lambda x: F.gelu(x, approximate="tanh"), X),
        "prelu": (F.prelu, X, "c"),
    }
    return Family(_MATRIX, ops)


def _losses(lib: Any, F: Any) -> Family:
    target, labels, chances = "constant: r c", "below c: r", "target: r c"
    ops = {
        "mse_loss": (F.mse_loss, X, target),
        "l1_loss": (F.l1_loss, X, target),
        "smooth_l1_loss": (F.smooth_l1_loss, X, target),
        "bce": (F.binary_cross_entropy, "probability: r c", chances),
        "bce-logits": (F.binary_cross_entropy_with_logits, X, chances),
        "kl_div": (lambda x, y: F.kl_div(x, y, reduction="batchmean"), X, chances),
        "nll_loss": (F.nll_loss, X, labels),
        "cross_entropy": (F.cross_entropy, X, labels),
        "cross_entropy-smooth": (
            lambda x, y: F.cross_entropy(x, y, label_smoothing=0.1),
            X,
            labels,
        ),
        "cross_entropy-3d": (F.cross_entropy, CUBE, "below m: b c"),
        "cosine_similarity": (F.cosine_similarity, X, X),
    }
    return Family(_MATRIX, ops)


def _reductions(lib: Any, F: Any) -> Family:
    ops = {
        "sum-all": (lambda x: x.sum(), X),
        "sum-last": (lambda x: x.sum(-1), X),
        "sum-first": (lambda x: x.sum(0), X),
        "sum-middle": (lambda x: x.sum(1), CUBE),
        "sum-outer": (lambda x: x.sum((0, 2)), CUBE),
        "sum-short-rows": (lambda x: x.sum(-1), "r*c/8 8"),
        "mean-all": (lambda x: x.mean(), X),
        "mean-last": (lambda x: x.mean(-1, keepdim=True), X),
        "max-all": (lambda x: x.max(), X),
        "max-last": (lambda x: x.max(-1).values, X),
        "max-middle": (lambda x: x.max(1).values, CUBE),
        "amax-first": (lambda x: x.amax(0), X),
        "argmax-last": (lambda x: x.argmax(-1), X),
        "argmax-first": (lambda x: x.argmax(0), X),
        "std-all": (lambda x: x.std(), X),
        "var-last": (lambda x: x.var(-1), X),
        "var-first": (lambda x: x.var(0), X),
        "norm-all": (lambda x: x.norm(), X),
        "norm-last": (lambda x: x.norm(dim=-1), X),
        "logsumexp-last": (lambda x: x.logsumexp(-1), X),
        "logsumexp-middle": (lambda x: x.logsumexp(1), CUBE),
        "cumsum-last": (lambda x: x.cumsum(-1), X),
        "cumsum-first": (lambda x: x.cumsum(0), X),
    }
    return Family(_MATRIX, ops)


def _softmax(lib: Any, F: Any) -> Family:
    ops = {
        "softmax-last": (lambda x: x.softmax(-1), X),
        "softmax-middle": (lambda x: x.softmax(1), CUBE),
        "softmax-short-rows": (lambda x: x.softmax(-1), "r*c/8 8"),
        "log_softmax": (lambda x: x.log_softmax(-1), X),
    }
    return Family(_MATRIX, ops)


def _norms(lib: Any, F: Any) -> Family:
    def batch_norm(x: Any, weight: Any, bias: Any) -> Any:
        return F.batch_norm(x, None, None, weight, bias, training=True)

    def group_norm(x: Any, weight: Any, bias: Any) -> Any:
        return F.group_norm(x, min(8, len(weight)), weight, bias)

    ops = {
        "layer_norm": (lambda x, w, b: F.layer_norm(x, w.shape, w, b), "r w", "w", "w"),
        "rms_norm": (lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), "r w", "w"),
        "normalize": (lambda x: F.normalize(x, dim=-1), "r w"),
        "batch_norm-1d": (batch_norm, "r w", "w", "w"),
        "batch_norm": (batch_norm, IMAGE, "c", "c"),
        "batch_norm-nhwc": (batch_norm, "nhwc: n c h h", "c", "c"),
        "group_norm": (group_norm, IMAGE, "c", "c"),
        "group_norm-nhwc": (group_norm, "nhwc: n c h h", "c", "c"),
        "instance_norm": (lambda x, w, b: F.instance_norm(x, weight=w, bias=b), IMAGE, "c", "c"),
    }
    return Family(_IMAGE | {"r": _MATRIX["r"], "w": _MATRIX["c"]}, ops)


def _selection(lib: Any, F: Any) -> Family:
    ops = {
        "greater": (lambda x, y: x > y, X, X),
        "equal-scalar": (lambda x: x == 0, "below 4: r c"),
        "logical_and": (lambda x, y: x & y, "mask: r c", "mask: r c"),
        "where": (lib.where, "mask: r c", X, X),
        "masked_fill": (lambda x, mask: x.masked_fill(mask, -1.0), CUBE, "mask: m c"),
        "maximum": (lib.maximum, X, X),
        "clamp": (lambda x: x.clamp(-0.5, 0.5), X),
        "tril": (lib.tril, X),
    }
    return Family(_MATRIX, ops)


def _indexing(lib: Any, F: Any) -> Family:
    rows, columns = "below r: r", "below c: r c"
    ops = {
        "index-rows": (lambda x, i: x[i], X, rows),
        "index-short-rows": (lambda x, i: x[i], "r 8", "below r: r*c/8"),
        "index-columns": (lambda x, i: x[:, i], X, "below c: c"),
        "index-pairs": (lambda x, i, j: x[i, j], X, "below r: r*c/8", "below c: r*c/8"),
        "index-mask": (lambda x, mask: x[mask], X, "mask: r c"),
        "index_select": (lambda x, i: x.index_select(0, i), X, rows),
        "index_add": (lambda x, i, y: x.index_add(0, i, y), X, rows, X),
        "index_put": (lambda x, i, y: x.index_put((i,), y, accumulate=True), X, rows, X),
        "embedding": (F.embedding, "below r: b m", X),
        "gather": (lambda x, i: x.gather(1, i), X, columns),
        "gather-one": (lambda x, i: x.gather(1, i), X, "below c: r 1"),
        "scatter": (lambda x, i, y: x.scatter(1, i, y), X, "below c: r 1", "r 1"),
        "scatter_add": (lambda x, i, y: x.scatter_add(1, i, y), X, columns, X),
        "slice": (lambda x: x[:, 1:-1], X),
        "slice-step": (lambda x: x[:, ::2], X),
        "slice-loop": (lambda x: sum(x[:, t] for t in range(x.shape[1])), "m b c"),
        "unbind": (lambda x: sum(x.unbind(1)), "m b c"),
    }
    return Family(_MATRIX, ops)


def _sorting(lib: Any, F: Any) -> Family:
    ops = {
        "topk": (lambda x: x.topk(5).values, "distinct: r c"),
        "topk-vocabulary": (lambda x: x.topk(min(50, x.shape[1] // 4)).values, "distinct: n v"),
        "sort": (lambda x: x.sort().values, "distinct: r c"),
        "argsort": (lambda x: x.argsort(descending=True), "distinct: r c"),
    }
    return Family(_MATRIX | {"n": (1, 1, 80), "v": (32, 50257, 50257)}, ops)


def _copies(lib: Any, F: Any) -> Family:
    ops = {
        "clone": (lambda x: x.clone(), X),
        "contiguous": (lambda x: x.t().contiguous(), X),
        "swap-heads": (lambda x: x.transpose(1, 2).contiguous(), "b m c/8 8"),
        "cat-first": (lambda x, y: lib.cat([x, y]), "r/2 c", "r/2 c"),
        "cat-last": (lambda x, y: lib.cat([x, y], -1), "r c/2", "r c/2"),
        "stack": (lambda *parts: lib.stack(parts, 1), *["r c/8"] * 8),
        "repeat": (lambda x: x.repeat(2, 2), "r/2 c/2"),
        "repeat_interleave": (lambda x: x.repeat_interleave(2, 1), "b m/2 c"),
        "flip": (lambda x: x.flip(-1), X),
        "roll": (lambda x: x.roll(3, -1), X),
        "to-bfloat16": (lambda x: x.bfloat16(), X),
        "to-float16": (lambda x: x.half(), X),
        "from-bfloat16": (lambda x: x.float(), "bfloat16: r c"),
        "from-int64": (lambda x: x.float(), "below c: r c"),
    }
    return Family(_MATRIX, ops)


def _resizing(lib: Any, F: Any) -> Family:
    def double(mode: str) -> Any:
        return lambda x: F.interpolate(x, scale_factor=2, mode=mode)

    ops = {
        "pad-constant": (lambda x: F.pad(x, (1, 1, 1, 1)), IMAGE),
        "pad-reflect": (lambda x: F.pad(x, (1, 1, 1, 1), "reflect"), IMAGE),
        "pad-replicate": (lambda x: F.pad(x, (1, 1, 1, 1), "replicate"), IMAGE),
        "interpolate-nearest": (double("nearest"), "n c h/2 h/2"),
        "interpolate-bilinear": (double("bilinear"), "n c h/2 h/2"),
        "interpolate-bilinear-nhwc": (double("bilinear"), "nhwc: n c h/2 h/2"),
        "pixel_shuffle": (lambda x: F.pixel_shuffle(x, 2), "n 4*c h/2 h/2"),
    }
    return Family(_IMAGE, ops)


def _products(lib: Any, F: Any) -> Family:
    def einsum(equation: str) -> Any:
        return lambda *operands: lib.einsum(equation, *operands)

    ops = {
        "matmul": (lib.matmul, "m m", "m m"),
        "matmul-transposed": (lambda x, y: x @ y.t(), "m m", "m m"),
        "matmul-vector": (lib.matmul, X, "c"),
        "linear": (F.linear, "m m", "m m", "m"),
        "linear-narrow": (F.linear, "r*c/32 32", "2 32", "2"),
        "bmm": (lib.bmm, "b t d", "b d t"),
        "bmm-tiny": (lib.bmm, "n k k", "n k k"),
        "einsum-scores": (einsum("bqhd,bkhd->bhqk"), "b/2 t 2 d", "b/2 t 2 d"),
        "einsum-matvec": (einsum("bij,bj->bi"), "n k k", "n k"),
        "einsum-outer": (einsum("bi,ij->bij"), "n k", "k k"),
        "einsum-three": (einsum("bi,oij,bj->bo"), "m d", "d d d", "m d"),
    }
    lengths = {"m": (6, 256, 768), "b": (2, 32, 128), "t": (4, 64, 128), "d": (4, 32, 64)}
    return Family(_MATRIX | lengths | {"n": (2, 256, 16384), "k": (4, 16, 16)}, ops)


def _convolutions(lib: Any, F: Any) -> Family:
    def conv(function: Any, **options: int) -> Any:
        return lambda x, weight: function(x, weight, **options)

    def grouped(function: Any, padding: int) -> Any:
        return lambda x, w: function(x, w, padding=padding, groups=x.shape[1] // w.shape[1])

    same, strided = conv(F.conv2d, padding=1), {"stride": 2, "padding": 1}
    line, volume = "n c h*h", "n c/2 d d d"
    ops = {
        "conv2d": (same, IMAGE, "c c 3 3"),
        "conv2d-nhwc": (same, "nhwc: n c h h", "c c 3 3"),
        "conv2d-1x1": (F.conv2d, IMAGE, "4*c c 1 1", "4*c"),
        "conv2d-strided": (conv(F.conv2d, **strided), IMAGE, "2*c c 4 4"),
        "conv2d-dilated": (conv(F.conv2d, padding=2, dilation=2), IMAGE, "c c 3 3"),
        "conv2d-grouped": (grouped(F.conv2d, 1), "n 2*c h h", "2*c c/2 3 3"),
        "conv2d-depthwise": (grouped(F.conv2d, 1), "n 2*c h h", "2*c 1 3 3"),
        "conv2d-depthwise-7x7": (grouped(F.conv2d, 3), IMAGE, "c 1 7 7"),
        "conv2d-from-3": (conv(F.conv2d, padding=2), "n 3 2*h 2*h", "c/2 3 5 5"),
        "conv2d-to-3": (same, "n c/2 2*h 2*h", "3 c/2 3 3"),
        "conv_transpose2d": (conv(F.conv_transpose2d, **strided), "n 2*c h/2 h/2", "2*c c 4 4"),
        "conv_transpose2d-to-3": (conv(F.conv_transpose2d, **strided), IMAGE, "c 3 4 4"),
        "conv1d": (conv(F.conv1d, padding=2), line, "c c 5"),
        "conv1d-dilated": (conv(F.conv1d, padding=4, dilation=4), line, "2*c c 3"),
        "conv1d-depthwise": (grouped(F.conv1d, 3), "n 2*c h*h", "2*c 1 4"),
        "conv_transpose1d": (conv(F.conv_transpose1d, **strided), line, "c c 4"),
        "conv3d": (conv(F.conv3d, padding=1), volume, "c/2 c/2 3 3 3"),
    }
    return Family({"n": (1, 8, 8), "c": (2, 32, 64), "h": (4, 16, 32), "d": (3, 8, 12)}, ops)


def _pooling(lib: Any, F: Any) -> Family:
    ops = {
        "max_pool2d": (lambda x: F.max_pool2d(x, 2), IMAGE),
        "max_pool2d-overlapping": (lambda x: F.max_pool2d(x, 3, 2, 1), IMAGE),
        "max_pool1d": (lambda x: F.max_pool1d(x, 2), "n c h*h"),
        "avg_pool2d": (lambda x: F.avg_pool2d(x, 2), IMAGE),
        "adaptive_avg_pool2d": (lambda x: F.adaptive_avg_pool2d(x, 1), IMAGE),
    }
    return Family(_IMAGE, ops)


def _attention(lib: Any, F: Any) -> Family:
    attend, qkv = F.scaled_dot_product_attention, ["b h t d"] * 3
    ops = {
        "attention-full": (attend, *qkv),
        "attention-causal": (lambda *qkv: attend(*qkv, is_causal=True), *qkv),
        "attention-bias": (attend, *qkv, "constant: t t"),
        "attention-dropout": (lambda *qkv: attend(*qkv, dropout_p=0.1), *qkv),
    }
    return Family({"b": (1, 8, 4), "h": (2, 4, 6), "t": (4, 64, 256), "d": (4, 32, 64)}, ops)


def _recurrent(lib: Any, F: Any) -> Family:
    def outputs(layer: Any, x: Any) -> Any:
        return layer(x)[0]

    nn, x = lib.nn, "t b d"
    ops = {
        "lstm": (outputs, lambda d, **_: nn.LSTM(d, d), x),
        "gru": (outputs, lambda d, **_: nn.GRU(d, d), x),
        "gru-bidirectional": (outputs, lambda d, **_: nn.GRU(d, d // 2, bidirectional=True), x),
        "lstm-cell": (outputs, lambda d, **_: nn.LSTMCell(d, d), "t*b d"),
        "gru-cell": (lambda layer, x: layer(x), lambda d, **_: nn.GRUCell(d, d), "t*b d"),
    }
    return Family({"t": (4, 32, 48), "b": (2, 32, 32), "d": (4, 64, 192)}, ops)


def _random(lib: Any, F: Any) -> Family:
    ops = {
        "dropout": (lambda x: F.dropout(x, 0.1), X),
        "dropout1d": (lambda x: F.dropout1d(x, 0.1), CUBE),
        "randn_like": (lib.randn_like, "constant: r c"),
    }
    return Family(_MATRIX, ops)


def _bfloat16(lib: Any, F: Any) -> Family:
    x = "bfloat16: r c"
    ops = {
        "add-bfloat16": (lambda x, y: x + y, x, x),
        "mul-bfloat16": (lambda x, y: x * y, x, x),
        "mul-row-bfloat16": (lambda x, y: x * y, x, "bfloat16: c"),
        "silu-bfloat16": (F.silu, x),
        "gelu-bfloat16": (F.gelu, x),
        "sum-last-bfloat16": (lambda x: x.sum(-1), x),
    }
    return Family(_MATRIX, ops)


def _second_derivatives(lib: Any, F: Any) -> Family:
    def gradient(function: Any) -> Any:
        """The gradient for the first operand, which the sweep then differentiates."""

        def first(x: Any, *others: Any) -> Any:
            y = function(x, *others)
            return lib.autograd.grad(y, x, lib.ones_like(y), create_graph=True)[0]

        return first

    def convolved(x: Any, weight: Any) -> Any:
        return F.leaky_relu(F.conv2d(x, weight, padding=1), 0.2) ** 2

    ops = {
        "tanh-twice": (gradient(lib.tanh), X),
        "sin-twice": (gradient(lib.sin), X),
        "silu-twice": (gradient(F.silu), X),
        "softplus-twice": (gradient(F.softplus), X),
        "linear-twice": (gradient(lambda x, w: F.linear(x, w / 8).tanh()), "r d", "d d"),
        "conv2d-twice": (gradient(convolved), "n k h h", "k k 3 3"),
    }
    lengths = {"d": (8, 256, 256), "n": (1, 8, 8), "k": (2, 32, 32), "h": (4, 16, 32)}
    return Family(_MATRIX | lengths, ops)


RANDOM = "dropout", "dropout1d", "randn_like", "attention-dropout"
"""The ops for which each library draws its own numbers."""


def families(lib: Any) -> dict[str, Family]:
    """All the ops, by family. No op has the name of a family or of another op."""
    tables = _arithmetic, _unary, _activations, _losses, _reductions, _softmax, _norms, _selection
    tables += _indexing, _sorting, _copies, _resizing, _products, _convolutions, _pooling
    tables += _attention, _recurrent, _random, _bfloat16, _second_derivatives
    return {table.__name__[1:]: table(lib, lib.nn.functional) for table in tables}
