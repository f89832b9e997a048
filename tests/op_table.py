"""The checks that every op gets. A test file lists its cases and calls `suite` on them.

A case is an expression in `lib` (nove or torch), `F`, `nn` and the inputs `a`, `b`, `c`, ...,
followed by a description of each input: a shape for standard normal values, or a `Values`.

    case("lib.where(a > 0, a, b)", (3, 4), (4,))
    case("a.gather(1, b)", (3, 4), ints((3, 2), 4))

Each case is checked against finite differences, to the first and second order; for the same result
on the strict device, on a GPU if there is one, and for non-contiguous inputs; against the
shape and dtype rules of its primitives, the meta device and a replayed trace; and against PyTorch
in four float dtypes: by its fingerprint without PyTorch, and in full by `make parity`, unless
PyTorch's databases do that for its ops. A new case needs `make fingerprints`.
"""

import os
import string
import zlib
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

import nove
from nove.autograd import gradcheck, gradgradcheck
from nove.errors import DeviceError
from tests.devices import ACCELERATORS
from tests.fingerprints import fingerprint_test
from tests.traces import Traced, portable_kernels

TOLERANCE = {"float64": 1e-9, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}
"""The largest error, as a share of 1 plus the largest reference value."""

FLOATS = tuple(TOLERANCE)
WIDE = ("float64", "float32")


class Values(NamedTuple):
    """`make(rng)` gives an array. Floats take the dtype under test unless `dtype` is set."""

    make: object
    dtype: str | None = None
    grad: bool = True


def normal(shape, dtype=None, grad=True):
    return Values(lambda rng: rng.standard_normal(shape), dtype, grad)


def complex_normal(shape):
    """They take the complex dtype of the precision under test."""
    return Values(lambda rng: rng.standard_normal(shape) + 1j * rng.standard_normal(shape))


def between(shape, low, high, grad=True):
    return Values(lambda rng: rng.uniform(low, high, shape), grad=grad)


def positive(shape, grad=True):
    return between(shape, 0.5, 2, grad)


def ints(shape, high, low=0, dtype="int64"):
    return Values(lambda rng: rng.integers(low, high, shape), dtype)


def mask(shape):
    return Values(lambda rng: rng.random(shape) < 0.5, "bool")


def given(values, dtype=None, grad=True):
    return Values(lambda rng: np.array(values), dtype, grad)


class Case(NamedTuple):
    expression: str
    inputs: tuple
    order: int
    dtypes: tuple

    def __str__(self):
        return self.expression


def case(expression, *inputs, order=2, dtypes=FLOATS):
    """`order` is how often the expression is differentiable at these inputs: 0 at kinks, for NaN,
    and where no result has a gradient."""
    described = tuple(item if isinstance(item, Values) else normal(item) for item in inputs)
    return Case(expression, described, order, dtypes)


def input_arrays(case):
    rng = np.random.default_rng(zlib.crc32(case.expression.encode()))
    return [np.asarray(item.make(rng)) for item in case.inputs]


def identity(case):
    """What tells a case from others with its expression. The first values stand for all."""
    arrays = [(x.shape, [f"{value:.3g}" for value in x.flat[:16]]) for x in input_arrays(case)]
    return case.expression, case.dtypes, [item[1:] for item in case.inputs], arrays


def make_inputs(lib, case, dtype, device="cpu", strided=False):
    tensors = []
    for item, array in zip(case.inputs, input_arrays(case), strict=True):
        x = lib.tensor(array, device=device)
        kind = getattr(lib, item.dtype or dtype)
        x = x.to(kind.to_complex() if x.is_complex() else kind)
        if strided and x.ndim:
            backwards = list(range(x.ndim))[::-1]
            x = lib.stack([x.permute(backwards)] * 2, -1).contiguous()[..., 0].permute(backwards)
        tensors.append(
            x.detach().requires_grad_(item.grad and (x.is_floating_point() or x.is_complex()))
        )
    return tensors


def evaluate(lib, case, inputs):
    """The case's results as a flat list of tensors. Random ops repeat their draws."""
    lib.manual_seed(0)
    names = dict(zip(string.ascii_lowercase, inputs, strict=False))
    nn = getattr(lib, "nn", None)
    scope = {"lib": lib, "nn": nn, "F": nn and nn.functional, "put": put, **names}
    return list(flatten(eval(case.expression, scope)))


def put(tensor, key, value):
    """Assignment as an expression."""
    tensor[key] = value
    return tensor


def flatten(result):
    if isinstance(result, (tuple, list)):
        for item in result:
            yield from flatten(item)
    elif result is not None:
        yield result


