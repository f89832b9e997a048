"""Routines: functions that are compiled once, on first use, and linked to each other by name.

Numba by itself would compile a callee again inside each caller, and would keep a caller's cached
code after the callee's source changed.
"""

import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.core import cgutils

from nove.cpu.jit.cache import Entry, fingerprint
from nove.cpu.jit.language import I32, I64, OPTIONS, Builder, Value, define, signature_of
from nove.cpu.jit.target import TRIPLE, target_machine

F = TypeVar("F", bound=Callable[..., Any])

_ROUTINES: list["Routine"] = []
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child must not inherit a half-finished compilation, whose thread it would lack.
    os.register_at_fork(
        before=_lock.acquire,
        after_in_parent=_lock.release,
        after_in_child=_lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


@cache
def _announce() -> None:
    print("nove: compiling CPU kernels; they are cached for later runs.", file=sys.stderr)


@contextmanager
def _without_collections() -> Iterator[None]:
    """Numba makes so many objects that collecting garbage would take a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _captured(function: Callable[..., Any]) -> list[Any]:
    """The values in a function's closure, with `@inline` functions as they were written."""
    values = (cell.cell_contents for cell in function.__closure__ or ())
    return [getattr(value, "py_func", value) for value in values]


def _name(function: Callable[..., Any]) -> str:
    """A name that also tells apart lambdas, and the closures of one definition."""
    details = [_name(value) if callable(value) else repr(value) for value in _captured(function)]
    line = str(function.__code__.co_firstlineno)
    return ".".join([function.__module__, function.__qualname__, line, *details])


def _files(function: Callable[..., Any]) -> list[Path]:
    inner = [file for value in _captured(function) if callable(value) for file in _files(value)]
    return [Path(function.__code__.co_filename), *inner]


def _load(code: bytes, symbol: str) -> int:
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = engine.get_function_address(symbol)
    engine.detach()  # never freed: workers may be running this code while the interpreter exits
    return address


def call_compiled(
    context: Any, builder: Builder, callee: Value, signature: Any, args: Any
) -> Value:
    """Emit a call by Numba's convention, of a function that does not raise."""
    convention = context.call_conv
    return convention.call_function(builder, callee, signature.return_type, signature.args, args)[1]


class Code:
    """Machine code that a symbol and some source files identify."""

    def __init__(self, symbol: str, sources: list[Path]) -> None:
        self._symbol, self._sources, self._address = symbol, sources, 0
        for file in sources:
            fingerprint(file)  # now, in case the file is replaced while the process runs

    def address(self) -> int:
        """Where the code is, once it has been read from the cache or compiled."""
        with _lock:
            if not self._address:
                entry = Entry(self._symbol, self._sources)
                contents = entry.read()
                if contents is None:
                    _announce()
                    with _without_collections():
                        contents = self._compile()
                    entry.write(contents)
                self._link(*contents.split(b"\n", 1))
            return self._address

    def _compile(self) -> bytes:
        """The name of the function in the object code, a newline, and that code."""
        raise NotImplementedError

    def _link(self, name: bytes, code: bytes) -> None:
        for callee in _ROUTINES:
            if callee._symbol.encode() + b"\0" in code:
                callee.address()
        self._address = _load(code, name.decode())
        llvm.add_symbol(self._symbol, self._address)


class Generated(Code):
    """A task's entry point, whose instructions `emit` puts in an empty LLVM function."""

    def __init__(self, name: str, source: Path, emit: Callable[[Any], None], *more: Path) -> None:
        super().__init__(f"[{name}]", [source, *more])
        self._emit = emit

    def _compile(self) -> bytes:
        module = ir.Module()
        module.triple = TRIPLE
        # By Numba's convention, the first two parameters are for a result and an exception.
        self._emit(ir.Function(module, ir.FunctionType(I32, [I64] * 6), "generated"))
        return b"generated\n" + target_machine().emit_object(llvm.parse_assembly(str(module)))


class Routine(Code):
    """An annotated function and its machine code.

    It is called by Numba's convention or, with `c_abi`, as a plain C function.
    """

    def __init__(self, function: Callable[..., Any], c_abi: bool = False) -> None:
        super().__init__(f"[{_name(function)}]", _files(function))
        self.signature = signature_of(function)
        self._function, self._c_abi = function, c_abi
        _ROUTINES.append(self)

    def _compile(self) -> bytes:
        options = OPTIONS | {"no_cfunc_wrapper": not self._c_abi}
        dispatcher = numba.njit(self.signature, **options)(self._function)
        (result,) = dispatcher.overloads.values()
        _, _, (code, _) = result.library.serialize_using_object_code()
        name = result.fndesc.llvm_cfunc_wrapper_name if self._c_abi else result.fndesc.mangled_name
        return name.encode() + b"\n" + code

    def entry(self, emit: Callable[[Any], None]) -> Generated:
        """An entry point that calls this routine, and is identified by its name and sources."""
        return Generated(f"{self._symbol} entry", self._sources[0], emit, *self._sources[1:])

    def emit_call(self, context: Any, builder: Builder, signature: Any, args: Any) -> Value:
        """Emit a call of this routine."""
        self.address()
        kind = context.call_conv.get_function_type(signature.return_type, signature.args)
        callee = cgutils.get_or_insert_function(builder.module, kind, self._symbol)
        return call_compiled(context, builder, callee, signature, args)


def routine(function: F) -> F:
    """Decorator: a large function for compiled code to call. Its annotations are its types."""
    compiled = Routine(function)
    define(function, compiled.signature, compiled.emit_call)
    return function
