"""Checks for attention and recurrent layers, whose calls take masks, states and packed input.

A case is the expression that makes the layer, an expression that calls it as `m`, and the inputs
`a`, `b`, ... as in `tests.op_table`.
"""

import inspect
import string

import numpy as np
import pytest

import nove
from tests.devices import ACCELERATORS
from tests.fingerprints import fingerprint_test
from tests.op_table import WIDE, assert_same, case, flatten, identity, make_inputs, with_precision


def layer(making, calling, *inputs):
    return pytest.param(making, case(calling, *inputs), id=f"{making}: {calling}")


def build(lib, making, dtype, device="cpu"):
    """The layer, with weights that depend only on their names."""
    module = eval(making, vars(lib.nn).copy()).to(device, getattr(lib, dtype))
    rng = np.random.default_rng(0)
    for _, param in sorted(module.named_parameters()):
        param.detach().copy_(lib.tensor(rng.uniform(-0.7, 0.7, param.shape), device=device))
    return module


def call(lib, module, case, inputs):
    names = dict(zip(string.ascii_lowercase, inputs, strict=False))
    scope = {"lib": lib, "m": module, "rnn": lib.nn.utils.rnn, **names}
    return list(flatten(eval(case.expression, scope)))


def outcome(lib, module, case, dtype, **options):
    """Each result, and then the gradient of each input and parameter."""
    inputs = make_inputs(lib, case, dtype, **options)
    results = call(lib, module, case, inputs)
    tracked = [y for y in results if y.requires_grad]
    rng = np.random.default_rng(1)
    seeds = [y.new_tensor(rng.integers(-4, 5, y.shape) / 4) for y in tracked]
    leaves = [x for x in (*inputs, *module.parameters()) if x.requires_grad]
    results += lib.autograd.grad(tracked, leaves, seeds, materialize_grads=True)
    return [(str(y.dtype).split(".")[1], y.detach().cpu().double().numpy()) for y in results]


def assert_same_signature(ours, theirs):
    def described(function):
        parameters = inspect.signature(function).parameters.values()
        return [(p.name, p.kind, getattr(p.default, "__name__", p.default)) for p in parameters]

    assert described(ours) == described(theirs)


def outcomes(lib, row):
    making, case = row.values
    return [
        result
        for dtype in WIDE
        for result in with_precision(outcome(lib, build(lib, making, dtype), case, dtype), dtype)
    ]


def suite(*layers):
    each = pytest.mark.parametrize(("making", "case"), layers)

    class Suite:
        test_fingerprint = staticmethod(
            fingerprint_test(
                outcomes, layers, lambda row: (row.id, identity(row.values[1])), lambda row: row.id
            )
        )

        @each
        def test_devices_and_layouts_agree(self, making, case):
            for dtype in "float32", "bfloat16":
                expected = outcome(nove, build(nove, making, dtype), case, dtype)
                assert expected[0][0] == dtype
                for device in ACCELERATORS:
                    module = build(nove, making, dtype, device)
                    found = outcome(nove, module, case, dtype, device=device, strided=True)
                    assert_same(found, expected, dtype)

        @each
        def test_two_derivatives_match_finite_differences(self, making, case):
            """Along one random direction through the inputs and the parameters together."""
            module, inputs = build(nove, making, "float64"), make_inputs(nove, case, "float64")
            leaves = [x for x in (*inputs, *module.parameters()) if x.requires_grad]
            direction = [nove.randn_like(x) for x in leaves]

            def derivative(y, **options):
                grads = nove.autograd.grad(y, leaves, materialize_grads=True, **options)
                return sum((g * d).sum() for g, d in zip(grads, direction, strict=True))

            def after_moving(distance):
                for x, d in zip(leaves, direction, strict=True):
                    x.detach().add_(d, alpha=distance)
                return sum(y.double().sin().sum() for y in call(nove, module, case, inputs))

            first = derivative(after_moving(0), create_graph=True)
            exact = [first.item(), derivative(first).item()]
            ends = [[y.item(), derivative(y).item()] for y in map(after_moving, (1e-6, -2e-6))]
            np.testing.assert_allclose(exact, np.subtract(*ends) / 2e-6, 1e-5, 1e-6)

        @pytest.mark.parity
        @pytest.mark.parametrize("dtype", WIDE)
        @each
        def test_matches_pytorch_from_its_weights(self, making, case, dtype):
            import torch

            theirs = build(torch, making, dtype)
            ours = eval(making, vars(nove.nn).copy()).to(getattr(nove, dtype))
            saved = {name: nove.tensor(x.numpy()) for name, x in theirs.state_dict().items()}
            assert list(ours.state_dict()) == list(saved)
            ours.load_state_dict(saved)
            assert_same(
                outcome(nove, ours, case, dtype), outcome(torch, theirs, case, dtype), dtype
            )

    return Suite


def assert_same_initialisation(making):
    import torch

    torch.manual_seed(0)
    ours, theirs = (eval(making, vars(lib.nn).copy()) for lib in (nove, torch))
    for (name, got), wanted in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        for moment in np.mean, np.std:
            a, b = got.detach().numpy(), wanted.detach().numpy()
            assert abs(moment(a) - moment(b)) <= 5 * b.std() / b.size**0.5, name
