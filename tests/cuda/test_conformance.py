"""Every stand-in, through its own wrapper and source, against its portable kernel in float64."""

import ctypes
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

from nove.backend.devices import as_device, backend_of, move, to_host
from nove_cuda.doctor import TOLERANCE, arrays_in, disagreement, stand_ins
from nove_cuda.launch import ELEMENTS, OPERANDS
from nove_cuda.samples import samples
from tests.cpu.cases import LAYOUTS, Draw
from tests.cuda import layer_cases

pytestmark = pytest.mark.usefixtures("cuda")
every_stand_in = pytest.mark.parametrize("kernel", stand_ins(), ids=lambda k: k.name)
every_dtype = pytest.mark.parametrize("dtype", ELEMENTS, ids=str)

LARGEST = 20_000  # elements in an argument; the mock runs one thread at a time
NEED_CUDNN = {
    "conv", "conv_transpose", "conv_input_grad", "conv_weight_grad", "attention",
    "attention_backward",
}  # fmt: skip
GIVE_FLOAT32 = {"sum_of_squares", "cast_all", "batch_statistics", "cross_entropy"}


def cases(kernel, draw):
    shared = getattr(import_module(f"tests.cpu.cases.{kernel.family}"), kernel.name, None)
    for args in getattr(layer_cases, kernel.name, shared)(draw):
        if max(x.size for x in arrays_in(args) if x is not None) <= LARGEST:
            yield args


def upload(x, dtype):
    """`x` on the GPU in the same layout, with what lies in its gaps."""
    if not x.size:
        return move(x.astype(dtype), as_device("cuda"))
    low, high = np.lib.array_utils.byte_bounds(x)
    memory = np.frombuffer(ctypes.string_at(low, high - low), x.dtype).astype(dtype)
    flat = move(memory, as_device("cuda"))[(x.ctypes.data - low) // x.itemsize :]
    strides = tuple(stride // x.itemsize * flat.itemsize for stride in x.strides)
    return backend_of(flat).as_strided(flat, x.shape, strides)


def check(kernel, draw, dtype):
    """Gives the number of cases that were not declined."""
    accepted = 0
    for number, args in enumerate(cases(kernel, draw)):
        error = disagreement(kernel, args, dtype, upload)
        shapes = [getattr(arg, "shape", type(arg)) for arg in args]
        assert error is None or error <= TOLERANCE[dtype.name], f"case {number}: {shapes}"
        accepted += error is not None
    return accepted


@every_stand_in
@pytest.mark.parametrize(
    "dtype",
    [pytest.param(x, marks=() if x.name == "bfloat16" else pytest.mark.thorough) for x in ELEMENTS],
    ids=str,
)
def test_layouts_and_special_values(kernel, dtype):
    if kernel.name in NEED_CUDNN and not find_spec("cudnn"):
        pytest.skip("nvidia-cudnn-frontend is not installed")
    declines = kernel.name == "attention_backward" and dtype == np.float32
    assert bool(check(kernel, Draw(), dtype)) != declines
    check(kernel, Draw(None), dtype)
    # Which outputs a NaN reaches in cuDNN depends on the algorithm that it picks.
    for special in () if kernel.name in NEED_CUDNN else (np.nan, np.inf, -np.inf):
        check(kernel, Draw(special=special), dtype)
    # Layouts are the wrapper's business, which is the same in every dtype.
    for layout in list(LAYOUTS)[1:-1] if dtype == np.float16 else ():
        check(kernel, Draw(layout), dtype)


@every_stand_in
@every_dtype
def test_results_have_the_tables_dtypes_and_repeat(kernel, dtype):
    def run():
        args, count = samples()[kernel.name], OPERANDS[kernel.name]

        def there(value, position):
            if isinstance(value, list):
                return [there(x, position) for x in value]
            if isinstance(value, np.ndarray):
                return upload(value, dtype if position < count else value.dtype)
            return value

        args = [there(value, position) for position, value in enumerate(args)]
        return [to_host(x) for x in arrays_in([kernel(*args), args]) if x is not None]

    first = run()
    assert [x.tobytes() for x in first] == [x.tobytes() for x in run()]
    assert first[0].dtype == (np.float32 if kernel.name in GIVE_FLOAT32 else dtype)


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", [*ELEMENTS][::2], ids=str)
def test_the_sizes_of_real_models(dtype):
    kernels = {kernel.name: kernel for kernel in stand_ins()}
    for name, *args in layer_cases.real_sizes(Draw()):
        assert disagreement(kernels[name], args, dtype, upload) <= TOLERANCE[dtype.name], name


@every_stand_in
def test_float64_is_left_to_the_portable_kernel(kernel):
    assert disagreement(kernel, samples()[kernel.name], np.dtype(np.float64)) is None
