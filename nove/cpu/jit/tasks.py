"""Tasks: compiled functions that Python starts on the pool, and the stand-ins that start them."""

import threading
from collections.abc import Callable, Container
from functools import cache, wraps
from typing import Any, NamedTuple, NewType, TypeVar

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target

from nove.backend.dtypes import FLOAT32, NumpyDType
from nove.backend.recorder import recorder
from nove.backend.table import Kernel
from nove.backend.threads import get_num_threads
from nove.cpu.jit import interpreter as py
from nove.cpu.jit.compiler import Code, Routine
from nove.cpu.jit.language import (
    I64,
    NUMBA_TYPES,
    Builder,
    Floats,
    Ints,
    Raw,
    Value,
    View,
    annotations,
    ceil_div,
    emitter,
    inline,
    primitive,
)
from nove.cpu.jit.pool import POOL, new_scratch, run

F = TypeVar("F", bound=Callable[..., Any])

Arrays = NewType("Arrays", int)
"""A tuple of row-major float32 arrays, read with `array_at`. It is 0 if it stands for None.

All the tuples of one task hold arrays of the same sizes.
"""

GRAIN = 1 << 14
"""The least work that is worth a part, counted in elements of a simple elementwise kernel."""


class Part(NamedTuple):
    """Which of a task's parts this is, and its thread's `SCRATCH` floats, aligned to 64 bytes."""

    number: int
    total: int
    scratch: Floats


class Task(NamedTuple):
    """An entry point and its parameters' annotations, with its `Loop` if it is generated."""

    entry: Code
    parameters: list[Any]
    loop: Any = None


class Unsupported(Exception):
    """An array does not fit a task's annotation. The stand-in that passed it declines."""


NUMBA_TYPES[Arrays] = types.int64
NUMBA_TYPES[Part] = types.NamedTuple((types.int64, types.int64, NUMBA_TYPES[Floats]), Part)
_INT, _FLOAT, _FLOATS, _INTS, _VIEW, _RAW, _ARRAYS = range(7)
_KINDS = {
    int: _INT,
    bool: _INT,
    float: _FLOAT,
    Floats: _FLOATS,
    Ints: _INTS,
    View: _VIEW,
    Raw: _RAW,
    Arrays: _ARRAYS,
}
_READERS: dict[object, Any] = {Floats: py.floats, Ints: py.words, View: py.view_of, Raw: py.raw_of}
_MAX_ARGUMENTS = 32
_FLOATING, _INTEGRAL = ord("f"), ord("i")
# Words of a task's plan.
_ENTRY, _NONE, _NDARRAY, _UNSUPPORTED, _COUNT, _FIRST_KIND = range(6)


@inline
def span(part: Part, count: int, unit: int) -> tuple[int, int]:
    """The start and stop of this part's share of `range(count)`, cut at multiples of `unit`."""
    units = ceil_div(count, unit)
    start, stop = units * part.number // part.total, units * (part.number + 1) // part.total
    return min(start * unit, count), min(stop * unit, count)


@inline
def array_at(arrays: Arrays, index: int) -> Floats:
    """One array of a tuple."""
    return py.floats(py.data_of(py.items(arrays)[index]))


@inline
def size_at(arrays: Arrays, index: int) -> int:
    """The number of elements in one array of a tuple."""
    return py.size_of(py.items(arrays)[index])


