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


def families() -> list[str]:
    """The modules of this package that have stand-ins."""
    ours, portable = ({m.name for m in iter_modules(p.__path__)} for p in (nove_cuda, nove.kernels))
    return sorted(ours & {*portable, "casts"})


def samples() -> dict[str, tuple[Any, ...]]:
    """Seeded float32 arguments on the host, by the kernel's name."""
    random = np.random.default_rng(0)

    def draw(*shape: int) -> Array:
        return random.standard_normal(shape, np.float32)

    x, grad = draw(7, 601), draw(7, 601)
    params, grads = [draw(9001), draw(3, 5)], [draw(9001), draw(3, 5)]
    squares = [each * each for each in grads]
    curves = "relu", "sigmoid", "tanh", "silu"
    found = {
        **dict.fromkeys((*curves, "erf"), (x,)),
        **dict.fromkeys(("add", "mul", *(f"{name}_backward" for name in curves)), (grad, x)),
        "gelu": (x, False),
        "gelu_backward": (grad, x, True),
        "dropout": (x, 0.3, 0x1234567_89ABCDEF),
        "sgd": (params, grads, squares, 0.1, 0.9, 0.0, 0.3, True),
        "adam": (params, grads, grads, squares, None, 3.0, 0.1, 0.9, 0.99, 1e-3, 0.2, True),
        "sum_of_squares": (grads,),
        "scale": (grads, np.array(0.3, np.float32)),
    }
    for family in families():
        if own := getattr(import_module(f"nove_cuda.{family}"), "samples", None):
            found |= own(draw)
    return found
