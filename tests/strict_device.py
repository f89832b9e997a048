"""A second device, "strict", that computes with NumPy and refuses what CuPy refuses.

Its arrays never turn into NumPy's implicitly and never mix with them. Reductions give 0-d arrays
and not scalars, indices wrap around, there is no float8, and bfloat16 lacks some loops. If CuPy is
installed, each name and call is checked against it. `waits` records what would stall a GPU.
"""

import functools
import importlib
import importlib.util
import inspect
import re
import types
import weakref

import ml_dtypes
import numpy as np

from nove.backend.accelerator import Accelerator
from nove.backend.devices import device, register_backend

STRICT = device("strict", 0)
NO_BFLOAT16_LOOP = {"where", "argmax", "argmin", "var", "at", "sort", "argsort", "unique", "cumsum"}
NO_BFLOAT16_STACKS = {"matmul", "__matmul__"}
WAITING = {"item", "tolist", "tobytes", "__bool__", "__int__", "__float__"}
WAITING |= {"nonzero", "flatnonzero", "argwhere", "unique", "bincount"}  # the values set the shape
ATOMIC = {"int32", "uint32", "uint64", "float16", "float32", "float64"}
FLAGS = "c_contiguous", "f_contiguous", "owndata"
NEVER_FAILING = {"det", "slogdet", "qr"}

checked = []
"""Not empty while the failures of `linalg` are checked, as under `cupyx.errstate`."""

waits = []
"""The name of each call so far that needed a device's values on the host."""


@functools.cache
def in_cupy(path):
    """The installed CuPy's object of a dotted name, or None if CuPy is not installed."""
    if not importlib.util.find_spec("cupy"):
        return None
    return functools.reduce(getattr, path.split("."), importlib.import_module("cupy"))


def parameters_in(docstring):
    """The parameters' names in a signature that Cython wrote as a docstring's first line."""
    listed = re.match(r"[\w.]+\((.*)\)", docstring)[1]
    return [part.split("=")[0].split(":")[0].split()[-1] for part in listed.split(",") if part]


@functools.cache
def _check_form(path, count, keywords):
    real = in_cupy(path)
    if real is None or "__" in path:
        return
    count += path.startswith("random.")  # `self`
    if hasattr(real, "nin"):
        names = ["x"] * real.nin + ["out"]
        keywords = set(keywords) - {"dtype", "casting"}
    else:
        try:
            signature = inspect.signature(real)
        except ValueError:
            names = parameters_in(real.__doc__)
        else:
            signature.bind(*range(count), **dict.fromkeys(keywords))
            return
    if set(keywords) - set(names) or (count > len(names) and "*" not in "".join(names)):
        raise TypeError(f"cupy.{path} takes {names}, not {count} arguments and {keywords}")


def check_call(path, args, kwargs):
    """Refuse a call, given with NumPy's arrays, that CuPy's function of this name would."""
    _check_form(path, len(args), tuple(kwargs))
    name, real = path.rpartition(".")[2], in_cupy(path)
    narrow = [x for x in args if getattr(x, "dtype", None) == ml_dtypes.bfloat16]
    if narrow and (
        name in NO_BFLOAT16_LOOP
        or (name in NO_BFLOAT16_STACKS and max(x.ndim for x in narrow) > 2)
        or (hasattr(real, "nin") and "E" not in "".join(real.types))
    ):
        raise TypeError(f"{name} has no loop for bfloat16")
    imaginary = any(isinstance(x, (np.ndarray, complex)) and np.iscomplexobj(x) for x in args)
    if imaginary and hasattr(real, "nin") and "F" not in "".join(real.types):
        raise TypeError(f"{name} has no loop for complex numbers")
    if path == "linalg.solve" and args[0].shape[:-1] != args[1].shape[:-1]:
        raise ValueError("CuPy's solve does not broadcast")
    if name == "at" and args[0].dtype.name not in ATOMIC:
        raise TypeError(f"add.at does not support {args[0].dtype}")
    if hasattr(real, "nin") and any(isinstance(x, (list, tuple)) for x in args):
        raise TypeError("Unsupported type <class 'list'>")
    if name in WAITING:
        waits.append(name)


def unwrap(value):
    if isinstance(value, StrictArray):
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(unwrap, value))
    return value


def rewrap(value, kind):
    if isinstance(value, (np.ndarray, np.generic)):
        return kind(np.asarray(value))
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(rewrap(item, kind) for item in value)
    return value


def strict(function, path, kind=None):
    """`function` as CuPy's `path`. Results are of class `kind`, or else the first argument's."""

    def call(*args, **kwargs):
        plain = unwrap(args)
        check_call(path, plain, kwargs)
        with np.errstate(all="ignore"):
            result = function(*plain, **{key: unwrap(value) for key, value in kwargs.items()})
        return args[0] if args and result is plain[0] else rewrap(result, kind or type(args[0]))

    return call