def with_gradients(lib, case, inputs):
    """Each result, and then each input's gradient."""
    results = evaluate(lib, case, inputs)
    tracked = [y for y in results if y.requires_grad]
    leaves = [x for x in inputs if x.requires_grad]
    if tracked:
        rng = np.random.default_rng(1)
        draws = [np.asarray(rng.integers(1, 9, y.shape) / 4) for y in tracked]
        seeds = [
            lib.tensor(draw, dtype=y.dtype, device=y.device)
            for y, draw in zip(tracked, draws, strict=True)
        ]
        results += lib.autograd.grad(tracked, leaves, seeds, materialize_grads=True)
    return results


def check_replay(case, dtype):
    trace = Traced(partial(listed_gradients, case), make_inputs(nove, case, dtype))
    # The same inputs are read as the same values.
    assert trace.obstacle is None or "value" in trace.obstacle.why
    assert [*trace.inputs] == [*dict.fromkeys(trace.given)], "a tensor came from outside"
    nove.manual_seed(0)
    found = trace.replay(make_inputs(nove, case, dtype))
    assert_same(described(found), described(trace.result), dtype)


def listed_gradients(case, *inputs):
    return with_gradients(nove, case, inputs)


def as_floats(y):
    """In float64, with the parts of complex numbers in a last dimension."""
    if y.is_complex():
        return np.stack([as_floats(y.real), as_floats(y.imag)], -1)
    return y.double().numpy(force=True)


def described(results):
    return [(str(y.real.dtype).split(".")[1], as_floats(y.detach().cpu())) for y in results]


def outcome(lib, case, inputs):
    return described(with_gradients(lib, case, inputs))


def assert_same(found, expected, dtype):
    assert [(kind, y.shape) for kind, y in found] == [(kind, y.shape) for kind, y in expected]
    for position, ((kind, got), (_, wanted)) in enumerate(zip(found, expected, strict=True)):
        scale = 1 + np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        tolerance = max(TOLERANCE[kind], TOLERANCE[dtype]) * scale if kind in TOLERANCE else 0
        np.testing.assert_allclose(got, wanted, 0, tolerance, err_msg=f"result {position}")


def with_precision(results, dtype):
    """An outcome in `dtype`, as a fingerprint takes it. Integers and bools are exact."""
    return [
        (max(kind, dtype, key=TOLERANCE.get) if kind in TOLERANCE else "float64", kind, values)
        for kind, values in results
    ]


def outcomes(lib, case):
    return [
        result
        for dtype in case.dtypes
        for result in with_precision(outcome(lib, case, make_inputs(lib, case, dtype)), dtype)
    ]


def suite(*cases, in_databases=False):
    """The test class for a table of cases.

    For ops that `opinfo.py` compares with PyTorch's in full, `in_databases` keeps the fingerprints
    and leaves out the same comparison of each case.
    """

    def each(chosen):
        return pytest.mark.parametrize("case", list(chosen), ids=str)

    class Suite:
        @each(cases)
        def test_devices_and_layouts_agree(self, case):
            for dtype in case.dtypes:
                expected = outcome(nove, case, make_inputs(nove, case, dtype))
                assert expected
                for options in *({"device": name} for name in ACCELERATORS), {"strided": True}:
                    found = outcome(nove, case, make_inputs(nove, case, dtype, **options))
                    assert_same(found, expected, dtype)

        @each(cases)
        def test_the_meta_device_gives_the_shapes_or_refuses(self, case):
            def forms(device):
                inputs = make_inputs(nove, case, case.dtypes[0], device)
                return [(y.shape, y.dtype) for y in with_gradients(nove, case, inputs)]

            try:
                found = forms("meta")
            except DeviceError as error:
                assert "meta device has no values" in str(error)
            else:
                assert found == forms("cpu")

        @each(cases)
        def test_its_primitives_follow_their_rules_and_replay(self, case):
            # Fusing every case would compile thousands of kernels.
            with nullcontext() if os.environ.get("NOVE_REPLAY") == "native" else portable_kernels():
                for dtype in case.dtypes[1::2] or case.dtypes:
                    check_replay(case, dtype)

        @pytest.mark.parity
        @each(cases)
        def test_matches_pytorch(self, case):
            import torch

            for dtype in case.dtypes:
                found = outcome(nove, case, make_inputs(nove, case, dtype))
                assert_same(found, outcome(torch, case, make_inputs(torch, case, dtype)), dtype)

    def test_finite_differences(self, case):
        inputs = make_inputs(nove, case, "float64")

        def function(*inputs):
            return evaluate(nove, case, inputs)

        assert gradcheck(function, inputs, atol=1e-6, rtol=1e-5)
        if case.order > 1:
            assert gradgradcheck(function, inputs, atol=1e-6, rtol=1e-5)

    Suite.test_fingerprint = staticmethod(fingerprint_test(outcomes, cases, identity))
    if in_databases:
        del Suite.test_matches_pytorch
    if differentiable := [case for case in cases if case.order]:
        Suite.test_finite_differences = each(differentiable)(test_finite_differences)
    return Suite
