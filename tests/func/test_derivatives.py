import numpy as np
import pytest

import nove
from nove import func
from nove.autograd import functional
from nove.backend.trees import leaves, map_leaves
from nove.errors import ArgumentError, AutogradError, DTypeError, ShapeError
from tests.fingerprints import fingerprint_test

SCOPE = """
from functools import partial
x, y, w = (lib.tensor(v, device=device) for v in values)
f, A = lib.func, lib.autograd.functional
scalar = lambda x, y: (x.sin() @ y * w).tanh().sum()
vector = lambda x, y: (x.sin() @ y * w).tanh()
pair = lambda x, y: (vector(x, y), (y * y).sum())
tree = lambda p: {"a": vector(p["x"], p["y"][0]), "b": p["x"].new_ones(2)}
w.requires_grad_(trained)
"""
CALLS = [
    "f.grad(scalar)(x, y), f.grad(scalar, (1, 0))(x, y), f.grad(scalar, -1)(x, y)",
    "f.grad_and_value(lambda x: (scalar(x, y), {'n': x * 2}), has_aux=True)(x)",
    "f.grad(lambda p: tree(p)['a'].sum())({'x': x, 'y': [y, y]})",
    "f.grad(lambda x: f.grad(scalar, 1)(x, y).square().sum())(x)",
    "f.grad(lambda a: f.grad(lambda b: (a * b * b).sum())(a).sum())(y)",
    "f.grad(lambda a: f.grad(lambda b: (a * b).exp().sum())(y).sum())(y)",
    "f.grad(lambda v: (v * w).square().sum())(w), f.grad(lambda x: y.sum())(x)",
    "lib.no_grad()(f.grad(scalar))(x, y)",
    "(out := f.vjp(pair, x, y))[0], out[1](out[0]), out[1]((w, y[0]))",
    "f.grad(lambda v: f.vjp(vector, x, y)[1](v)[1].square().sum())(y[:2])",
    "f.jvp(pair, (x, y), (x.cos(), y.exp()))",
    "f.jvp(tree, ({'x': x, 'y': [y]},), ({'x': x, 'y': [-y]},))",
    "f.jvp(f.grad(lambda y: scalar(x, y)), (y,), (y,))",
    "f.jacrev(pair, (0, 1))(x, y), f.jacfwd(pair, (0, 1))(x, y)",
    "f.jacrev(tree)({'x': x, 'y': [y]}), f.jacfwd(pair, 1, has_aux=True)(x, y)",
    "f.hessian(scalar, (0, 1))(x, y), f.jacfwd(f.jacfwd(vector, 1), 1)(x, y)",
    "f.vmap(f.jacrev(lambda a: a.softmax(0) * y))(x), f.jacrev(f.vmap(lib.dot))(x, x.cos())",
    "lib.vmap(f.grad(scalar), (0, None), 1)(x, y)",
    "A.jacobian(pair, (x, y)), A.jacobian(partial(vector, x), y, create_graph=trained)",
    "[j.detach() for j in A.jacobian(pair, (x, y), False, False, True, 'forward-mode')[0]]",
    "A.hessian(scalar, (x, y)), A.hessian(partial(scalar, x), y, create_graph=trained)",
    "A.vjp(pair, (x, y), (y[:2], y[0])), A.vjp(scalar, (x, y), create_graph=trained)",
    "A.jvp(pair, (x, y), (x, y)), A.jvp(partial(vector, x), y, y, create_graph=trained)",
    "A.vhp(scalar, (x, y), (x, y)), A.hvp(partial(scalar, x), y, y, create_graph=trained)",
]
CASES = [(call, trained) for call in CALLS for trained in (False, True)]


