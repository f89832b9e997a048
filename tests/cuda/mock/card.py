"""Loads the mock card (card.c), compiles kernels for it, and lets a test watch it."""

import ctypes
import hashlib
import json
import os
import sys
import tempfile
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from tests.cuda.mock import build, ptx

FOLDER = Path(os.environ["NOVE_MOCK_GPU"])
CUDNN = os.environ["NOVE_MOCK_CUDNN"]
_GCC = "gcc -O0 -w -fwrapv -fno-builtin -ffp-contract=off -shared -fPIC -nostdlib -pipe -x c -"


def _load(path):
    """A library that is loaded already is the one that its name then finds."""
    return ctypes.CDLL(FOLDER / path, ctypes.RTLD_GLOBAL)


_driver = _load("hollow/libcuda.so.1" if CUDNN == "hollow" else "card/libcuda.so.1")
for _name in "libcublas.so.13", "libcublasLt.so.13", "libcurand.so.10":
    _load(f"card/{_name}")
if CUDNN == "hollow":
    _load("hollow/libcudart.so.13")


def counter(name):
    """One of card.c's `syncs`, `in_use` and `pinned_bytes`."""
    return ctypes.c_uint64.in_dll(_driver, name).value


def flag(name):
    """One of card.c's switches, such as `gpus`, whose `value` can be set."""
    return ctypes.c_int.in_dll(_driver, name)


@contextmanager
def _switched_on(name):
    before, flag(name).value = flag(name).value, 1
    try:
        yield
    finally:
        flag(name).value = before


def skipping_kernels():
    """A context in which launches are checked and noted but not run, and all reads give 0.

    What nove caches on the GPU meanwhile is garbage, so this is for a process of its own.
    """
    return _switched_on("dry")


def cudnn_plans():
    """How many execution plans the hollow cuDNN has been asked for."""
    return ctypes.c_long.in_dll(_load("hollow/libcudnn.so.9"), "plans").value


class Launch(NamedTuple):
    """A kernel and its threads, a copy and its bytes, or a library's call."""

    name: str
    size: int


def note(name, size):
    """Add a launch to the trace."""
    _driver.note_launch(name.encode(), ctypes.c_uint64(size))


def start_trace():
    """Note each launch until `stop_trace`."""
    flag("traced").value, flag("tracing").value = 0, 1


def stop_trace():
    """The launches since `start_trace`."""
    flag("tracing").value = 0
    text = (ctypes.c_char * flag("traced").value).in_dll(_driver, "trace").raw.decode()
    return [Launch(name, int(size)) for name, size in map(str.split, text.splitlines())]


def launches(call):
    """What `call()` launches."""
    start_trace()
    call()
    return stop_trace()


def waits(call):
    """How often `call()` makes the host wait for the GPU."""
    before = counter("syncs")
    call()
    return counter("syncs") - before


def accesses(call):
    """For each kernel that `call()` runs: its name, and the addresses its first warp touches."""
    flag("nseen").value = 0
    with _switched_on("watching"):
        call()
    found, seen = [], iter((ctypes.c_uint64 * flag("nseen").value).in_dll(_driver, "seen"))
    for address in seen:
        if address:
            found[-1][1].append(address)
        else:
            found.append((ctypes.string_at(next(seen)).decode(), []))
    return found


def _address(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def redirect_runtime():
    """Point this process's copy of CuPy's statically linked cudart at card.c."""
    from cupy_backends.cuda.api import runtime

    offsets = json.loads((FOLDER / "card/symbols.json").read_text())
    base = _address(ctypes.CDLL(runtime.__file__).PyInit_runtime) - offsets["PyInit_runtime"]
    libc, page, read_write_execute = ctypes.CDLL(None), 4096, 7
    for name, offset in offsets.items():
        if fake := getattr(_driver, "fake_" + name.removesuffix("_v2"), None):
            at = base + offset
            jump = b"\x48\xb8" + _address(fake).to_bytes(8, "little") + b"\xff\xe0"  # through rax
            libc.mprotect(ctypes.c_void_p(at - at % page), 2 * page, read_write_execute)
            ctypes.memmove(at, jump, len(jump))


class _Function(ctypes.Structure):
    _fields_ = (
        ("ptx", ctypes.c_char_p),
        ("name", ctypes.c_char_p),
        ("entry", ctypes.c_void_p),
        ("waits", ctypes.c_int),
    )


_modules = {}


def _native(source):
    """The loaded library for a module's PTX, and whether its threads wait for each other."""
    from cupy_backends.cuda.api import runtime

    if source not in _modules:
        code, threads_wait, variables = ptx.translate(source.decode())
        path = build.CACHE / "kernels" / hashlib.sha1(f"{code}{variables}".encode()).hexdigest()
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                build.output(*_GCC.split(), "-lgcc", "-o", f"{folder}/library", text=code)
                os.rename(f"{folder}/library", path)
        library = ctypes.CDLL(path)
        table = (ctypes.c_void_p * len(variables)).in_dll(library, "G")
        # One allocation for all, because each costs two of the 65,530 mappings a process may have.
        starts = [0, *accumulate(len(initial) // 16 * 16 + 16 for initial in variables)]
        base = runtime.malloc(starts[-1]) if variables else 0
        for index, initial in enumerate(variables):
            table[index] = base + starts[index]
            ctypes.memmove(table[index], initial, len(initial))
        _modules[source] = library, threads_wait
    return _modules[source]


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(_Function))
def _resolve(pointer):
    """Give a kernel its native code, at its first launch. Returns 0, or 1 if that failed."""
    function = pointer.contents
    name = function.name.decode()
    try:
        library, function.waits = _native(function.ptx)
        function.entry = _address(getattr(library, ptx.ident(name)))
    except BaseException as error:  # none can pass through the driver
        path = build.CACHE / "kernels" / f"{name[:100]}.ptx"
        path.write_bytes(function.ptx)
        print(f"The mock GPU cannot run {path}: {error!r}", file=sys.stderr)
        return 1
    return 0


ctypes.c_void_p.in_dll(_driver, "resolve").value = _address(_resolve)
