"""Builds the mock's libraries into a cache, which then also holds the compiled kernels."""

import ctypes
import functools
import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from filelock import FileLock

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nove-mock-gpu").resolve()
PACKAGES = "cupy-cuda13x", "nvidia-cuda-nvrtc", "nvidia-cudnn-frontend"
EXTRAS = Path(sys.prefix, "mock-gpu")
"""Where `make mock` puts CUDA's headers and bindings, out of the way of the other tests."""
CARD = "-O2", "-frounding-math", "-fwrapv", HERE / "card.c"
CUBLAS_STATUS_NOT_SUPPORTED = 15


def output(*command, text=None):
    """What a command prints."""
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stderr[:2000]}")
    return done.stdout


@functools.cache
def obstacle():
    """Why the mock cannot run here, or None."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "the mock GPU needs Linux on x86-64"
    if not (shutil.which("gcc") and shutil.which("nm")):
        return "the mock GPU needs gcc and nm"
    if "__FLT16_MAX__" not in output("gcc", "-dM", "-E", "-", text=""):
        return "the mock GPU needs GCC 12 or newer"
    for package in PACKAGES:
        if not any(metadata.distributions(name=package)):
            return f"the mock GPU needs {package}, which `make mock` installs"
    if not EXTRAS.exists():
        return f"the mock GPU needs CUDA's headers in {EXTRAS}, which `make mock` installs"
    return None


def link(path, *arguments, text=None):
    """Compile a shared library that goes by its file's name."""
    options = "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path
    output("gcc", *options, *arguments, "-lm", "-lpthread", "-ldl", text=text)


def shared_library(code):
    """Compile and load C code."""
    with tempfile.TemporaryDirectory() as folder:
        link(path := Path(folder, "library.so"), "-x", "c", "-", text=code)
        return ctypes.CDLL(path)


def _binding(name):
    """The file of one of CuPy's compiled bindings."""
    folder = metadata.distribution("cupy-cuda13x").locate_file("cupy_backends/cuda")
    return next(Path(folder).glob(f"{name}.*.so"))


def _symbols(*arguments):
    """The address, kind and name of each symbol that `nm` lists."""
    rows = (["", *line.split()][-3:] for line in output("nm", *arguments).splitlines())
    return [(address, kind, name.partition("@")[0]) for address, kind, name in rows]


def _stub(path, names):
    """A library whose functions all refuse."""
    versions = path.with_suffix(".map")
    versions.write_text(f"{path.name} {{ global: *; }};")
    code = "".join(f"int {n}(void) {{ return {CUBLAS_STATUS_NOT_SUPPORTED}; }}\n" for n in names)
    link(path, f"-Wl,--version-script={versions}", "-x", "c", "-", text=code + "int placeholder;")


def _build_card(folder):
    """The driver, the libraries that CuPy links to, and where CuPy's own cudart has each call."""
    link(folder / "libcuda.so.1", *CARD)
    mocked = {name for _, kind, name in _symbols("-D", folder / "libcuda.so.1") if kind == "T"}
    for prefix, version in ("cublas", 13), ("curand", 10):
        wanted = _symbols("-D", "--undefined-only", _binding(f"libs/{prefix}"))
        names = {name for _, _, name in wanted if name.startswith(prefix)}
        _stub(folder / f"lib{prefix}.so.{version}", sorted(names - mocked))
    _stub(folder / "libcublasLt.so.13", [])
    offsets = {
        name: int(address, 16)
        for address, kind, name in _symbols(_binding("api/runtime"))
        if kind in "tT" and name.startswith(("cuda", "PyInit"))
    }
    if "cudaMalloc" not in offsets:
        raise RuntimeError("This CuPy does not name its cudart's calls. Use cupy-cuda13x==14.2.0.")
    (folder / "symbols.json").write_text(json.dumps(offsets))


def _build_hollow(folder):
    """A cuDNN that computes nothing, with the runtime and the driver that its frontend asks for."""
    link(folder / "libcuda.so.1", *CARD, HERE / "hollow/driver.c")
    link(folder / "libcudart.so.13", HERE / "hollow/runtime.c")
    link(folder / "libcudnn.so.9", HERE / "hollow/cudnn.c", folder / "libcuda.so.1")


def prepare():
    """Build what is missing, and give the folder. Other sources or versions get another."""
    key = hashlib.sha256(repr([*map(metadata.version, PACKAGES), sys.version]).encode())
    for path in sorted([*HERE.rglob("*.[ch]"), HERE / "build.py"]):
        key.update(path.read_bytes())
    root = CACHE / key.hexdigest()[:12]
    for folder in root, CACHE / "kernels":
        folder.mkdir(parents=True, exist_ok=True)
    with FileLock(root / "lock"):
        for name, make in ("card", _build_card), ("hollow", _build_hollow):
            if not (root / name).exists():
                (unfinished := root / f"{name}.unfinished").mkdir(exist_ok=True)
                make(unfinished)
                unfinished.rename(root / name)
    return root
