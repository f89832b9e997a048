"""Dropping dead, repeated and constant work from a trace. No result changes by a bit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from nove.autograd.primitive import PRIMITIVES, Primitive
from nove.backend.dtypes import Array
from nove.compiler.guards import token_of
from nove.compiler.trace import Step, Value, with_values
from nove.kernels.elementwise import copy_in_order

_MOST_CONSTANT_BYTES = 1 << 24

_copy = Primitive("copy_constant", copy_in_order, launch_only=True)
_zeros = PRIMITIVES["zeros"]


def _has_effect(step: Step) -> bool:
    """Whether it draws, or only checks."""
    return step.primitive.draws or not (step.results or step.primitive.writes)


def without_dead(steps: Sequence[Step], outputs: Iterable[Value]) -> list[Step]:
    """The steps that have an effect, or lead to an output or to a write into an input."""
    made = {value for step in steps for value in step.made()}
    live, kept = {value.root for value in outputs}, []
    for step in reversed(steps):
        written = step.written()
        if _has_effect(step) or not live.isdisjoint(step.made() + written) or {*written} - made:
            live.update(step.read())
            kept.append(step)
    return kept[::-1]


def _key(argument: Any, writes: Counter[Value]) -> Any:
    if type(argument) is Value:
        root = argument.root
        return root, writes[root], argument.offset, argument.shape, argument.strides, argument.dtype
    if isinstance(argument, list | tuple):
        return type(argument), *(_key(item, writes) for item in argument)
    if type(argument) is slice:
        return slice, argument.start, argument.stop, argument.step
    if isinstance(argument, np.ndarray):
        return argument.dtype, argument.shape, argument.tobytes()
    return token_of(argument) if isinstance(argument, Hashable) else id(argument)


def without_repeats(
    steps: Sequence[Step], outputs: Sequence[Value], fresh: Collection[Value]
) -> tuple[list[Step], list[Value]]:
    """The steps and outputs, with a repeated step's results taken from the first.

    The roots in `fresh` share their memory with no other output.
    """
    changed = {root for step in steps for root in step.written()}
    writes: Counter[Value] = Counter()
    first: dict[Any, Step] = {}
    same: dict[Any, Any] = {}
    kept, given_out = [], {value.root for value in outputs}

    def renamed(value: Value) -> Value:
        return value.over(same[value.root]) if value.root in same else value

    for given in steps:
        step = given._replace(arguments=tuple(with_values(renamed, given.arguments)))
        primitive, made = step.primitive, step.made()
        if not (primitive.draws or primitive.writes or step.recomputed or changed & {*made}):
            earlier = first.setdefault((primitive, _key(step.arguments, writes)), step)
            is_fresh = any(value in fresh for value in made + earlier.made())
            if earlier is not step and not (is_fresh and given_out.intersection(made)):
                same.update(zip(step.results, earlier.results, strict=True))
                continue
        writes.update(step.written())
        kept.append(step)
    return kept, [*map(renamed, outputs)]


def _copy_of(result: Value, array: Array, constants: dict[Value, Array]) -> Step:
    constants[source := Value(array)] = array
    return Step(_copy, (source, result.shape, result.steps), [result])


def _is_uniform(array: Array) -> bool:
    if type(array) is not np.ndarray or array.size < 2:
        return False
    bits = array.ravel("K").view(np.uint8).reshape(array.size, -1)
    return bool((bits == bits[0]).all())


def with_constants(
    steps: Sequence[Step], fresh: Collection[Value]
) -> tuple[list[Step], dict[Value, Array]]:
    """The steps that depend on an input, and the results of the others.

    A constant that is written to or is in `fresh` becomes a copy, as does one with one value.
    """
    changed = {root for step in steps for root in step.written()}
    constants: dict[Value, Array] = {}
    known: dict[Value, Array] = {}
    kept = []
    for step in steps:
        made, primitive = step.made(), step.primitive
        is_small = sum(value.size * value.dtype.itemsize for value in made) <= _MOST_CONSTANT_BYTES
        if primitive.draws or primitive.writes or not is_small or {*step.read()} - known.keys():
            kept.append(step)
            continue
        found = primitive.kernel(*with_values(lambda x: x.within(known[x.root]), step.arguments))
        arrays = found if type(found) in (list, tuple) else [found] if made else []
        for value, given in zip(step.results, arrays, strict=True):
            if value is None:
                continue
            array = value.conformed(given)
            if value not in changed:
                known[value] = array
            if _is_uniform(array):
                kept.append(_copy_of(value, np.array(array.flat[0], array.dtype), constants))
            elif value in changed or value in fresh:
                kept.append(_copy_of(value, array, constants))
            else:
                constants[value] = array
    return kept, constants


def without_seeds(
    steps: Sequence[Step], absent: Iterable[Value], present: Iterable[Value]
) -> tuple[list[Step], set[Value]]:
    """The backward pass when some outputs get no gradient, and the roots that then have none.

    Zeros in their place would turn an infinity on an unused path into NaN.
    """
    missing, flowing, kept = set(absent), set(present), []
    for step in steps:
        read, touched = step.read(), [*step.made(), *step.written()]
        if not flowing.isdisjoint(read):
            for root in [root for root in dict.fromkeys(read) if root in missing]:
                kept.append(Step(_zeros, (root.shape, root.dtype, root.device), [root]))
                missing.remove(root)
            flowing.update(touched)
        elif not missing.isdisjoint(read):
            missing.update(touched)
            continue
        kept.append(step)
    return kept, missing
