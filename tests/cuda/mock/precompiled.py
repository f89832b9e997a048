"""NumPy in place of precompiled kernels: those of CUB, Thrust, cuRAND, cuSOLVER and cuFFT."""

import cupy
import numpy as np
from cupy.cuda import cub, thrust

from tests.cuda.mock.card import flag, note
from tests.cuda.mock.memory import at_address


def host(x):
    """A NumPy view of a CuPy array."""
    return at_address(x.data.ptr, x.dtype, x.shape, [step // x.itemsize for step in x.strides])


OPS = {
    cub.CUPY_CUB_SUM: "sum",
    cub.CUPY_CUB_PROD: "prod",
    cub.CUPY_CUB_MIN: "min",
    cub.CUPY_CUB_MAX: "max",
    cub.CUPY_CUB_ARGMIN: "argmin",
    cub.CUPY_CUB_ARGMAX: "argmax",
    cub.CUPY_CUB_CUMSUM: "cumsum",
    cub.CUPY_CUB_CUMPROD: "cumprod",
}


@np.errstate(all="ignore")
def _reduce(x, op, reduce_axis, out_axis, out=None, keepdims=False, contiguous_size=0):
    name = OPS[int(op)]
    note(f"cub_{name}_{x.dtype}", x.size)
    shape = (
        [n if a in out_axis else 1 for a, n in enumerate(x.shape)]
        if keepdims
        else [x.shape[a] for a in out_axis]
    )
    y = cupy.ndarray(
        shape, np.int64 if "arg" in name else x.dtype, order="C" if x.flags.c_contiguous else "F"
    )
    if not flag("dry").value:
        axis = None if "arg" in name else reduce_axis
        host(y)[...] = getattr(host(x), name)(axis=axis, keepdims=bool(keepdims))
    if out is not None:
        out[...] = y
    return y if out is None else out


@np.errstate(all="ignore")
def _scan(x, op):
    note("cub_scan", x.size)
    x = cupy.ascontiguousarray(x)
    if not flag("dry").value:
        host(x).reshape(-1)[...] = getattr(host(x), OPS[int(op)])(dtype=x.dtype)
    return x


def _check_sortable(dtype):
    if np.dtype(dtype).kind not in "biufc":
        raise NotImplementedError(f"Sorting arrays with dtype '{dtype}' is not supported")


def _sort(dtype, data, keys, shape):
    _check_sortable(dtype)
    note("thrust_sort", int(np.prod(shape)))
    if not flag("dry").value:
        at_address(data, dtype, shape).sort(kind="stable")


def _argsort(dtype, index, data, keys, shape):
    _check_sortable(dtype)
    note("thrust_argsort", int(np.prod(shape)))
    if not flag("dry").value:
        order = at_address(data, dtype, shape).argsort(kind="stable")
        at_address(index, np.int64, shape)[...] = order


def _lexsort(dtype, index, keys, k, n):
    note("thrust_lexsort", k * n)
    if not flag("dry").value:
        at_address(index, np.int64, (n,))[...] = np.lexsort(at_address(keys, dtype, (k, n)))


cub.device_reduce = cub.device_segmented_reduce = _reduce
cub.device_scan = _scan
cub.device_histogram = lambda *args: None
thrust.sort, thrust.argsort, thrust.lexsort = _sort, _argsort, _lexsort
_default_rng = cupy.random.default_rng


class _Generator:
    """CuPy's own checks the arguments, allocates and derives the seed; NumPy fills the result."""

    def __init__(self, seed):
        self.real = _default_rng(seed)
        note("curand_init", self.real.bit_generator._size)
        self.values = np.random.default_rng(int(self.real.bit_generator._seed))

    def __getattr__(self, name):
        def draw(*args, **kwargs):
            y = getattr(self.real, name)(*args, **kwargs)
            note(f"curand_{name}", y.size)
            if not flag("dry").value:
                host(y)[...] = getattr(self.values, name)(*args, **kwargs)
            return y

        return draw


cupy.random.default_rng = _Generator


def _by_numpy(function):
    """`function` of NumPy's, for CuPy's arrays."""

    def call(*args, **kwargs):
        note(f"library_{function.__name__}", args[0].size)
        with np.errstate(all="ignore"):
            result = function(*(host(x) if type(x) is cupy.ndarray else x for x in args), **kwargs)
        if isinstance(result, tuple):
            return tuple(cupy.array(x, order="C") for x in result)
        return cupy.array(result, order="C")

    return call


for _name in "cholesky", "det", "eig", "eigh", "eigvalsh", "qr", "slogdet", "solve", "svd":
    setattr(cupy.linalg, _name, _by_numpy(getattr(np.linalg, _name)))
for _name in "fftn", "ifftn", "rfftn", "irfftn":
    setattr(cupy.fft, _name, _by_numpy(getattr(np.fft, _name)))
