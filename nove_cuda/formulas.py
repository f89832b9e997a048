"""Formulas, by kernels that are generated from them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from nove.backend.dtypes import BOOL, LOW_PRECISION, Array, NumpyDType, compute_type
from nove.backend.table import QUIET
from nove.kernels import formulas as portable
from nove.kernels.formulas import Elementwise
from nove.kernels.program import NUMBERS, ZEROS, Program, Steps, program_for
from nove_cuda import loops
from nove_cuda.codegen import TYPES, Formula, formula_of
from nove_cuda.geometry import Form, form_of
from nove_cuda.launch import generated


def _rounded_operands(program: Program, dtype: NumpyDType) -> Program:
    """With each array rounded to a low-precision dtype as it is read."""
    steps: list[tuple[Any, ...]] = []
    places: list[int] = []
    for name, *taken in program.steps:
        is_leaf = name in ("array", "constant")
        steps.append((name, *(taken if is_leaf else (places[at] for at in taken))))
        if name == "array":
            steps.append((f"as_{dtype}", len(steps) - 1))
        places.append(len(steps) - 1)
    rounded: Steps = tuple(steps)
    return program._replace(steps=rounded)


def formula_for(function: Elementwise, dtype: NumpyDType, values: Sequence[Any]) -> Formula | None:
    """What `evaluate` computes from numbers and arrays of these forms, if C can compute it."""
    computed_in, count = compute_type(dtype), function.operands
    forms = [value for value in values if type(value) is tuple]
    options = {compute_type(value[2]) for value in values[count:] if type(value) is tuple}
    if not (dtype in TYPES and loops.are_generated(forms) and options <= {BOOL, computed_in}):
        return None
    if not (function.boolean and dtype in LOW_PRECISION):
        return formula_of(program_for(function.formula, values), computed_in)
    # What is compared is first rounded to the common dtype.
    numbers = [float(dtype.type(x)) if type(x) in NUMBERS else x for x in values[:count]]
    program = program_for(function.formula, [*numbers, *values[count:]])
    is_mixed = any(form[2] != dtype for form in forms)
    return formula_of(_rounded_operands(program, dtype) if is_mixed else program, computed_in)


def _planned(
    function: Elementwise, dtype: NumpyDType, key: Sequence[Any]
) -> tuple[Formula | None, list[Form]]:
    formula = QUIET.copy().run(formula_for, function, dtype, [ZEROS.get(x, x) for x in key])
    return formula, [value for value in key if type(value) is tuple]


def _split(kind: type, values: Sequence[Any]) -> tuple[list[Array], list[Any]] | None:
    """The arrays among the values, and a key of all that a plan depends on."""
    arrays = []
    key: list[Any] = []
    for value in values:
        if type(value) is kind:
            arrays.append(value)
            key.append(form_of(value))
        elif type(value) in NUMBERS:
            key.append(value or repr(value))
        else:
            return None
    return arrays, key


@lru_cache(maxsize=4096, typed=True)
def _launcher(
    function: Elementwise, dtype: NumpyDType, like: Form, *key: Any
) -> Callable[..., Array] | None:
    formula, forms = _planned(function, dtype, key)
    if formula is None:
        return None
    target = loops.result_form(BOOL if function.boolean else dtype, like, *forms)
    return loops.into_new(loops.loop(formula, target, *forms), target)


@generated(portable.evaluate)
def _evaluate(like: Array, function: Elementwise, dtype: NumpyDType, *values: Any) -> Any:
    found = _split(type(like), values)
    if found and (launch := _launcher(function, dtype, form_of(like), *found[1])):
        return launch(*found[0])
    return NotImplemented


@lru_cache(maxsize=2048, typed=True)
def _updater(function: Elementwise, dtype: NumpyDType, *key: Any) -> Callable[..., Any] | None:
    formula, forms = _planned(function, dtype, key)
    if formula is None or dtype != forms[0][2] or not loops.can_write(*forms):
        return None
    return loops.in_place(loops.loop(formula, forms[0], *forms), forms[0], *forms)


@generated(portable.update)
def _update(target: Array, function: Elementwise, *others: Any) -> Any:
    found = _split(type(target), values := (target, *others))
    if found and (write := _updater(function, function.promoted(values), *found[1])):
        return write(target, *found[0])
    return NotImplemented
