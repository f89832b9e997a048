"""Formulas, by kernels that are generated from them."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from nove.backend.dtypes import BOOL, FLOAT32, Array, NumpyDType
from nove.cpu.formats import KINDS
from nove.cpu.jit.tasks import stand_in
from nove.cpu.loops import DTYPES, Form, compute_into, launcher
from nove.kernels import formulas as portable
from nove.kernels.formulas import Elementwise
from nove.kernels.program import NUMBERS, ZEROS, program_for


@lru_cache(maxsize=2048, typed=True)
def _launcher(
    function: Elementwise, dtype: NumpyDType, like: Form, *values: Any
) -> Callable[..., Array] | None:
    """One look-up for all that follows from the arrays' forms and from the numbers."""
    if dtype is not FLOAT32 and (function.boolean or dtype not in KINDS):
        return None
    program = program_for(function.formula, [ZEROS.get(value, value) for value in values])
    forms = [value for value in values if type(value) is tuple]
    return launcher(program, BOOL if function.boolean else dtype, like, *forms)


@stand_in(portable.evaluate, DTYPES)
def _evaluate(like: Array, function: Elementwise, dtype: NumpyDType, *values: Any) -> Any:
    arrays = []
    key: list[Any] = []
    for value in values:
        if type(value) is np.ndarray:
            arrays.append(value)
            key.append((value.shape, value.strides, value.dtype))
        elif type(value) in NUMBERS:
            key.append(value or repr(value))
        else:
            return NotImplemented
    launch = _launcher(function, dtype, (like.shape, like.strides, like.dtype), *key)
    return NotImplemented if launch is None else launch(*arrays)


@stand_in(portable.update, KINDS)
def _update(target: Array, function: Elementwise, *others: Any) -> Any:
    arrays = [value for value in others if type(value) not in NUMBERS]
    for array in arrays:
        if type(array) is not np.ndarray or np.may_share_memory(target, array):
            return NotImplemented
    return compute_into(program_for(function.formula, (target, *others)), target, target, *arrays)
