"""The one pool of threads.

A job is a function and a number of parts. The caller and the workers claim parts until none is
left, so a result depends on the number of parts and never on who ran them. A worker that is asleep
or has no core holds nobody up, and a caller that finds the pool busy runs every part itself.
"""

import _thread
import ctypes
import os
import sys
import threading
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba.core import types

from nove.cpu.jit.compiler import Routine, call_compiled
from nove.cpu.jit.interpreter import held_lock, release, wait_for, words
from nove.cpu.jit.language import I32, Builder, Ints, Value, call, define, inline, primitive
from nove.cpu.jit.target import ARM, X86

SCRATCH = 1 << 19
"""The floats of scratch memory that each thread has."""

MAX_THREADS = 1024
_HUGE_PAGE = 1 << 21  # bytes
_SPINS = 50_000  # about a millisecond: longer than the Python between two kernels, as at a loss
_YIELD_EVERY = 256  # spins; where cores are short, waiting must not take one from real work

if sys.platform == "win32":
    _system_yield = ctypes.windll.kernel32.SwitchToThread
else:
    _system_yield = ctypes.CDLL(None).sched_yield
llvm.add_symbol("nove_yield", ctypes.cast(_system_yield, ctypes.c_void_p).value)

# Words of the shared state. The two counters have cache lines to themselves.
_BUSY, _THREADS, _ENTRY, _FRAME, _PARTS = range(5)
_UNCLAIMED, _UNFINISHED, _WORKERS = 16, 32, 48
_ASLEEP, _LOCK, _WORKER_WORDS = range(3)


@primitive
def _read(builder: Builder, word: Ints) -> int:
    return builder.load_atomic(word, "acquire", 8)


@primitive
def _write(builder: Builder, word: Ints, value: int) -> None:
    builder.atomic_rmw("xchg", word, value, "seq_cst")


@primitive
def _add(builder: Builder, word: Ints, value: int) -> None:
    builder.atomic_rmw("add", word, value, "seq_cst")


@primitive
def _replace(builder: Builder, word: Ints, old: int, new: int) -> bool:
    return builder.extract_value(builder.cmpxchg(word, old, new, "seq_cst"), 1)


@primitive
def _pause(builder: Builder) -> None:
    if X86:
        call(builder, "llvm.x86.sse2.pause", ir.VoidType())
    elif ARM:
        call(builder, "llvm.aarch64.isb", ir.VoidType(), I32(15))


@primitive
def _offer_core(builder: Builder) -> None:
    call(builder, "nove_yield", I32)


@inline
def _relax(spins: int) -> None:
    _pause()
    if spins % _YIELD_EVERY == _YIELD_EVERY - 1:
        _offer_core()


def _run_part(entry: int, frame: int, number: int, parts: int, scratch: int) -> None:
    """In compiled code, call the routine at `entry` with the other arguments."""


def _emit_run_part(context: Any, builder: Builder, signature: Any, args: list[Value]) -> Value:
    callee = types.none(*signature.args[1:])
    kind = context.call_conv.get_function_type(callee.return_type, callee.args)
    entry = builder.inttoptr(args[0], kind.as_pointer())
    return call_compiled(context, builder, entry, callee, args[1:])


define(_run_part, types.none(*[types.int64] * 5), _emit_run_part)


@inline
def _help(state: Ints, scratch: int) -> bool:
    """Run a part if there is one. The job cannot end, or change, while a claimed part is open."""
    left = _read(state + _UNCLAIMED)
    if left and _replace(state + _UNCLAIMED, left, left - 1):
        _run_part(state[_ENTRY], state[_FRAME], state[_PARTS] - left, state[_PARTS], scratch)
        _add(state + _UNFINISHED, -1)
    return left != 0


def _serve(address: int, index: int, scratch: int) -> None:
    state = words(address)
    worker = state + (_WORKERS + index * _WORKER_WORDS)
    while index:
        idle = 0
        while idle < _SPINS and index < _read(state + _THREADS):
            idle = 0 if _help(state, scratch) else idle + 1
            _relax(idle)
        _write(worker + _ASLEEP, 1)
        wait_for(worker[_LOCK])


@inline
def run(state: Ints, entry: int, frame: int, parts: int, scratch: int) -> None:
    """Run every part of a job."""
    if parts == 1 or not _replace(state + _BUSY, 0, 1):
        for number in range(parts):
            _run_part(entry, frame, number, parts, scratch)
        return
    state[_ENTRY], state[_FRAME], state[_PARTS] = entry, frame, parts
    state[_UNFINISHED] = parts - 1
    _write(state + _UNCLAIMED, parts - 1)
    for index in range(1, min(parts, state[_THREADS])):
        worker = state + (_WORKERS + index * _WORKER_WORDS)
        if _read(worker + _ASLEEP) and _replace(worker + _ASLEEP, 1, 0):
            release(worker[_LOCK])
    _run_part(entry, frame, 0, parts, scratch)
    idle = 0
    while _read(state + _UNFINISHED):
        idle = 0 if _help(state, scratch) else idle + 1
        _relax(idle)
    _write(state + _BUSY, 0)


_SERVE = Routine(_serve)


def new_scratch() -> np.ndarray[Any, Any]:
    """A thread's scratch memory, on one huge page where NumPy asks the system for those.

    Small pages lie scattered, so packed panels on them collide in the second-level cache.
    """
    padded = np.empty(2 * _HUGE_PAGE + 4 * SCRATCH, np.uint8)
    return padded[-padded.ctypes.data % _HUGE_PAGE :]


def _address_for_ever(array: np.ndarray[Any, Any]) -> int:
    """Workers outlive the interpreter's clean-up, so their memory must too."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(array))
    return array.ctypes.data


class Pool:
    """The shared state, and the workers that have been started. Thread 0 is the caller."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start with no workers, which is what a forked child has."""
        self._state = np.zeros(_WORKERS + MAX_THREADS * _WORKER_WORDS, np.int64)
        self.address = _address_for_ever(self._state)
        self.threads = self._started = 1
        self._lock = threading.Lock()

    def resize(self, threads: int) -> None:
        """Let this many threads work on later jobs."""
        serve = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 5)(_SERVE.address())
        with self._lock:
            for index in range(self._started, min(threads, MAX_THREADS)):
                self._state[_WORKERS + index * _WORKER_WORDS + _LOCK] = held_lock()
                scratch = _address_for_ever(new_scratch())
                # The first two arguments are for a result and an exception, and it has neither.
                _thread.start_new_thread(serve, (0, 0, self.address, index, scratch))
                self._started += 1
            self._state[_THREADS] = min(threads, MAX_THREADS)
            self.threads = threads


POOL = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.reset)
