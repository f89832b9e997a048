"""Formulas, by kernels that are generated from them."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from nove.backend.dtypes import BOOL, FLOAT32, Array, NumpyDType
from nove.cpu.formats import INTEGERS, KINDS
from nove.cpu.jit.tasks import stand_in
from nove.cpu.loops import DTYPES, Form, form_of, launcher, writer
from nove.kernels import formulas as portable
from nove.kernels.formulas import Elementwise
from nove.kernels.program import NUMBERS, ZEROS, Program, program_for


def _traced(function: Elementwise, values: tuple[Any, ...]) -> tuple[Program, list[Form]]:
    """The program for some numbers and arrays' forms, and those forms."""
    program = program_for(function.formula, [ZEROS.get(value, value) for value in values])
    return program, [value for value in values if type(value) is tuple]


@lru_cache(maxsize=2048, typed=True)
def _launcher(
    function: Elementwise, dtype: NumpyDType, like: Form, *values: Any
) -> Callable[..., Array] | None:
    """One look-up for all that follows from the arrays' forms and from the numbers."""
    if dtype not in ((FLOAT32, BOOL) if function.boolean else (*KINDS, BOOL)):
        return None
    # Loops read integers as floats, which is right only for operands, since those are promoted.
    if any(type(each) is tuple and each[2] in INTEGERS for each in values[function.operands :]):
        return None
    program, forms = _traced(function, values)
    return launcher(program, BOOL if function.boolean else dtype, like, *forms)


@stand_in(portable.evaluate, DTYPES)
def _evaluate(like: Array, function: Elementwise, dtype: NumpyDType, *values: Any) -> Any:
    arrays = []
    key: list[Any] = []
    for value in values:
        if type(value) is np.ndarray:
            arrays.append(value)
            key.append(form_of(value))
        elif type(value) in NUMBERS:
            key.append(value or repr(value))
        else:
            return NotImplemented
    launch = _launcher(function, dtype, form_of(like), *key)
    return NotImplemented if launch is None else launch(*arrays)


@lru_cache(maxsize=2048, typed=True)
def _updater(function: Elementwise, *values: Any) -> Callable[..., None] | None:
    program, forms = _traced(function, values)
    return writer(program, forms[0], *forms)


@stand_in(portable.update, KINDS)
def _update(target: Array, function: Elementwise, *others: Any) -> Any:
    arrays = []
    key: list[Any] = []
    for value in others:
        if type(value) in NUMBERS:
            key.append(value or repr(value))
        elif type(value) is np.ndarray and not np.may_share_memory(target, value):
            arrays.append(value)
            key.append(form_of(value))
        else:
            return NotImplemented
    write = _updater(function, form_of(target), *key)
    return NotImplemented if write is None else write(target, target, *arrays)