def indexing(function):
    """`function(array, key, ...)` with CuPy's rules for arrays in the key."""

    def call(array, key, *rest):
        items = key if isinstance(key, tuple) else (key,)
        kinds = [item.dtype.kind if isinstance(item, np.ndarray) else "" for item in items]
        if "b" in kinds:
            waits.append("a boolean index")
            if sum(map(bool, kinds)) > 1:
                raise IndexError("CuPy takes a boolean index only beside slices")
        elif any(kinds) and not any(item is None or item is ... for item in items):
            parts = zip(items, kinds, array.shape, strict=False)
            key = tuple(x.astype(np.int64) % n if kind and n else x for x, kind, n in parts)
        return function(array, key, *rest)

    return call


_WRAPPERS = weakref.WeakValueDictionary()


class StrictArray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, values):
        if values.itemsize == 1 and values.dtype.name.startswith("float8"):
            raise ValueError(f"Unsupported dtype {values.dtype}")
        self._values, self.base = values, None
        # As in CuPy, all views of an array have one and the same base.
        if isinstance(owner := values.base, np.ndarray):
            self.base = _WRAPPERS.get(id(owner))
            self.base = StrictArray(owner) if self.base is None else self.base
        _WRAPPERS.setdefault(id(values), self)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __getattr__(self, name):
        if name.startswith("_") or name in ("ctypes", "data", "flat"):
            raise AttributeError(name)
        in_cupy(f"ndarray.{name}")
        member = getattr(self._values, name)
        if name == "flags":
            return types.SimpleNamespace(**{flag: getattr(member, flag) for flag in FLAGS})
        if callable(member):
            return types.MethodType(strict(getattr(np.ndarray, name), f"ndarray.{name}"), self)
        return member if name in ("shape", "strides") else rewrap(member, type(self))

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __repr__(self):
        return f"{type(self).__name__}({self._values!r})"

    __getitem__ = strict(indexing(np.ndarray.__getitem__), "ndarray.__getitem__")
    __setitem__ = strict(indexing(np.ndarray.__setitem__), "ndarray.__setitem__")


BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
OTHERS = "eq ne lt le gt ge neg pos abs invert len bool int float".split()  # noqa: SIM905
for special in OTHERS + [prefix + name for name in BINARY for prefix in ("", "r", "i")]:
    method = f"__{special}__"
    setattr(StrictArray, method, strict(getattr(np.ndarray, method), f"ndarray.{method}"))


class Submodule:
    """NumPy's `fft` or `linalg`, as far as CuPy has it."""

    def __init__(self, name, kind):
        self._name, self._kind = name, kind

    def __getattr__(self, name):
        in_cupy(path := f"{self._name}.{name}")
        if self._name == "linalg" and name not in NEVER_FAILING and not checked:
            raise TypeError(f"cupy.{path} gives garbage if it fails; call it through `lapack`")
        return strict(getattr(getattr(np, self._name), name), path, self._kind)


class Namespace:
    """NumPy's functions that CuPy has too, for arrays of the class `ndarray`."""

    ndarray = StrictArray

    def __init__(self):
        self.random = types.SimpleNamespace(default_rng=self._default_rng)
        self.fft, self.linalg = Submodule("fft", self.ndarray), Submodule("linalg", self.ndarray)
        for name in "add", "maximum", "minimum":  # CuPy has atomic operations for these
            setattr(self, name, function := strict(getattr(np, name), name, self.ndarray))
            function.at = strict(indexing(getattr(np, name).at), f"{name}.at", self.ndarray)

    def __getattr__(self, name):
        in_cupy(name)
        member = getattr(np, name)
        if callable(member) and not isinstance(member, type):
            return strict(member, name, self.ndarray)
        return member

    def asarray(self, values, dtype=None):
        """The one way in for NumPy's arrays. It copies, as a transfer does."""
        if isinstance(values, StrictArray):
            return values.astype(dtype or values.dtype, copy=False)
        return self.ndarray(np.array(values, dtype))

    def _default_rng(self, seed):
        """The few kinds of draw that nove may ask of CuPy's generator."""
        source = np.random.default_rng(seed)
        draws = {
            name: strict(getattr(source, name), f"random.Generator.{name}", self.ndarray)
            for name in ("random", "standard_normal", "integers")
        }
        return types.SimpleNamespace(**draws)


class StrictBackend(Accelerator):
    name = "strict"
    xp = Namespace()
    array_type = StrictArray

    def tuned_package(self):
        return None

    def resolve(self, where):
        return STRICT

    def device_of(self, array):
        return STRICT

    def download(self, array):
        waits.append("download")
        return array._values.copy()

    def wait(self):
        waits.append("synchronize")

    def lapack(self, routine, *arguments):
        waits.append(routine)
        checked.append(routine)
        try:
            return super().lapack(routine, *arguments)
        finally:
            checked.pop()

    def address(self, array):
        return super().address(array._values)

    def as_strided(self, array, shape, strides):
        return StrictArray(super().as_strided(array._values, shape, strides))


register_backend(StrictBackend())
