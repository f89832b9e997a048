"""Generated kernels against NumPy: every formula, and random shapes, layouts and dtypes."""

import numpy as np
import pytest

import nove
import nove.nn.functional as F
from nove.autograd.primitive import PRIMITIVES
from nove.backend.dtypes import BOOL, FLOAT32, FLOAT64, bfloat16
from nove.backend.table import cast
from nove.kernels.formulas import Elementwise, evaluate
from nove.kernels.reduction import fold
from nove.ops.pointwise import Pointwise
from tests.cpu.cases import Draw
from tests.cpu.test_conformance import in_float64

pytest.importorskip("numba", reason="the tuned kernels need nove[fast]")

from nove.cpu.formats import INTEGERS, KINDS

LEFT_TO_NUMPY = {"floor_div", "fmod", "remainder", "trunc_div_int"}
FORMULAS = [
    name
    for name, each in PRIMITIVES.items()
    if isinstance(each, Pointwise) and "_by_" not in name
    if not name.startswith("bitwise") and name != "pow_int"  # which take no floats
]
ROUNDING = {"float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
VALUES = np.float32([0, -0.0, 0.25, -0.75, 1, -1, 2, 3, -3, 7.5, -30, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("name", FORMULAS)
def test_each_formula_on_ordinary_and_special_values(name):
    primitive, rng = PRIMITIVES[name], np.random.default_rng(0)
    options = {"approximate": False, "digits": 0, "mask": rng.random(3001) < 0.5}
    values = [
        rng.choice(VALUES, 3001) if at < primitive.operands else options.get(each, 0.5 + at)
        for at, each in enumerate(primitive.parameters)
    ]
    found = evaluate.stand_ins["cpu"](values[0], primitive.function, FLOAT32, *values)
    assert (found is NotImplemented) == (name in LEFT_TO_NUMPY)
    if found is not NotImplemented:
        wanted = evaluate.portable(values[0], primitive.function, FLOAT32, *values)
        assert found.dtype == wanted.dtype
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["bitwise_and", "bitwise_or", "bitwise_xor", "add", "mul", "ne"])
def test_formulas_of_masks(name):
    a, b = np.random.default_rng(0).random((2, 3001)) < 0.5
    for other in b, True:
        arguments = a, PRIMITIVES[name].function, BOOL, a, other
        found = evaluate.stand_ins["cpu"](*arguments)
        np.testing.assert_array_equal(found, evaluate.portable(*arguments), strict=True)


@pytest.mark.parametrize("dtype", sorted(INTEGERS, key=str), ids=str)
def test_integers_become_the_floats_that_numpy_gives(dtype):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, 3001, dtype, endpoint=True)
    for kind in FLOAT32, bfloat16.numpy_dtype:
        assert cast.stand_ins["cpu"](x, kind).tobytes() == x.astype(kind).tobytes()
    quotient = evaluate.stand_ins["cpu"](x, PRIMITIVES["div"].function, FLOAT32, x[::-1], 255)
    np.testing.assert_array_equal(quotient, x[::-1].astype(FLOAT32) / 255, strict=True)


def test_integers_are_not_rounded_to_floats_among_themselves():
    x = nove.arange(1 << 13) + (1 << 40)
    assert (x == x + 1).sum() == 0 and ((x + 1) - x).sum() == len(x)


def random_shape(rng):
    return tuple(rng.choice([1, 2, 3, 5, 16, 17, 70], rng.integers(5)).tolist())


def random_array(draw, shape, dtype):
    x = draw.plain(*shape)
    x = x > 0 if dtype == BOOL else x.astype(dtype)
    order = draw.random.permutation(len(shape))
    x = np.array(x.transpose(order), order="C").transpose(np.argsort(order))
    return np.repeat(x, 2, -1)[..., ::-2] if shape and draw.random.random() < 0.2 else x


@pytest.mark.parametrize("seed", range(12))
def test_random_broadcasts_layouts_and_dtypes(seed):
    draw, function = Draw(), Elementwise(lambda m, a, b, c: a * b - c, 3)
    rng = draw.random = np.random.default_rng(seed)
    dtype = [*KINDS][seed % len(KINDS)]
    for _ in range(6):
        nove.set_num_threads(int(rng.integers(1, 4)))
        full = random_shape(rng)
        shapes = [[n if rng.random() < 0.7 else 1 for n in full[at:]] for at in (0, 0, 1)]
        kinds = dtype, rng.choice([dtype, BOOL]), dtype
        arrays = [random_array(draw, *pair) for pair in zip(shapes, kinds, strict=True)]
        found = evaluate.stand_ins["cpu"](arrays[0], function, dtype, *arrays)
        wanted = evaluate.portable(arrays[0], function, dtype, *arrays)
        assert found.dtype == dtype
        np.testing.assert_array_equal(found.astype(FLOAT32), wanted.astype(FLOAT32))


@pytest.mark.parametrize("seed", range(12))
def test_random_folds(seed):
    draw = Draw()
    rng = draw.random = np.random.default_rng(seed)
    dtype, combine = [*KINDS][seed % len(KINDS)], ["add", "maximum"][seed // 6]
    for _ in range(8):
        x = random_array(draw, (*random_shape(rng)[:3], int(rng.choice([2, 9, 300]))), dtype)
        axes = tuple(axis for axis in range(x.ndim) if rng.random() < 0.5)
        options = axes, bool(rng.integers(2)), combine, None
        found, wanted = fold(x, *options), fold.portable(x.astype(FLOAT64), *options)
        assert (found.dtype, found.shape) == (dtype, wanted.shape)
        bound = ROUNDING[dtype.name] * max(abs(wanted).max(), 1)
        np.testing.assert_allclose(found.astype(FLOAT64), wanted, atol=bound)


@pytest.mark.parametrize(("shape", "axis"), [((1 << 22,), 0), ((1 << 18, 9), 0), ((2, 1 << 20), 1)])
def test_a_long_sum_stays_accurate_on_any_number_of_threads(shape, axis):
    x, sums = np.full(shape, 0.1, FLOAT32), []
    for threads in 1, 3:
        nove.set_num_threads(threads)
        sums.append(fold(x, (axis,), False, "add", None))
    np.testing.assert_allclose(sums[0], in_float64(x).sum(axis), rtol=2e-6)
    assert sums[0].tobytes() == sums[1].tobytes()


def test_a_result_keeps_channels_last_and_the_sign_of_a_zero():
    x = nove.ones(4, 8, 16, 16).contiguous(memory_format=nove.channels_last)
    for y in x * nove.ones(8, 1, 1), nove.ones(()).expand(x.shape) * x, F.elu(x.to(bfloat16)):
        assert y.is_contiguous(memory_format=nove.channels_last)
    assert [(x / zero).sum().item() for zero in (0.0, -0.0)] == [np.inf, -np.inf]


def test_small_tensors_wait_for_no_compiler(python, tmp_path):
    script = """
        import sys, nove, nove.nn.functional as F
        x = nove.randn(8, 16, requires_grad=True)
        (F.gelu(x).relu() * x.sigmoid() + F.elu(x).mean(0)).logsumexp(1).sum().backward()
    """
    assert "compiling" not in python(script, NUMBA_CACHE_DIR=str(tmp_path)).stderr
