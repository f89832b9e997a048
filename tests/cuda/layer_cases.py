"""The conformance suite's cases for the kernels whose GPU code has edges that the CPU's lacks.

They are as in `tests/cpu/cases`. A new head size or number of rows costs a compilation.
"""

import numpy as np

from nove.kernels import attention as attention_kernels
from nove.kernels.quantized import pack
from tests.cpu.cases import batch_norm as shared_batch_norm
from tests.cpu.cases import embedding as shared_embedding
from tests.cpu.cases import linalg as shared_linalg


def _masks(draw, heads, queries, keys):
    """None, padding on the left, and a bias far from 0 with holes and blind rows."""
    padding = np.zeros((2, 1, 1, keys), np.float32)
    padding[0, ..., : keys // 2] = -np.inf
    holes = draw.plain(1, heads, queries, keys) / 4 - 300
    holes[holes < -300.1] = holes[:, 0, :2] = -np.inf
    return None, draw.arrange(padding), draw.arrange(holes)


def attention(draw):
    # heads, key heads, queries, keys, the values' width
    for heads, groups, queries, keys, width in [
        *[(2, 2, 9, 9, 8), (4, 2, 5, 7, 8), (2, 1, 7, 5, 16), (1, 1, 64, 64, 8)],
        *[(4, 2, 1, 5, 16), (2, 1, 1, 270, 16)],
    ]:
        shapes = (2, heads, queries, 16), (2, groups, keys, 16), (2, groups, keys, width)
        inputs = [draw.arrange(draw.plain(*shape)) for shape in shapes]
        for mask in _masks(draw, heads, queries, keys):
            for causal in False, True:
                yield *inputs, mask, causal, 0.2


def attention_backward(draw):
    for *inputs, mask, causal, scale in attention(draw):
        out, statistics = attention_kernels.attention.portable(*inputs, mask, causal, scale)
        grad = draw.arrange(draw.plain(*out.shape))
        yield grad, *inputs, draw.arrange(out), statistics, mask, causal, scale


def attend_next(draw):
    # heads, key heads, width, window, and each sequence's tokens so far and room
    for heads, groups, width, window, sequences in [
        (4, 2, 16, 0, [(4, 5), (0, 64), (300, 320)]),
        (2, 1, 16, 9, [(length, 40) for length in range(35)]),
        (3, 1, 37, 270, [(290, 300)]),
    ]:
        query, key = (draw.arrange(draw.plain(len(sequences), n, width)) for n in (heads, groups))
        caches = [[draw.plain(1, groups, room, width) for _, room in sequences] for _ in range(2)]
        lengths = np.array([length for length, _ in sequences])
        for length, *both in zip(lengths, *caches, strict=True):
            for cache in both:
                cache[:, :, length:] = np.nan
        yield query, key, draw(*key.shape), *caches, lengths, 0.1, window


def batch_moments(draw):
    yield from shared_batch_norm.batch_moments(draw)
    yield (draw(1100, 8),)
    outlier = draw.plain(1100, 8) / 100 + 50
    outlier[0] = 0
    yield (outlier,)


def batch_statistics(draw):
    for (x,) in batch_moments(draw):
        running = draw.plain(x.shape[1]), draw.plain(x.shape[1]) ** 2
        yield x, *running, np.array([7]), 0.3, 0.1
        yield x, None, None, None, 0.3, 0.1


def embedding_backward(draw):
    yield from shared_embedding.embedding_backward(draw)
    for lengths in (32, 32), (31, 2, 31), (64, 1), (5, 400, 27, 32, 33), (1, 63, 64):
        ids = draw.random.permutation(np.repeat(np.arange(len(lengths)), lengths))
        yield draw(len(ids), 8), ids, len(lengths) + 1


def linear(draw):
    for m, k, n in [*(size for size in shared_linalg.SIZES if size[0] != 3), (4, 2120, 9)]:
        yield draw(m, k), draw(n, k), draw(n)
        yield draw(m, k), draw(n, k), None


def quantized_linear(draw):
    for kind in "int8", "nf4", "sf4":
        for m, k, n in (2, 1, 1), (2, 70, 13), (2, 2100, 5), (5, 129, 7), (8, 64, 33):
            packed = pack(draw.plain(n, k), kind)
            packed = packed if n > 5 else packed.repeat(2, 0).copy("F")[::2]
            yield draw(m, k), packed, kind, draw(n) if k % 2 else None


def quantized_linear_backward(draw):
    for x, packed, kind, _ in quantized_linear(draw):
        yield draw(len(x), len(packed)), packed, kind, x.shape[1]


def wkv(draw):
    for batch, steps, heads in (1, 1, 1), (2, 16, 3), (1, 35, 2):
        for read_after in False, True:
            yield draw(6, batch, steps, heads, 7, scale=0.3), draw(batch, heads, 7, 7), read_after


def wkv_backward(draw):
    for inputs, state, read_after in wkv(draw):
        yield inputs, state, draw(*inputs.shape[1:]), draw(*state.shape), read_after


def real_sizes(draw):
    """A kernel's name and arguments, with the widths and the numbers of blocks of real models."""
    for heads, groups, width in (9, 3, 64), (8, 1, 80), (8, 2, 128), (2, 1, 256):
        new = draw(1, heads, width), draw(1, groups, width), draw(1, groups, width)
        caches = [[draw.plain(1, groups, 600, width)] for _ in range(2)]
        yield "attend_next", *new, *caches, np.array([530]), 0.1, 0
    inputs, state = draw(6, 1, 40, 2, 64, scale=0.1), draw(1, 2, 64, 64)
    yield "wkv", inputs, state, True
    yield "wkv_backward", inputs, state, draw(1, 40, 2, 64), draw(1, 2, 64, 64), True
    for rows, width in (20_000, 64), (600, 768), (3, 16_392):
        x, grad, weight = draw(rows, width), draw(rows, width), draw(width)
        yield "batch_statistics", x, draw.plain(width), draw.plain(width), np.array(0), 0.1, 0.1
        yield "batch_norm_backward", grad, x, draw(width), draw(width), weight, True
        yield "layer_norm_backward", grad, x, draw(rows), draw(rows), weight
    x, weight = draw(64, 8), draw(50_257, 8)
    yield "linear", x, weight, draw(50_257)
    yield "linear_backward", draw(64, 50_257), x, weight, True
    yield "embedding_backward", draw(3000, 768), draw.random.zipf(1.5, 3000) % 500, 500
