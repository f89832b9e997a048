"""One set of arguments for each stand-in: odd sizes, and rows wider than a warp's share.

A family's module gives its own with a function `samples(draw)`, which returns them by the kernel's
name. `draw(*shape)` makes a float32 array on the host.
"""

from __future__ import annotations

from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import numpy as np

import nove.kernels
import nove_cuda
from nove.backend.dtypes import Array
from nove.kernels import attention, batch_norm, norm, pool, softmax
from nove.kernels.windows import Window


def families() -> list[str]:
    """The modules of this package that have stand-ins."""
    ours, portable = ({m.name for m in iter_modules(p.__path__)} for p in (nove_cuda, nove.kernels))
    return sorted(ours & {*portable, "casts"})


def samples() -> dict[str, tuple[Any, ...]]:
    """Seeded float32 arguments on the host, by the kernel's name."""
    random = np.random.default_rng(0)

    def draw(*shape: int) -> Array:
        return random.standard_normal(shape, np.float32)

    x, grad, vector, labels = (
        draw(7, 601),
        draw(7, 601),
        draw(601),
        np.array([3, 0, -1, 600] * 2)[:7],
    )
    window = Window((3, 3), (2, 2), (1, 1), (1, 1), (11, 10), (6, 5))
    image, pooled, filters = draw(2, 8, 11, 10), draw(2, 8, 6, 5), draw(8, 8, 3, 3)
    mean, variance = batch_norm.batch_moments.portable(image)
    heads = draw(2, 2, 24, 32), draw(2, 2, 24, 32), draw(2, 2, 24, 32)
    attended = attention.attention.portable(*heads, None, True, 0.2)
    params, grads = [draw(9001), draw(3, 5)], [draw(9001), draw(3, 5)]
    squares = [each * each for each in grads]
    curves = "relu", "sigmoid", "tanh", "silu"
    found = {
        **dict.fromkeys((*curves, "erf", "softmax", "log_softmax"), (x,)),
        **dict.fromkeys(("add", "mul", *(f"{name}_backward" for name in curves)), (grad, x)),
        "gelu": (x, False),
        "gelu_backward": (grad, x, True),
        "dropout": (x, 0.3, 0x1234567_89ABCDEF),
        "softmax_backward": (grad, softmax.softmax.portable(x)),
        "log_softmax_backward": (grad, softmax.log_softmax.portable(x)),
        "cross_entropy": (x, labels),
        "cross_entropy_backward": (
            draw(7),
            x,
            labels,
            softmax.cross_entropy.portable(x, labels)[1],
        ),
        "layer_norm": (x, vector, draw(601), 1e-5),
        "layer_norm_backward": (
            grad,
            x,
            *norm.layer_norm.portable(x, None, None, 1e-5)[1:],
            vector,
        ),
        "rms_norm": (x, vector, 1e-5),
        "rms_norm_backward": (grad, x, norm.rms_norm.portable(x, None, 1e-5)[1], vector),
        "batch_moments": (image,),
        "batch_norm": (image, mean, variance**-0.5, draw(8), draw(8)),
        "batch_norm_backward": (draw(*image.shape), image, mean, variance**-0.5, draw(8), True),
        "embedding_backward": (grad, np.array([4, 1, 4, 0, 4, 1, 2]), 6),
        "max_pool": (image, window),
        "max_pool_backward": (pooled, pool.max_pool.portable(image, window)[1], window),
        "sum_pool": (image, window, 0.3),
        "sum_pool_backward": (pooled, window, 0.3),
        "matmul": (draw(3, 1, 17, 40), draw(2, 40, 9)),
        "linear": (x, draw(13, 601), draw(13)),
        "linear_backward": (draw(7, 13), x, draw(13, 601), True),
        "conv": (image, filters, draw(8), window, 1),
        "conv_input_grad": (pooled, filters, window, 1),
        "conv_weight_grad": (pooled, image, window, 1),
        "conv_bias_grad": (pooled,),
        "attention": (*heads, None, True, 0.2),
        "attention_backward": (draw(2, 2, 24, 32), *heads, *attended, None, True, 0.2),
        "sgd": (params, grads, squares, 0.1, 0.9, 0.0, 0.3, True),
        "adam": (params, grads, grads, squares, None, 3.0, 0.1, 0.9, 0.99, 1e-3, 0.2, True),
        "sum_of_squares": (grads,),
        "scale": (grads, np.array(0.3, np.float32)),
    }
    for family in families():
        if own := getattr(import_module(f"nove_cuda.{family}"), "samples", None):
            found |= own(draw)
    return found
