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
from nove.backend.dtypes import FLOAT32, Array
from nove.backend.table import Kernel, cast
from nove.kernels import activation, elementwise, indexing, reduction, sort


def families() -> list[str]:
    """The modules of this package that have stand-ins."""
    ours, portable = ({m.name for m in iter_modules(p.__path__)} for p in (nove_cuda, nove.kernels))
    return sorted(ours & {*portable, "casts"})


def samples() -> dict[str, tuple[Any, ...]]:
    """Seeded float32 arguments on the host, by the kernel's name."""
    random = np.random.default_rng(0)

    def draw(*shape: int) -> Array:
        return random.standard_normal(shape, np.float32)

    found: dict[str, tuple[Any, ...]] = {}
    for family in families():
        if own := getattr(import_module(f"nove_cuda.{family}"), "samples", None):
            found |= own(draw)
    return found


def generated_samples() -> list[tuple[Kernel[..., Any], tuple[Any, ...], int]]:
    """A call for each kind of generated kernel, and how many of its arguments take the dtype."""
    x, y, row = np.random.default_rng(0).standard_normal((3, 72, 608), np.float32)
    return [
        (activation.gelu_backward, (x, y, False), 2),
        (cast, (x, FLOAT32), 1),
        (elementwise.add_into, (x, y), 2),
        (elementwise.assign, (x, row[0]), 2),
        (elementwise.concatenate, ([x[:, : 8 * n + 8].copy() for n in range(5)], 1), 1),
        (indexing.gather, (x, np.array([71, 0, -2, 0]), 0, None), 1),
        (reduction.fold, (x, (0, 1), False, "add", None), 1),
        (sort.argmax, (x, 0, False), 1),
    ]
