import numpy as np

from nove.kernels import attention as kernels

# batch, heads, key heads, queries, keys, key width, value width
SIZES = [
    (1, 1, 1, 1, 1, 1, 1),
    (2, 4, 2, 5, 7, 3, 9),
    (2, 3, 1, 1, 150, 32, 16),
    (1, 2, 2, 131, 270, 19, 33),
    (1, 1, 1, 140, 150, 40, 5),
    (2, 2, 1, 200, 140, 16, 8),
    (0, 2, 2, 3, 3, 4, 4),
]


def _masks(draw, batch, heads, queries, keys):
    padding = np.zeros((batch, 1, 1, keys), np.float32)
    padding[:1, ..., : keys * 2 // 3] = -np.inf
    holes = draw.plain(1, heads, queries, keys)
    holes[holes < -0.5] = -np.inf
    holes[:, :1, :70] = -np.inf
    lowest = np.zeros((1, 1, queries, 1), np.float32)
    lowest[:, :, ::3] = np.finfo(np.float32).min
    return map(draw.arrange, (padding, holes, lowest))


def _finite(draw):
    """For masked cases: a stand-in may skip a hidden NaN that the definition multiplies by 0."""
    return lambda *shape: draw.arrange(draw.plain(*shape, scale=0.5))


def attention(draw):
    for batch, heads, groups, queries, keys, depth, width in SIZES:
        shapes = (
            (batch, heads, queries, depth),
            (batch, groups, keys, depth),
            (batch, groups, keys, width),
        )
        yield *(draw(*shape, scale=0.5) for shape in shapes), None, False, 0.1, 0.0, 0
        inputs = [_finite(draw)(*shape) for shape in shapes]
        yield *inputs, None, True, 0.1, 0.3, 2**62 + 2**32 - 9
        for index, mask in enumerate(_masks(draw, batch, heads, queries, keys)):
            yield *inputs, mask, index == 1, 0.1, 0.2 if index == 0 else 0.0, 7 << 40


def attention_backward(draw):
    for query, key, value, mask, causal, *options in attention(draw):
        out, statistics = kernels.attention.portable(query, key, value, mask, causal, *options)
        grad = (draw if mask is None and not causal else _finite(draw))(*out.shape)
        yield grad, query, key, value, draw.arrange(out), statistics, mask, causal, *options
