"""What a program does differently for its steps on a GPU.

Elementwise steps become loop nests, which are fused as the CPU's are and run as generated kernels.
The casts of weights share launches, and the numbers that change at each replay go to the device.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nove.autograd.half_copies import MOST_BYTES
from nove.autograd.primitive import PRIMITIVES, Primitive, Spec
from nove.backend.dtypes import BOOL, FLOAT32
from nove.compiler.schedule import Buffer, Nest, Places, Region
from nove.compiler.trace import Step, Value, values_in, with_values
from nove.kernels.elementwise import cast_all
from nove.kernels.program import NUMBERS
from nove.ops.pointwise import Pointwise
from nove_cuda import geometry, lists, loops, optim
from nove_cuda.codegen import KEY, POSITION, Formula, copying, dropping
from nove_cuda.elementwise import summing
from nove_cuda.formulas import formula_for
from nove_cuda.geometry import form_of
from nove_cuda.launch import ELEMENTS
from nove_cuda.staging import staged

_STORED = {*ELEMENTS, BOOL}
_COPIES = {"cast": 0, "copy": 0, "copy_like": 1, "copy_constant": 0}  # the source's position
_WRITES = "overwrite", "add_into", "update"

_cast_all = Primitive(
    "cast_all", cast_all, lambda arrays, dtype: [Spec(x.shape, dtype) for x in arrays]
)
_stage = Primitive("stage_numbers", staged, list)
_random_key = PRIMITIVES["random_key"]


def _is_on_gpu(value: Any) -> bool:
    return type(value) is Value and value.backend.name == "cuda"


def _is_elementwise(step: Step) -> bool:
    return isinstance(step.primitive, Pointwise) or step.primitive.name in (*_COPIES, *_WRITES)


def with_shared_casts(steps: Sequence[Step]) -> list[Step]:
    """With the inputs that products take in half precision, mostly weights, cast together."""
    stored = {root for step in steps if not _is_elementwise(step) for root in step.read()}
    changed: set[Value] = set()
    kept: list[Step] = []
    batch, room = None, 0
    for step in steps:
        x, dtype = step.arguments if step.primitive.name == "cast" else (None, None)
        is_weight = _is_on_gpu(x) and x.root not in changed and step.results[0] in stored
        changed.update(step.made(), step.written())
        is_narrowed = is_weight and x.dtype == FLOAT32 and dtype in ELEMENTS and x.size
        if not is_narrowed or step.recomputed or not lists.can_update([x]):
            kept.append(step)
            continue
        room -= x.size * dtype.itemsize
        if batch is None or room < 0 or batch.arguments[1] != dtype:
            kept.append(batch := Step(_cast_all, ([], dtype), []))
            room = MOST_BYTES - x.size * dtype.itemsize
        batch.arguments[0].append(x)
        batch.results.extend(step.results)
    return kept


def _changing_numbers(step: Step) -> list[Value]:
    """The keys, step counts and options on the host that its kernel can read from the GPU."""
    name, values = step.primitive.name, [*values_in(step.arguments)]
    if not any(map(_is_on_gpu, values)):
        return []
    if name in optim.STATES:
        params, grads, *states = step.arguments[: 2 + optim.STATES[name]]
        dtypes = {x.dtype for x in params + grads}  # the portable kernel takes only plain numbers
        is_tuned = len(dtypes) == 1 and dtypes <= {*ELEMENTS} and params[0].size
        named = step.arguments if is_tuned and lists.can_update(params, *states) else ()
    else:
        pairs = zip(step.primitive.parameters, step.arguments, strict=False)
        named = tuple(x for parameter, x in pairs if parameter in ("key", "seed"))
    return [x for x in named if type(x) is Value and x.on_host and not (x.ndim or x.views)]


def _with_early_keys(steps: Sequence[Step]) -> list[Step]:
    """With each key drawn as early as the other draws from the stream allow."""
    ordered: list[Step] = []
    front = 0
    for step in steps:
        if step.primitive is _random_key:
            ordered.insert(front, step)
            front += 1
        else:
            ordered.append(step)
            front = len(ordered) if step.primitive.draws else front
    return ordered


def with_staged_numbers(steps: Sequence[Step]) -> list[Step]:
    """With each changing number read from the GPU, where all that are known by then go at once."""
    steps = _with_early_keys(steps)
    needs = [*map(_changing_numbers, steps)]
    waiting = dict.fromkeys(x for numbers in needs for x in numbers)
    unmade = {value for step in steps for value in step.made()}
    copies: dict[Value, Value] = {}
    kept = []
    for step, numbers in zip(steps, needs, strict=True):
        if not waiting.keys().isdisjoint(numbers):
            known = [x for x in waiting if x not in unmade]
            copies |= {x: Value(np.zeros((), x.dtype)) for x in known}
            kept.append(Step(_stage, (known,), [copies[x] for x in known]))
            waiting = {x: None for x in waiting if x in unmade}
        own = {x: copies[x] for x in numbers}
        arguments = with_values(lambda x, own=own: own.get(x, x), step.arguments)  # type: ignore[misc]
        kept.append(step._replace(arguments=tuple(arguments)))
        unmade.difference_update(step.made())
    return kept


def _evaluated(function: Any, values: Sequence[Any]) -> Formula | None:
    if not all(type(x) in NUMBERS or type(x) is Value for x in values):
        return None
    forms = [form_of(x) if type(x) is Value else x for x in values]
    return formula_for(function, function.promoted(values), forms)


def _elementwise(step: Step) -> tuple[Formula | None, Any, Sequence[Any]]:
    """The formula that a step computes, its target, and the arguments that hold its operands."""
    primitive, arguments, name = step.primitive, step.arguments, step.primitive.name
    if isinstance(primitive, Pointwise):
        return _evaluated(primitive.function, arguments), step.results[0], arguments
    if name in _COPIES:
        source, target = arguments[_COPIES[name]], step.results[0]
        assert target is not None
        return copying(source.dtype, target.dtype), target, [source]
    if name == "dropout":
        formula = dropping(arguments[1]) if arguments[0].dtype in ELEMENTS else None
        return formula, step.results[0], arguments[:1]
    if name == "overwrite":
        return copying(arguments[1].dtype, arguments[0].dtype), arguments[0], arguments[1:]
    if name == "add_into":
        return summing(arguments[0].dtype, arguments[1].dtype), arguments[0], arguments
    if name == "update":
        target, function, *others = arguments
        is_stored = function.promoted(values := (target, *others)) == target.dtype
        return _evaluated(function, values) if is_stored else None, target, values
    return None, None, ()


def nest_of(step: Step, places: Places) -> Nest | None:
    """The loops that do a step's work, if it is elementwise in float32. It places the result."""
    drops = step.primitive.name == "dropout"
    given = step.arguments[:1] if drops else step.arguments
    if not all(map(_is_on_gpu, (*values_in(given), *step.made()))):
        return None
    formula, target, arguments = _elementwise(step)
    if formula is None or formula.computed_in != FLOAT32 or target.dtype not in _STORED:
        return None
    operands = [*values_in(arguments)]
    forms = [form_of(x) for x in (target, *operands)]
    may_overlap = any(x.root is target.root and x is not target for x in operands)
    if may_overlap or not (target.size and loops.are_generated(forms) and loops.can_write(*forms)):
        return None
    if step.made():
        if geometry.dense_order(forms[0]) is None:
            return None
        places[target] = Buffer(target.size * target.dtype.itemsize), 0
    starts = [(places[x.root][0], x.offset) for x in (target, *operands)]
    if drops:  # it counts positions in the order of its result's memory
        forms += [(target.shape, target.steps, POSITION), ((), (), KEY)]
        starts += [(Buffer(), 0), places[step.arguments[2]]]
    shape, *columns = zip(*loops.axes_for(*forms), strict=True)
    regions = [
        Region(*start, shape, tuple(stride * dtype.itemsize for stride in column), dtype)
        for start, column, (_, _, dtype) in zip(starts, columns, forms, strict=True)
    ]
    regions[0].buffer.on_gpu = True
    constants = [(object(), x) for x in np.frombuffer(formula.constants, FLOAT32).tolist()]
    return Nest(formula.steps, constants, regions, None, [step.primitive.name])


def _address_of(region: Region) -> Callable[[list[Any]], int]:
    slot, offset = region.buffer.slot, region.offset
    if region.dtype == POSITION:
        return lambda memory: offset
    if region.dtype == KEY:
        return lambda memory: memory[slot].item().address
    return lambda memory: memory[slot].data.ptr + offset


def runner(nest: Nest, new: Value | None) -> Callable[[list[Any]], None]:
    """The function that starts a nest's kernel. It first makes the target, if that is `new`."""
    constants = np.array([number for _, number in nest.constants], FLOAT32).tobytes()
    forms = [(x.shape[::-1], x.strides[::-1], x.dtype) for x in nest.regions]
    start = loops.loop(Formula(nest.steps, FLOAT32, constants), *forms)
    addresses, target = [*map(_address_of, nest.regions)], nest.regions[0].buffer.slot
    allocate = None if new is None else geometry.allocator(form_of(new))

    def run(memory: list[Any]) -> None:
        if allocate is not None:
            memory[target] = allocate()
        start(*[address(memory) for address in addresses])

    return run
