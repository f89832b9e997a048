"""Formulas, by kernels that are generated from them."""

from typing import Any

import numpy as np

from nove.backend.dtypes import BOOL, FLOAT32, Array, NumpyDType
from nove.cpu.formats import KINDS
from nove.cpu.jit.tasks import stand_in
from nove.cpu.loops import DTYPES, computed
from nove.kernels import formulas as portable
from nove.kernels.formulas import Elementwise
from nove.kernels.program import NUMBERS, program_for


@stand_in(portable.evaluate, DTYPES)
def _evaluate(like: Array, function: Elementwise, dtype: NumpyDType, *values: Any) -> Array:
    if dtype is not FLOAT32 and (function.boolean or dtype not in KINDS):
        return NotImplemented
    arrays = [value for value in values if type(value) not in NUMBERS]
    for array in arrays:
        if type(array) is not np.ndarray:
            return NotImplemented
    program = program_for(function.formula, values)
    return computed(program, BOOL if function.boolean else dtype, like, arrays)
