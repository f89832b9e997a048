"""Copies, and sums in place."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

from nove.backend.dtypes import FLOAT32, Array, NumpyDType, compute_type, promote
from nove.kernels import elementwise as portable
from nove.kernels.indexing import resized
from nove.kernels.program import program_for
from nove_cuda import geometry, lists, loops
from nove_cuda.casts import converted
from nove_cuda.codegen import TYPES, Formula, formula_of
from nove_cuda.geometry import Form, Shape, form_of
from nove_cuda.launch import ELEMENTS, generated, stand_in

_SUM = program_for(lambda m, a, b: a + b, [None, None])
_FEW_PARTS = 4  # which are worth a launch each


@lru_cache(maxsize=2048)
def _copier(target: Form, source: Form) -> Callable[[Array], Array] | None:
    return loops.copier(target, source)


def _copy_as(target: Form, x: Array) -> Any:
    copy = _copier(target, form_of(x))
    return NotImplemented if copy is None else copy(x)


@lru_cache(maxsize=2048)
def _straightener(form: Form) -> Callable[[Array], Array] | None:
    return loops.copier(geometry.dense_form(form[0], form[2]), form)


@generated(portable.contiguous)
def _contiguous(x: Array) -> Any:
    copy = _straightener(form_of(x))
    return NotImplemented if copy is None else copy(x)


@generated(portable.duplicate)
def _duplicate(x: Array) -> Any:
    return converted(x, x.dtype)


@lru_cache(maxsize=2048)
def _like(form: Form, shape: Shape) -> Form:
    """That of a new array of this shape, in the dtype and memory order of another."""
    order = geometry.memory_order(*form[:2]) if len(shape) == len(form[0]) else None
    return geometry.dense_form(shape, form[2], order)


@generated(portable.copy_like)
def _copy_like(like: Array, values: Array) -> Any:
    if type(values) is not type(like):
        return NotImplemented
    return _copy_as(_like(form_of(like), like.shape), values)


@generated(portable.copy_in_order)
def _copy_in_order(x: Array, shape: Shape, steps: Shape) -> Any:
    return _copy_as((shape, tuple(step * x.itemsize for step in steps), x.dtype), x)


@lru_cache(maxsize=2048)
def _assigner(target: Form, source: Form) -> Callable[..., Any] | None:
    run = loops.copy_loop(target, source)
    return run and loops.in_place(run, target, source)


@generated(portable.assign)
def _assign(target: Array, source: Array) -> Any:
    write = type(source) is type(target) and _assigner(form_of(target), form_of(source))
    return write(target, source) if write else NotImplemented


def summing(target: NumpyDType, source: NumpyDType) -> Formula | None:
    """The formula of `add_into`."""
    if target not in TYPES or source not in TYPES:
        return None
    return formula_of(_SUM, compute_type(promote(target, source)))


@lru_cache(maxsize=2048)
def _adder(target: Form, source: Form) -> Callable[..., Any] | None:
    if (formula := summing(target[2], source[2])) is None or not loops.can_write(target, source):
        return None
    return loops.in_place(loops.loop(formula, target, target, source), target, target, source)


@generated(portable.add_into)
def _add_into(target: Array, source: Array) -> Any:
    write = type(source) is type(target) and _adder(form_of(target), form_of(source))
    return write(target, target, source) if write else NotImplemented


@generated(portable.embed)
def _embed(part: Array, shape: Shape, key: tuple[Any, ...]) -> Array:
    result = geometry.allocator(_like(form_of(part), shape))()
    result.data.memset_async(0, result.nbytes)
    portable.assign(result[key if ... in key else (*key, ...)], part)
    return result


class _Joining(NamedTuple):
    allocate: Callable[[], Array]
    offsets: list[int]
    """Of each part in the result, in bytes."""
    copies: list[Any]
    """A `loop` for each part, or none if `rows` is for one launch."""
    rows: int


@lru_cache(maxsize=512)
def _joining(axis: int, *forms: Form) -> _Joining | None:
    largest = max(forms, key=lambda form: prod(form[0]))
    shape, _, dtype = largest
    for own, _, kind in set(forms):
        if kind != dtype or not axis < len(own) or resized(own, axis, 0) != resized(shape, axis, 0):
            return None
    order, lengths = geometry.memory_order(*largest[:2]), [form[0][axis] for form in forms]
    whole = geometry.dense_form(resized(shape, axis, sum(lengths)), dtype, order)
    offsets = [whole[1][axis] * start for start in accumulate(lengths[:-1], initial=0)]
    orders = ((x, geometry.dense_form(x[0], dtype, order)) for x in set(forms))
    are_dense = all(geometry.dense_order(x) == geometry.dense_order(y) for x, y in orders)
    if len(forms) > _FEW_PARTS and dtype in ELEMENTS and are_dense and min(lengths) * prod(shape):
        rows = prod(shape[at] for at in order[: order.index(axis)])
        return _Joining(geometry.allocator(whole), offsets, [], rows)
    copies = [loops.copy_loop((form[0], *whole[1:]), form) for form in forms]
    return _Joining(geometry.allocator(whole), offsets, copies, 0) if all(copies) else None


@generated(portable.concatenate)
def _concatenate(arrays: list[Array], axis: int) -> Any:
    if len(set(map(type, arrays))) > 1 or not (plan := _joining(axis, *map(form_of, arrays))):
        return NotImplemented
    result = plan.allocate()
    starts = [result.data.ptr + offset for offset in plan.offsets]
    if plan.rows:
        rows = [
            (x.size, start, x.data.ptr, x.size // plan.rows, 0, 0)
            for x, start in zip(arrays, starts, strict=True)
        ]
        lists.launch_table("lists.join", result, rows, (), result.size // plan.rows)
    for copy, start, x in zip(plan.copies, starts, arrays, strict=False):
        copy(start, x.data.ptr)
    return result


@lru_cache(maxsize=2048)
def _converted_allocator(form: Form, dtype: NumpyDType) -> Callable[[], Array]:
    return geometry.allocator(loops.result_form(dtype, form, form))


@stand_in(portable.cast_all)
def _cast_all(arrays: list[Array], dtype: NumpyDType) -> Any:
    if dtype not in ELEMENTS:
        return NotImplemented
    results = [_converted_allocator(form_of(x), dtype)() for x in arrays]
    lists.update(f"Copy OTHER={ELEMENTS[arrays[0].dtype]}", results, arrays)
    return results


@stand_in(portable.add_all_into, operands=2)
def _add_all_into(targets: list[Array], sources: list[Array]) -> None:
    lists.update("Add", targets, sources)


@stand_in(portable.clear_all)
def _clear_all(arrays: list[Array]) -> None:
    lists.update("Clear", arrays)


def samples(draw: Callable[..., Array]) -> dict[str, tuple[Any, ...]]:
    """Arguments for `nove doctor`."""
    first, second = ([draw(9001), draw(3, 5)] for _ in range(2))
    return {"cast_all": (first, FLOAT32), "add_all_into": (first, second), "clear_all": (first,)}
