"""Generating a task from a formula's steps, as LLVM instructions.

Numba's type inference is left out, so one compiles in a few hundredths of a second. It walks
rows, and along each row whole vectors and then a partial one. Sizes and strides come at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from llvmlite import ir

from nove.backend.dtypes import BOOL, NumpyDType
from nove.cpu.formats import STORED, decoded, encoded
from nove.cpu.jit.compiler import Generated
from nove.cpu.jit.functions import FUNCTIONS
from nove.cpu.jit.interpreter import data_of
from nove.cpu.jit.lanes import F64, Lanes, select, vector_of
from nove.cpu.jit.language import F32, I8, I32, I64, Raw, Value, call, emitter
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Task, starter
from nove.cpu.jit.vector import BITS, broadcast, first
from nove.kernels.program import Steps

CONTIGUOUS, BROADCAST, STRIDED = "contiguous", "broadcast", "strided"
FOLDS = {
    "add": ("add", 0.0),
    "multiply": ("mul", 1.0),
    "maximum": ("maximum", -inf),
    "minimum": ("minimum", inf),
}
"""For each function that can fold, its name in a formula and the value that it starts from."""

_ROUNDINGS = {f"as_{dtype}": dtype for dtype in (*STORED, BOOL)}
"""The steps by which a fused formula rounds what would have been stored."""

_SHARE = 64  # columns; threads that split a row do so at multiples of this
_LINES, _OUTER, _BLOCK, _DEPTH, _AXES = range(5)


class Loop(NamedTuple):
    """All that a generated task's code depends on. Its arrays are the result and the operands.

    With a `fold`, each result combines a block of elements and then takes the `finish` steps. The
    lanes of a vector hold neighbouring results or, if it folds `across` them, one result's terms.
    """

    steps: Steps
    dtypes: tuple[NumpyDType, ...]
    access: tuple[str, ...]
    """How the lanes of a vector lie in each array."""
    fold: str = ""
    across: bool = False
    finish: Steps = (("array", 0),)
    in_float64: bool = False


def geometry_words(axes: Sequence[Sequence[int]], block: int = 0, depth: int = 0) -> list[int]:
    """What a task reads its sizes from.

    An axis is its length and each array's stride in bytes. `axes` are the folded one, the columns,
    the rows and then any others. With a fold, an axis ends in one more stride, of the count of
    elements that are left to fold: it starts at `depth`, and a result takes at most `block`.
    """
    lines = 1
    for length, *_ in axes[2:]:
        lines *= length
    return [lines, len(axes) - 3, block, depth, *(word for axis in axes for word in axis)]


def axes_of(words: Sequence[int]) -> tuple[list[tuple[int, ...]], int, int]:
    """What `geometry_words` was given."""
    count, rest = words[_OUTER] + 3, words[_AXES:]
    width = len(rest) // count
    axes = [tuple(rest[at : at + width]) for at in range(0, len(rest), width)]
    return axes, words[_BLOCK], words[_DEPTH]


def can_generate(steps: Steps) -> bool:
    """Whether each step has a vector form."""
    return all(name in FUNCTIONS or name in ("array", "constant") for name, *_ in steps)


@cache
def task_for(loop: Loop) -> Callable[..., None]:
    """The task `(parts, geometry, constants, result, *operands)`; the first two are addresses."""
    code = Generated(repr(loop), Path(__file__), lambda function: _Emitter(loop, function).task())
    return starter(Task(code, [int, int, *[Raw] * len(loop.dtypes)], loop))


class _Emitter:
    def __init__(self, loop: Loop, function: Any) -> None:
        self.loop, self.builder = loop, ir.IRBuilder(function.append_basic_block())
        _, _, frame, self.number, self.parts, _ = function.args
        self.geometry, constants = self.word(frame, I64(0)), self.word(frame, I64(1))
        arrays = (self.word(frame, I64(2 + at)) for at in range(len(loop.dtypes)))
        self.origin = [emitter(data_of)(self.builder, array) for array in arrays]
        self.outer, self.block = self.size(_OUTER), self.size(_BLOCK)
        if loop.fold:
            self.origin.append(self.size(_DEPTH))
        self.folded, self.columns, self.rows = (self.axis(I64(at)) for at in range(3))
        used = [step[1] for step in loop.steps + loop.finish if step[0] == "constant"]
        self.constants = {at: self.constant(constants, at) for at in used}

    def read(self, address: Value, kind: Any) -> Value:
        return self.builder.load(self.builder.inttoptr(address, kind.as_pointer()), align=1)

    def advanced(self, address: Value, count: Value, stride: Value) -> Value:
        return self.builder.add(address, self.builder.mul(count, stride))

    def word(self, address: Value, index: Value) -> Value:
        return self.read(self.advanced(address, index, I64(8)), I64)

    def size(self, index: int) -> Value:
        return self.word(self.geometry, I64(index))

    def constant(self, constants: Value, index: int) -> Lanes:
        value = self.read(self.builder.add(constants, I64(4 * index)), F32)
        return Lanes(self.builder, broadcast(self.builder, value))

    def axis(self, index: Value) -> list[Value]:
        width = 1 + len(self.origin)
        start = self.advanced(I64(_AXES), index, I64(width))
        return [self.word(self.geometry, self.builder.add(start, I64(at))) for at in range(width)]

    def along(self, places: list[Value], axis: list[Value], count: Value) -> list[Value]:
        return [self.advanced(x, count, stride) for x, stride in zip(places, axis[1:], strict=True)]

    def least(self, a: Value, b: Value) -> Value:
        return call(self.builder, "llvm.smin.i64", I64, a, b)

    def repeat(self, stop: Value, values: list[Value], body: Callable[..., Any]) -> list[Value]:
        """`while values[0] < stop: values = body(*values)`. Gives the last values."""
        builder, before = self.builder, self.builder.block
        test, inside, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        carried = [builder.phi(value.type) for value in values]
        builder.cbranch(builder.icmp_signed("<", carried[0], stop), inside, after)
        builder.position_at_end(inside)
        for phi, old, new in zip(carried, values, body(*carried), strict=True):
            phi.add_incoming(old, before)
            phi.add_incoming(new, builder.block)
        builder.branch(test)
        builder.position_at_end(after)
        return carried

    def task(self) -> None:
        """A part takes a range of rows or, if there are few, a range of columns in all of them."""
        b, lines, width = self.builder, self.size(_LINES), self.columns[0]
        shares = b.udiv(b.add(width, I64(_SHARE - 1)), I64(_SHARE))
        few = b.icmp_signed("<", lines, self.least(shares, b.mul(self.parts, I64(8))))
        units = b.select(few, shares, lines)
        low, high = (
            b.udiv(b.mul(units, number), self.parts)
            for number in (self.number, b.add(self.number, I64(1)))
        )
        top, bottom = b.select(few, I64(0), low), b.select(few, lines, high)
        left = b.select(few, b.mul(low, I64(_SHARE)), I64(0))
        right = b.select(few, self.least(b.mul(high, I64(_SHARE)), width), width)

        def outward(index: Value, rest: Value, *places: Value) -> list[Value]:
            axis = self.axis(b.add(index, I64(3)))
            moved = self.along(list(places), axis, b.urem(rest, axis[0]))
            return [b.add(index, I64(1)), b.udiv(rest, axis[0]), *moved]

        def row(line: Value, *places: Value) -> list[Value]:
            self.across(list(places)) if self.loop.across else self.row(list(places), left, right)
            return [b.add(line, I64(1)), *self.along(list(places), self.rows, I64(1))]

        def plane(line: Value) -> list[Value]:
            count = self.rows[0]
            rest, index = b.udiv(line, count), b.urem(line, count)
            places = self.repeat(self.outer, [I64(0), rest, *self.origin], outward)[2:]
            stop = self.least(bottom, b.add(b.sub(line, index), count))
            return self.repeat(stop, [line, *self.along(places, self.rows, index)], row)[:1]

        self.repeat(bottom, [top], plane)
        b.ret(I32(0))

    def row(self, places: list[Value], left: Value, right: Value) -> None:
        b = self.builder

        def piece(column: Value, count: Value | None) -> list[Value]:
            here = self.moved(places, self.columns, column)
            if self.loop.fold:
                terms = self.least(here[-1], self.block)
                result = self.finished(self.total(terms, here, count, 1))
            else:
                result = self.values(here, self.columns, count)
            self.store(here[0], result, count)
            return [b.add(column, I64(LANES))]

        (column,) = self.repeat(b.sub(right, I64(LANES - 1)), [left], lambda at: piece(at, None))
        with b.if_then(b.icmp_signed("<", column, right)):
            piece(column, b.sub(right, column))

    def moved(self, places: list[Value], axis: list[Value], count: Value) -> list[Value]:
        """`along` the axis of the lanes, with the strides that are known as constants."""
        known = {CONTIGUOUS: 1, BROADCAST: 0}
        strides = [
            I64(known[access] * dtype.itemsize) if access in known else stride
            for access, dtype, stride in zip(
                self.loop.access, self.loop.dtypes, axis[1:], strict=False
            )
        ]
        return self.along(places, [axis[0], *strides, *axis[1 + len(strides) :]], count)

    def across(self, places: list[Value]) -> None:
        b, (combine, start) = self.builder, FOLDS[self.loop.fold]
        terms = self.least(places[-1], self.block)
        whole = b.udiv(terms, I64(LANES))

        def rest(at: Value, total: Value) -> list[Value]:
            count = b.sub(terms, at)
            values = self.values(self.moved(places, self.folded, at), self.folded, count).number()
            values = select(Lanes(b, emitter(first)(b, count)), values, start)
            return [terms, self.accumulated(total, values)]

        total = self.total(whole, places, None, LANES)
        total = Lanes(b, self.repeat(terms, [b.mul(whole, I64(LANES)), total.value], rest)[1])
        for bit in reversed(range(LANES.bit_length() - 1)):
            partners = BITS([lane ^ 1 << bit for lane in range(LANES)])
            other = b.shuffle_vector(total.value, total.value, partners)
            total = FUNCTIONS[combine](total, Lanes(b, other))
        result = self.encoded(self.finished(total))
        self.write(places[0], b.extract_element(result, I32(0)))

    def accumulated(self, total: Value, values: Lanes) -> Value:
        values = values.to("fpext", F64) if self.loop.in_float64 else values
        return FUNCTIONS[FOLDS[self.loop.fold][0]](Lanes(self.builder, total), values).value

    def total(self, terms: Value, places: list[Value], count: Value | None, step: int) -> Lanes:
        """The fold of `terms` vectors that are `step` elements apart, taken in fours."""
        b, (name, start) = self.builder, FOLDS[self.loop.fold]
        combine, lanes = FUNCTIONS[name], self.folded if self.loop.across else self.columns
        move = self.moved if self.loop.across else self.along

        def term(at: Value, offset: int) -> Lanes:
            here = move(places, self.folded, b.mul(b.add(at, I64(offset)), I64(step)))
            return self.values(here, lanes, count).number()

        def add_four(at: Value, total: Value) -> list[Value]:
            pairs = (combine(term(at, offset), term(at, offset + 1)) for offset in (0, 2))
            return [b.add(at, I64(4)), self.accumulated(total, combine(*pairs))]

        def add_one(at: Value, total: Value) -> list[Value]:
            return [b.add(at, I64(1)), self.accumulated(total, term(at, 0))]

        element = F64 if self.loop.in_float64 else F32
        blank = vector_of(element)([element(start)] * LANES)
        so_far = self.repeat(b.sub(terms, I64(3)), [I64(0), blank], add_four)
        return Lanes(b, self.repeat(terms, so_far, add_one)[1])

    def finished(self, total: Lanes) -> Lanes:
        if not self.loop.in_float64:
            return self.run(self.loop.finish, lambda _: total, self.constants)
        constants = {at: value.to("fpext", F64) for at, value in self.constants.items()}
        return self.run(self.loop.finish, lambda _: total, constants).to("fptrunc", F32)

    def run(
        self, steps: Steps, array: Callable[[int], Lanes], constants: dict[int, Lanes]
    ) -> Lanes:
        found: list[Lanes] = []
        for name, *taken in steps:
            if name in FUNCTIONS:
                found.append(FUNCTIONS[name](*(found[at] for at in taken)))
            elif name in _ROUNDINGS:
                x, dtype = found[taken[0]], _ROUNDINGS[name]
                found.append(
                    x.mask() if dtype == BOOL else decoded(encoded(x.number(), dtype), dtype)
                )
            else:
                found.append(array(taken[0]) if name == "array" else constants[taken[0]])
        return found[-1]

    def values(self, places: list[Value], axis: list[Value], count: Value | None) -> Lanes:
        """The formula's results for one vector: all its lanes, or the first `count`."""
        return self.run(
            self.loop.steps, lambda n: self.load(n + 1, places, axis[n + 2], count), self.constants
        )

    def addresses(self, start: Value, stride: Value, count: Value | None) -> list[Value]:
        """Of each lane. Those past `count` repeat the last."""
        lanes = [I64(lane) for lane in range(LANES)]
        if count is not None:
            lanes = [self.least(lane, self.builder.sub(count, I64(1))) for lane in lanes]
        return [self.advanced(start, lane, stride) for lane in lanes]

    def masked(self, name: str, result: Any, kind: Any, *args: Value) -> Value:
        name = f"llvm.masked.{name}.v{LANES}{kind.element.intrinsic_name}.p0"
        return call(self.builder, name, result, *args)

    def load(self, array: int, places: list[Value], stride: Value, count: Value | None) -> Lanes:
        b, dtype, access = self.builder, self.loop.dtypes[array], self.loop.access[array]
        element, place = I8 if dtype == BOOL else STORED[dtype], places[array]
        kind = vector_of(element)
        if access == BROADCAST:
            raw = broadcast(b, self.read(place, element))
        elif access == STRIDED:
            raw = kind(ir.Undefined)
            for lane, address in enumerate(self.addresses(place, stride, count)):
                raw = b.insert_element(raw, self.read(address, element), I32(lane))
        elif count is None:
            raw = self.read(place, kind)
        else:
            pointer, mask = b.inttoptr(place, element.as_pointer()), emitter(first)(b, count)
            raw = self.masked("load", kind, kind, pointer, I32(1), mask, kind(None))
        return Lanes(b, raw).mask() if dtype == BOOL else decoded(Lanes(b, raw), dtype)

    def encoded(self, result: Lanes) -> Value:
        dtype = self.loop.dtypes[0]
        stored = result.mask().to("zext", I8) if dtype == BOOL else encoded(result.number(), dtype)
        return stored.value

    def write(self, address: Value, value: Value) -> None:
        self.builder.store(value, self.builder.inttoptr(address, value.type.as_pointer()), align=1)

    def store(self, place: Value, result: Lanes, count: Value | None) -> None:
        b, raw = self.builder, self.encoded(result)
        if self.loop.access[0] != CONTIGUOUS:
            # Downwards, so that the last lane is written after those that repeat its address.
            for lane, address in [*enumerate(self.addresses(place, self.columns[1], count))][::-1]:
                self.write(address, b.extract_element(raw, I32(lane)))
        elif count is None:
            self.write(place, raw)
        else:
            pointer, mask = (
                b.inttoptr(place, raw.type.element.as_pointer()),
                emitter(first)(b, count),
            )
            self.masked("store", ir.VoidType(), raw.type, raw, pointer, I32(1), mask)