def results(lib, case, device="cpu"):
    """The values, their structure, and the gradient of `w`. No history may lead elsewhere."""
    rng = np.random.default_rng(0)
    values = [rng.standard_normal(shape) for shape in [(2, 3), 3, 2]]
    scope = {"lib": lib, "device": device, "values": values, "trained": case[1]}
    exec(SCOPE, scope)
    tensors = leaves(found := eval(case[0], scope))
    if tracked := [x.square().sum() for x in tensors if x.requires_grad]:
        assert case[1]
        tensors += lib.autograd.grad(sum(tracked), scope["w"], materialize_grads=True)
    else:
        tensors.append(lib.zeros_like(scope["w"]))
    structure = repr(map_leaves(lambda _: 0, found))
    return [("float64", structure, x.detach().cpu().numpy()) for x in tensors]


test_fingerprint = fingerprint_test(results, CASES)


@pytest.mark.parametrize("call", CALLS)
def test_devices_agree(call):
    ours, theirs = (results(nove, (call, True), device) for device in ("cpu", "strict"))
    for (*_, one), (*_, other) in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, 1e-12, 1e-14)


def test_no_grad_attribute_changes_and_the_outer_graph_survives():
    w = nove.tensor(3.0, requires_grad=True)
    scale = w * w
    with nove.no_grad():
        assert func.grad(lambda x: x * x * scale)(nove.tensor(2.0)).item() == 36
    assert w.grad is None
    scale.backward()
    assert w.grad.item() == 6


def test_a_linearized_function_is_not_called_again():
    x, calls = nove.randn(3), []
    value, push = func.linearize(lambda x: calls.append(x) or x.sin(), x)
    for tangent in nove.randn(2, 3):
        assert nove.allclose(push(tangent), x.cos() * tangent)
    assert nove.equal(value, x.sin()) and len(calls) == 1 and not push(x).requires_grad


def test_a_jacobian_of_nothing_is_empty():
    assert func.jacrev(lambda x: x[:0])(nove.ones(3)).shape == (0, 3)
    assert func.jacfwd(lambda x: x.sum().expand(2))(nove.ones(0)).shape == (2, 0)


def test_forward_mode_passes_steps_and_refuses_an_opaque_backward():
    class Opaque(nove.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, g: nove.tensor(g.detach().numpy() * 2))

    x = nove.ones(2)
    assert func.jvp(nove.floor, (x,), (x,))[1].tolist() == [0, 0]
    assert func.jacrev(Opaque.apply)(x).tolist() == [[2, 0], [0, 2]]
    with pytest.raises(AutogradError, match="tensor ops"):
        func.jvp(Opaque.apply, (x,), (x,))


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda x: func.grad(nove.sin)(x), ShapeError, r"shape \(2,\)"),
        (lambda x: func.grad(nove.sum)(1.0), DTypeError, "float"),
        (lambda x: func.grad(nove.sum)(x.long()), DTypeError, "int64"),
        (lambda x: func.grad(nove.sum, 1)(x), ArgumentError, "argnums"),
        (lambda x: func.grad(nove.sum, (0, -1))(x), ArgumentError, "once each"),
        (lambda x: func.grad(nove.sum, has_aux=True)(x), ArgumentError, "pair"),
        (lambda x: func.jvp(nove.sin, x, x), ArgumentError, "tuples"),
        (lambda x: func.jvp(nove.sin, (x,), (x, x)), ArgumentError, r"\(\*, \*\).*\(\*\)"),
        (lambda x: func.vjp(nove.sin, x)[1](x[:1]), ShapeError, "shapes"),
        (lambda x: func.jacrev(lambda x: x * 1j)(x), DTypeError, "real"),
        (lambda x: functional.vjp(nove.sin, x), ArgumentError, "needs v"),
        (lambda x: functional.hessian(nove.sin, x), ShapeError, "one element"),
        (lambda x: functional.hessian(nove.sum, x, strict=True), AutogradError, "strict"),
        (lambda x: functional.jacobian(max, (x[0], x[1]), strict=True), AutogradError, "strict"),
    ],
)
def test_misuse_is_refused(call, error, cause):
    with pytest.raises(error, match=cause):
        call(nove.ones(2))