def parts_for(work: int, limit: int = 1 << 30) -> int:
    """Into how many parts to cut `work`, counted as for `GRAIN`: one a thread, up to `limit`."""
    if work < 2 * GRAIN:
        return 1
    return max(1, min(get_num_threads(), work // GRAIN, limit))


@primitive
def _new_frame(builder: Builder) -> int:
    return builder.ptrtoint(cgutils.alloca_once(builder, I64, _MAX_ARGUMENTS), I64)


@inline
def _fits(plan: Ints, array: int, kind: int) -> bool:
    letter, itemsize = (_INTEGRAL, 8) if kind == _INTS else (_FLOATING, 4)
    is_array = py.type_of(array) == plan[_NDARRAY]
    if kind == _RAW:
        return is_array and py.size_of(array) > 0
    return is_array and py.is_usable(array, letter, itemsize, kind != _VIEW)


@inline
def _all_fit(plan: Ints, arrays: int, model: int) -> bool:
    """Whether a tuple's arrays fit, and have the sizes of those in the task's first tuple."""
    if py.length(arrays) != py.length(model):
        return False
    for index in range(py.length(arrays)):
        array, other = py.items(arrays)[index], py.items(model)[index]
        if not _fits(plan, array, _ARRAYS) or py.size_of(array) != py.size_of(other):
            return False
    return True


def _launch(module: int, request: int) -> int:
    """Check the arguments, put one word for each in a frame, and run the job without the GIL.

    Python calls it as a `builtin`. With a negative number of parts, it only checks.
    """
    fields = py.items(request)
    frame = _new_frame()
    plan, args = py.words(py.data_of(fields[0])), fields[4]
    fits, model = py.length(args) == plan[_COUNT], 0
    for index in range(plan[_COUNT] if fits else 0):
        word, kind = py.items(args)[index], plan[_FIRST_KIND + index]
        if kind == _INT:
            word = py.int_value(word)
        elif kind == _FLOAT:
            word = py.float_bits(word)
        elif word == plan[_NONE]:
            word = 0
        elif kind == _ARRAYS:
            model = model or word
            fits = fits and _all_fit(plan, word, model)
        elif not _fits(plan, word, kind):
            fits = False
        elif kind < _VIEW:
            word = py.data_of(word)
        py.words(frame)[index] = word
    state, parts = py.words(py.int_value(fields[1])), py.int_value(fields[2])
    if not fits:
        py.set_error(plan[_UNSUPPORTED])
    if py.pending_error():
        return 0
    if parts >= 0:
        scratch = py.data_of(fields[3])
        thread = py.release_gil()
        run(state, plan[_ENTRY], frame, max(parts, 1), scratch)
        py.take_gil(thread)
    return py.new_true()


_LAUNCH = Routine(_launch, c_abi=True)


@cache
def _launcher() -> Callable[..., object]:
    return py.builtin(b"launch", _LAUNCH.address())


class _Caller(threading.local):
    def __init__(self) -> None:
        self.scratch = new_scratch()


caller = _Caller()


def _unpack(builder: Builder, word: Value, annotation: object) -> Value:
    if annotation is float:
        return builder.bitcast(word, ir.DoubleType())
    if annotation is bool:
        return cgutils.is_not_null(builder, word)
    return emitter(_READERS[annotation])(builder, word) if annotation in _READERS else word


def _entry_point(body: Routine, parameters: list[Any]) -> Code:
    """The code that the pool calls, which has the same signature for every task."""

    def emit(function: Any) -> None:
        builder = ir.IRBuilder(function.append_basic_block())
        _, _, frame, number, parts, scratch = function.args
        aligned = emitter(py.floats)(builder, builder.and_(builder.add(scratch, I64(63)), I64(-64)))
        values = [cgutils.make_anonymous_struct(builder, [number, parts, aligned])]
        for index, annotation in enumerate(parameters):
            word = builder.load(builder.gep(emitter(py.words)(builder, frame), [I64(index)]))
            values.append(_unpack(builder, word, annotation))
        body.emit_call(cpu_target.target_context, builder, body.signature, values)
        builder.ret(function.return_value.type(0))

    return body.entry(emit)


def task(function: Callable[..., None]) -> Callable[..., None]:
    """Decorator: compile `function(part, ...)`, which Python then calls as `function(parts, ...)`.

    `Floats` and `Ints` take a row-major array, `View` and `Raw` any strides, and each takes None.
    The call raises `Unsupported`, having run nothing, for an array that does not fit or is empty.
    """
    parameters = annotations(function)[1:]
    if len(parameters) > _MAX_ARGUMENTS:
        raise TypeError(f"A task takes at most {_MAX_ARGUMENTS} arguments.")
    return starter(Task(_entry_point(Routine(function), parameters), parameters))


def resize_pool() -> None:
    """Give the pool the number of threads that is now asked for."""
    if (threads := get_num_threads()) != POOL.threads:
        POOL.resize(threads)


def starter(own: Task) -> Callable[..., None]:
    """The function `(parts, ...)` that checks its arguments and runs a task on the pool."""
    header = [0, id(None), id(np.ndarray), id(Unsupported), len(own.parameters)]
    plan = np.array(header + [_KINDS[annotation] for annotation in own.parameters], np.int64)
    launch: Callable[..., object] | None = None

    def start(parts: int, *args: Any) -> None:
        nonlocal launch
        if launch is None:
            plan[_ENTRY] = own.entry.address()
            launch = _launcher()
        if recorder.recording is not None:
            launch(plan, 0, -1, None, args)
            recorder.recording.add(own, parts, args)
            return
        if parts > 1:
            resize_pool()
        launch(plan, POOL.address, parts, caller.scratch, args)

    start.task = own  # type: ignore[attr-defined]
    return start


def stand_in(
    kernel: Kernel[..., Any], dtypes: Container[NumpyDType] = (FLOAT32,)
) -> Callable[[F], F]:
    """Decorator: stand in for `kernel` when its first array has one of `dtypes` and is not empty.

    It also declines if a task raises `Unsupported`, so nothing may be changed before that.
    """

    def register(function: F) -> F:
        @kernel.stand_in("cpu")
        @wraps(function)
        def guarded(*args: Any) -> Any:
            first = args[0][0] if type(args[0]) is list else args[0]
            if first.dtype not in dtypes or not first.size:
                return NotImplemented
            try:
                return function(*args)
            except Unsupported:
                return NotImplemented

        return function

    return register
