"""A kernel's good arguments with one fault at a time, and what may come of them."""

import warnings
from unittest import mock

import numpy as np

from nove.backend.dtypes import LOW_PRECISION, bfloat16
from nove.kernels.windows import Window

DTYPES = "float64", "float32", "float16", bfloat16.numpy_dtype, "int64", "int32", "uint8"


def _bad_arrays(x):
    for axis, length in enumerate(x.shape):
        for new in sorted({0, 1, length - 1, length + 1} - {length}):
            yield f"{new} along axis {axis}", x.take(np.arange(new) % length, axis)
    yield "another axis", x[None]
    if x.ndim:
        yield "an axis less", x[0, ...]
        yield "transposed", x.T
    for dtype in map(np.dtype, DTYPES):
        if dtype != x.dtype:
            tame = np.nan_to_num(x).astype(float).clip(-99 if dtype.kind in "fV" else 0, 99)
            yield f"in {dtype}", tame.astype(dtype)
    if x.dtype == np.int64:
        for index in -(1 << 40), x.max() + 1, 1 << 40:
            yield f"with the index {index}", np.append(x[:-1], index)
    yield "None", None


def _bad_values(value):
    if isinstance(value, np.ndarray):
        yield from _bad_arrays(value)
    elif isinstance(value, list):
        yield "a shorter list", value[:-1]
        yield "a longer list", value + [value[0].copy()]
        for what, last in _bad_arrays(value[-1]):
            yield f"its last array {what}", [*value[:-1], last]
    elif isinstance(value, Window):
        yield "no axes", Window(*[()] * len(value))
        for name, field in value._asdict().items():
            for last in (), (-1,), (0,), (field[-1] + 1,):
                yield f"{name} ends in {last}", value._replace(**{name: field[:-1] + last})
    elif type(value) is int:  # a number of groups, rows or columns, or an axis
        for number in -1, 0, value + 1, value + 100:
            yield f"{number}", number


def with_one_fault(args):
    """Descriptions, and arguments. Each array in turn has a wrong size, dtype or index."""
    for at, value in enumerate(args):
        for what, bad in _bad_values(value):
            yield f"argument {at}: {what}", (*args[:at], bad, *args[at + 1 :])


def mapped(function, value):
    if type(value) in (tuple, list):
        return type(value)(mapped(function, item) for item in value)
    return function(value) if hasattr(value, "strides") else value


def _arrays(value):
    found = []
    mapped(found.append, value)
    return found


def outcome(kernel, args, tuned, read=np.asarray):
    """The results and the arguments afterwards, on the host; None if the call raises."""
    chosen = {} if tuned else dict.fromkeys(map(type, _arrays(args)))
    try:
        with mock.patch.object(kernel, "_chosen", chosen), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Mean of empty slice")
            result = kernel(*args)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
        return None
    return list(map(read, _arrays([result, args])))


def assert_agree(found, wanted, case):
    """The stand-in's outcome is the portable kernel's, to the narrowest dtype's rounding."""
    assert wanted is not None, f"only the portable kernel refuses {case}"
    tolerance = 3e-2 if any(x.dtype in LOW_PRECISION for x in found) else 1e-4
    for got, expected in zip(found, wanted, strict=True):
        assert got.shape == expected.shape, case
        got, expected = got.astype(float), expected.astype(float)
        bound = tolerance * abs(expected[np.isfinite(expected)]).max(initial=1)
        assert np.isclose(got, expected, tolerance, bound, equal_nan=True).all(), case


def smallest_accepted(cases, accepts):
    """For each set of optional arrays, the smallest case with no short axes that `accepts`."""

    def cost(args):
        sizes = [x.size for x in _arrays(args)]
        return min(sizes) == 0, sizes[0] < 12, sum(sizes)

    chosen = {}
    for args in sorted(cases, key=cost):
        kind = tuple(x if isinstance(x, str) else x is None for x in args)
        if kind not in chosen and not cost(args)[0] and accepts(args):
            chosen[kind] = args
    assert chosen, "the stand-in declined every case"
    return list(chosen.values())
