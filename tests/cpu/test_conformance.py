"""Every stand-in in the table against its portable kernel in float64."""

import pkgutil
from importlib import import_module
from itertools import islice
from unittest import mock

import numpy as np
import pytest

import nove.cpu
from nove.autograd.primitive import PRIMITIVES, Primitive
from nove.autograd.tensor import array_of, tensors_in, wrap
from nove.backend.recorder import tuned_at_any_size
from nove.backend.table import KERNELS
from nove.backend.threads import set_num_threads
from nove.compiler.replay import Program
from nove.compiler.trace import Trace
from nove.compiler.tracing import traced_by
from tests.cpu.cases import LAYOUTS, Draw

pytest.importorskip("numba", reason="the tuned kernels need nove[fast]")

for _module in pkgutil.iter_modules(nove.cpu.__path__):
    import_module(f"nove.cpu.{_module.name}")

TOLERANCE = 1e-5  # of the largest value in a result, or of 1
TUNED = [kernel for kernel in KERNELS.values() if "cpu" in kernel.stand_ins]
every_stand_in = pytest.mark.parametrize("kernel", TUNED, ids=lambda k: f"{k.family}.{k.name}")


def cases(kernel, draw):
    return getattr(import_module(f"tests.cpu.cases.{kernel.family}"), kernel.name)(draw)


def arrays_in(value):
    if type(value) in (tuple, list):
        return [array for item in value for array in arrays_in(item)]
    return [value] if value is None or isinstance(value, np.ndarray | np.generic) else []


def in_float64(value):
    if type(value) in (tuple, list):
        return type(value)(in_float64(item) for item in value)
    if isinstance(value, np.ndarray):
        return value.astype(np.float64 if value.dtype == np.float32 else value.dtype)
    return value


def assert_close(actual, expected, case, floats=np.float32):
    for index, (got, wanted) in enumerate(zip(arrays_in(actual), arrays_in(expected), strict=True)):
        where = f"array {index} of {case}"
        assert (got is None) == (wanted is None), where
        if wanted is not None:
            assert got.shape == wanted.shape, where
            assert got.dtype == (floats if wanted.dtype == np.float64 else wanted.dtype), where
            scale = np.abs(wanted[np.abs(wanted) < 1e30]).max(initial=1)
            np.testing.assert_allclose(got, wanted, TOLERANCE, TOLERANCE * scale, err_msg=where)


def check(stand_in, kernel, draw):
    """Compare results, and the arguments afterwards. Gives the number of cases not declined."""
    accepted = 0
    for number, args in enumerate(cases(kernel, draw)):
        case = f"case {number}: {[getattr(arg, 'shape', type(arg)) for arg in args]}"
        wide = in_float64(args)
        result = stand_in(*args)
        if result is not NotImplemented:
            accepted += 1
            floats = np.float64 if kernel.name == "count_step" else np.float32
            assert_close(result, kernel.portable(*wide), case, floats)
            for array in (array for array in arrays_in(result) if array is not None):
                assert array.flags.writeable, case
                assert not any(np.may_share_memory(array, arg) for arg in arrays_in(args)), case
        for after, expected in zip(arrays_in(args), arrays_in(wide), strict=True):
            if after is not None and after.flags.writeable:
                assert_close(after, expected, f"the arguments after {case}")
    return accepted


@every_stand_in
def test_every_layout(kernel):
    set_num_threads(2)
    accepted = [check(kernel.stand_ins["cpu"], kernel, Draw(layout)) for layout in LAYOUTS]
    assert any(accepted), "the stand-in declined every case"


@every_stand_in
def test_mixed_layouts_and_thread_counts(kernel):
    for count in (1, 3, 8):
        set_num_threads(count)
        check(kernel.stand_ins["cpu"], kernel, Draw(None))


@every_stand_in
def test_nan_and_infinity(kernel):
    for special in (np.nan, np.inf, -np.inf):
        check(kernel.stand_ins["cpu"], kernel, Draw(special=special))


@every_stand_in
def test_results_repeat_bit_for_bit(kernel):
    set_num_threads(3)
    for pair in zip(cases(kernel, Draw()), cases(kernel, Draw()), strict=True):
        first, second = (arrays_in([kernel.stand_ins["cpu"](*args), args]) for args in pair)
        for a, b in zip(first, second, strict=True):
            assert a is b or a.tobytes() == b.tobytes()


def as_tensors(value):
    if type(value) is list:
        return [*map(as_tensors, value)]
    return wrap(value.copy(order="K")) if isinstance(value, np.ndarray) else value


@every_stand_in
def test_its_launches_alone_repeat_it_on_other_values(kernel):
    """It is traced on finite values, and replayed on some with a NaN, which may change its way."""
    set_num_threads(2)
    writes = [kernel.contract._parameters[at] for at in kernel.contract._written]
    with mock.patch.dict(PRIMITIVES):
        primitive = Primitive("it", kernel, writes=writes, launch_only=True)
    pairs = zip(cases(kernel, Draw()), cases(kernel, Draw(special=np.nan)), strict=True)
    for first, second in islice(pairs, 0, None, 3):
        second = [new if arrays_in(new) else old for old, new in zip(first, second, strict=True)]
        traced, replayed, direct = (as_tensors(list(args)) for args in (first, second, second))
        if [x.shape for x in tensors_in(traced)] != [x.shape for x in tensors_in(direct)]:
            continue  # the cases' sizes are drawn too
        trace = Trace()
        with mock.patch.object(Trace, "_check"), traced_by(trace):
            found = primitive(*traced)
        outputs = [trace.value_of(array_of(x)) for x in tensors_in([found])]
        program = Program(trace.steps, outputs, outputs)
        given = zip(tensors_in(traced), tensors_in(replayed), strict=True)
        arrays = {trace.value_of(array_of(old)): array_of(new) for old, new in given}
        found = program([arrays[root] for root in program.inputs])
        with tuned_at_any_size():
            expected = tensors_in([primitive(*direct), *direct])
        found += map(array_of, tensors_in(replayed))
        for ours, theirs in zip(found, expected, strict=True):
            assert (ours.shape, ours.tobytes()) == (theirs.shape, array_of(theirs).tobytes())


@every_stand_in
def test_float64_is_left_to_the_portable_kernel(kernel):
    for args in cases(kernel, Draw()):
        if any(x is not None and x.dtype != np.int64 for x in arrays_in(args)):
            assert kernel.stand_ins["cpu"](*in_float64(args)) is NotImplemented


@pytest.mark.parametrize("spoil", [lambda y: y * np.float32(1.001), np.nan_to_num, np.float64])
def test_the_suite_rejects_a_wrong_stand_in(spoil):
    kernel = KERNELS["linear"]
    with pytest.raises(AssertionError):
        check(lambda *args: spoil(kernel.portable(*args)), kernel, Draw(special=np.nan))
