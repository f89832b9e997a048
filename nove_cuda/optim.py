"""Optimizer updates and clipping, with one launch for many tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nove.backend.dtypes import FLOAT32, Array
from nove.backend.table import Kernel
from nove.kernels import optim as portable
from nove.kernels.reduction import fold
from nove_cuda import lists
from nove_cuda.launch import stand_in
from nove_cuda.layout import empty, floats

STATES = {"sgd": 1, "adam": 3, "adagrad": 1, "rmsprop": 3, "adadelta": 2, "adamax": 2}
"""The updates that `source/lists.cu` has a rule for, and how many lists of state each takes."""


def _offer(kernel: Kernel[..., None], states: int) -> None:
    @stand_in(kernel, operands=2)
    def update(params: list[Array], grads: list[Array], *rest: Any) -> None:
        lists.update(kernel.name.title(), params, grads, rest[:states], rest[states:])


for _name, _states in STATES.items():
    _offer(getattr(portable, _name), _states)


@stand_in(portable.sum_of_squares)
def _sum_of_squares(arrays: list[Array]) -> Array:
    rows, _ = lists.rows_for(arrays)
    of_block = empty(arrays[0], (sum(lists.blocks_of(row[0]) for row in rows),), FLOAT32)
    lists.launch_table("lists.sum_of_squares", arrays[0], rows, (), of_block)
    return fold(of_block, (0,), False, "add", None)


@stand_in(portable.scale)
def _scale(arrays: list[Array], factor: Array) -> None:
    lists.update("Scale", arrays, factor=floats(factor))


def samples(draw: Callable[..., Array]) -> dict[str, tuple[Any, ...]]:
    """Arguments for `nove doctor`."""
    params, grads, means = ([draw(9001), draw(3, 5)] for _ in range(3))
    squares, others = ([x * x + 1 for x in each] for each in (means, grads))
    return {
        "sgd": (params, grads, means, 0.1, 0.9, 0.0, 0.3, True),
        "adam": (params, grads, means, squares, None, 3.0, 0.1, 0.9, 0.99, 1e-3, 0.2, True),
        "adagrad": (params, grads, squares, 3.0, 0.1, 0.2, 1e-3, 0.3),
        "rmsprop": (params, grads, squares, means, others, 0.1, 0.9, 1e-3, 0.8, 0.3),
        "adadelta": (params, grads, squares, others, 0.1, 0.9, 1e-3, 0.3),
        "adamax": (params, grads, means, squares, 3.0, 0.1, 0.9, 0.99, 1e-3, 0.3),
        "sum_of_squares": (grads,),
        "scale": (grads, np.array(0.3, np.float32)),
    }
