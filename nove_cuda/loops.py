"""Elementwise kernels, generated for a formula and for how its arrays lie in memory.

Threads follow the target's memory, and each takes 16 bytes of it where the strides allow. The code
depends on the number of axes and not on their lengths, so new sizes compile nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nove.backend.dtypes import Array, NumpyDType, is_floating
from nove.kernels.program import Steps
from nove_cuda import geometry
from nove_cuda.codegen import (
    BITS,
    KEY,
    POSITION,
    TYPES,
    Formula,
    compiled,
    copying,
    formula_struct,
    name_of,
    operand_type,
)
from nove_cuda.geometry import Axis, Form, form_of
from nove_cuda.launch import THREADS, VECTOR_BYTES, blocks_for

WORTH_VECTORS = 1024
"""Fewer elements than this share one kernel for all strides."""

_READS = {
    "vector": "load(x{n}, p{n} + at[{n}]);",
    "broadcast": "load_apart(x{n}, p{n} + at[{n}], 0);",
    "strided": "load_apart(x{n}, p{n} + at[{n}], plan.geometry.strides[{n}][0] / LANES);",
    "offsets": "load_offsets(x{n}, p{n} + at[{n}], plan.geometry.strides[{n}][0] / LANES);",
}
_POINTEES = {**TYPES, POSITION: "char", KEY: "Index"}
_KERNEL = """
constexpr int LANES = {lanes}, ARRAYS = {arrays};
struct Plan {{ Geometry<{rank}, ARRAYS> geometry; Formula formula; }};

KERNEL {name}({parameters}, Plan plan) {{
  GRID_LOOP(place, plan.geometry.count) {{
    Index at[ARRAYS];
    plan.geometry.locate(at, ({counter})place);
{reads}
    {result} y[LANES];
#pragma unroll
    for (int i = 0; i < LANES; i++) y[i] = plan.formula({elements});
    store(p0 + at[0], y);
  }}
}}
"""


class _Code(NamedTuple):
    """All that a kernel's text depends on. The first array is the target."""

    steps: Steps
    computed_in: NumpyDType
    dtypes: tuple[NumpyDType, ...]
    reads: tuple[str, ...]
    rank: int
    lanes: int
    counter: str


@cache
def _kernel(code: _Code) -> Callable[..., None]:
    target, *operands = code.dtypes
    numbers, name = range(1, len(code.dtypes)), name_of(code.steps)
    reads = (_READS[kind].format(n=n) for n, kind in zip(numbers, code.reads, strict=True))
    # By way of 64 bits, a float that a smaller integer cannot hold wraps as on the CPU.
    wraps = is_floating(code.computed_in) and target.kind in "iu" and target.itemsize < 8
    text = _KERNEL.format(
        name=name,
        parameters=", ".join(f"{_POINTEES[dtype]}* p{n}" for n, dtype in enumerate(code.dtypes)),
        reads="\n".join(
            f"    {operand_type(code.dtypes[n])} x{n}[LANES];\n    {x}"
            for n, x in enumerate(reads, 1)
        ),
        elements=", ".join(f"x{n}[i]" for n in numbers),
        result="Index" if wraps else "V",
        arrays=len(code.dtypes),
        rank=code.rank,
        lanes=code.lanes,
        counter=code.counter,
    )
    kinds = "q" * len(code.dtypes) + "s"
    return compiled(formula_struct(code.steps, code.computed_in, operands) + text, name, kinds)


def _launch(
    formula: Formula, dtypes: tuple[NumpyDType, ...], axes: list[Axis], lanes: int
) -> tuple[Callable[..., None], int, bytes]:
    """The kernel, its blocks, and its last argument."""

    def read(n: int) -> str:
        if dtypes[n] == POSITION:
            return "offsets"
        if lanes == 1 or geometry.is_vectorised(axes, n, lanes):
            return "vector"
        return "strided" if axes[0][1 + n] else "broadcast"

    reads, walked = tuple(map(read, range(1, len(dtypes)))), geometry.in_vectors(axes, lanes)
    count = geometry.count_of(walked)
    counter = geometry.counter_type(count) if len(axes) > 1 else "Index"
    start = _kernel(_Code(*formula[:2], dtypes, reads, len(axes), lanes, counter))
    return start, blocks_for(count), geometry.packed(walked) + formula.constants


def axes_for(target: Form, *forms: Form) -> list[Axis]:
    """The axes along which operands that broadcast to the target are walked with it."""
    shape = target[0]
    strides = [geometry.stretched(form, shape) for form in (target, *forms)]
    order = geometry.memory_order(shape, target[1])
    return geometry.merged(((shape[at], *(x[at] for x in strides)) for at in order), len(strides))


def loop(formula: Formula, target: Form, *forms: Form) -> Callable[..., None]:
    """The function that computes a formula, given the addresses of its target and its operands.

    An operand is the very target, or lies apart from it.
    """
    axes, dtypes = axes_for(target, *forms), tuple(form[2] for form in (target, *forms))
    size = geometry.count_of(axes)
    if not size:
        return lambda *addresses: None
    lanes = VECTOR_BYTES // min((x.itemsize for x in dtypes if x.itemsize > 1), default=1)
    if size < WORTH_VECTORS or not geometry.is_vectorised(axes, 0, lanes):
        lanes = 1
    vectors = [n for n in range(len(dtypes)) if geometry.is_vectorised(axes, n, lanes)]
    made: dict[int, Any] = {}

    def run(*addresses: int) -> None:
        width = lanes
        for n in vectors:
            if addresses[n] % VECTOR_BYTES:
                width = 1
        if width not in made:
            made[width] = _launch(formula, dtypes, axes, width)
        start, blocks, plan = made[width]
        start(blocks, THREADS, *addresses, plan)

    return run


def result_form(dtype: NumpyDType, like: Form, *forms: Form) -> Form:
    """That of an elementwise result, in the memory order of the fullest operand, or of `like`."""
    shape = np.broadcast_shapes(*(form[0] for form in forms))
    fullest = max(
        (geometry.stretched(form, shape) for form in (like, *forms)),
        key=lambda strides: prod(n for n, stride in zip(shape, strides, strict=True) if stride),
    )
    return geometry.dense_form(shape, dtype, geometry.memory_order(shape, fullest))


def into_new(run: Callable[..., None], form: Form) -> Callable[..., Array]:
    """A `loop` as a function of arrays, whose target is a new array of this form."""
    allocate = geometry.allocator(form)

    def launch(*arrays: Array) -> Array:
        result = allocate()
        run(result.data.ptr, *[x.data.ptr for x in arrays])
        return result

    return launch


def can_write(target: Form, *forms: Form) -> bool:
    """Whether the operands broadcast to a target whose elements each have their own memory."""
    shape = target[0]
    for own, _, _ in forms:
        pairs = zip(reversed(own), reversed(shape), strict=False)
        if len(own) > len(shape) or any(length not in (1, wanted) for length, wanted in pairs):
            return False
    return not any(n > 1 and not stride for n, stride in zip(*target[:2], strict=True))


def in_place(run: Callable[..., None], target: Form, *forms: Form) -> Callable[..., Any]:
    """A `loop` as a function of arrays. It declines operands that overlap the target askew."""
    low, high = geometry.reach_of(target)
    reaches = [(*geometry.reach_of(form), form == target) for form in forms]

    def write(array: Array, *arrays: Array) -> Any:
        start, addresses = array.data.ptr, [x.data.ptr for x in arrays]
        for at, (first, last, is_alike) in zip(addresses, reaches, strict=False):
            meets = at + first < start + high and start + low < at + last
            if meets and not (is_alike and at == start):
                return NotImplemented
        return run(start, *addresses)

    return write


@lru_cache(maxsize=2048)
def copy_loop(target: Form, source: Form) -> Callable[..., None] | None:
    """The `loop` that copies, and converts if the dtypes differ. None if it cannot be made."""
    if target[2] == source[2] and (bits := BITS.get(target[2].itemsize)):
        target, source = (*target[:2], bits), (*source[:2], bits)
    if not (target[2] in TYPES and source[2] in TYPES and can_write(target, source)):
        return None
    return loop(copying(source[2], target[2]), target, source)


def copier(target: Form, source: Form) -> Callable[[Array], Array] | None:
    """The function that gives a copy in the form of `target`."""
    run = copy_loop(target, source)
    return run and into_new(run, target)


@lru_cache(maxsize=1024)
def _filler(form: Form, bits: bytes) -> Callable[[int], None]:
    dtype = BITS[len(bits)]
    number = np.frombuffer(bits, dtype).astype(np.int64).tobytes()
    return loop(Formula((("constant", 0),), dtype, number), (*form[:2], dtype))


def fill(target: Array, value: np.generic) -> None:
    """Set all the elements to a NumPy scalar of their dtype, whose size is one of `BITS`."""
    _filler(form_of(target), value.tobytes())(target.data.ptr)


def are_generated(forms: Sequence[Form]) -> bool:
    """Whether kernels are generated for all these dtypes."""
    return all(form[2] in TYPES for form in forms)
