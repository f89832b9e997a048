import math

import pytest

import nove
import nove.nn.functional as F
from nove.compiler import explain
from nove.errors import AutogradError
from tests.compiler.checks import assert_alike, warmed

pytestmark = pytest.mark.usefixtures("portable")

CAUSAL = nove.ones(5, 5).tril()


def layer_norm(x, w, b):
    centred = x - x.mean(-1, keepdim=True)
    return w * (centred / (centred.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt()) + b


def by_variance(x, w, b, unbiased=False):
    variance = x.var(-1, keepdim=True, unbiased=unbiased)
    return (x - x.mean(-1, keepdim=True)) * nove.rsqrt(variance + 1e-5) * w + b


def changed_between(x, w, b):
    scale = ((y := x * 1).square().mean(-1, keepdim=True) + 1e-5).rsqrt()
    y.data.mul_(2)
    return (y * scale).detach() + w


def rms(x, dim=-1):
    return x * (x.pow(2).mean(dim, keepdim=True) + 1e-6).rsqrt()


NORMS = [
    (lambda x, w, b: w * rms(x) + b, "rms_norm"),
    (lambda x, w, b: x / ((x * x).mean(-1, True) + 1e-6) ** 0.5 * w * b, "rms_norm"),
    (layer_norm, "layer_norm"),
    (by_variance, "layer_norm"),
    (lambda x, w, b: by_variance(x, w, b, unbiased=True), None),
    (lambda x, w, b: rms(x, 1) * w, None),
    (lambda x, w, b: x * (x.detach().square().mean(-1, True) + 1e-6).rsqrt(), None),
    (lambda x, w, b: x / (x.square().mean(-1, True).sqrt() + 0.1), None),
    (changed_between, None),
]


def scores(q, k):
    return q @ k.transpose(-2, -1) / math.sqrt(4)


def with_weights(q, k, v):
    weights = scores(q, k).softmax(-1)
    return weights @ v + weights[..., :4]


def by_einsum(q, k, v):
    weights = (nove.einsum("bhid,bhjd->bhij", q, k) * 0.3).softmax(-1)
    return nove.einsum("bhij,bhjd->bhid", weights, v)


def with_hook(q, k, v):
    (weights := scores(q, k).softmax(-1)).register_hook(lambda grad: grad * 2)
    return weights @ v


def masked(q, k, v, fill=-math.inf, hidden=CAUSAL == 0):
    return F.dropout(scores(q, k).masked_fill(hidden, fill).softmax(-1), 0.3) @ v


ATTENTION = [
    (masked, "attention"),
    (lambda q, k, v: F.softmax(scores(q, k) + CAUSAL.log(), -1) @ v, "attention"),
    (lambda q, k, v: nove.bmm(scores(q[0], k[0]).softmax(2), v[0]), "attention"),
    (with_weights, "attention"),
    (by_einsum, "attention"),
    (lambda q, k, v: masked(q, k, v, -1e9, CAUSAL > 0), None),
    (lambda q, k, v: scores(q, k).softmax(-2) @ v, None),
    (lambda q, k, v: (scores(q, k) + q[..., :1]).softmax(-1) @ v, None),
    (lambda q, k, v: ((scores(q, k) + CAUSAL) * 2).softmax(-1) @ v, None),
    (with_hook, None),
]


def check(function, name, shapes):
    def with_gradients(*inputs):
        y = function(*inputs)
        return y.detach(), nove.autograd.grad(y.sin().sum(), inputs, materialize_grads=True)

    inputs = [nove.randn(shape, requires_grad=True) for shape in shapes]
    warmed(compiled := nove.compile(with_gradients), *inputs)
    found = [nove.manual_seed(1) and each(*inputs) for each in (compiled, with_gradients)]
    assert_alike(*found, 1e-5)
    assert f"recognised: {name}" in explain(compiled) if name else "recog" not in explain(compiled)


@pytest.mark.parametrize(("function", "name"), NORMS)
def test_a_norm_is_recognised_only_where_it_is_one(function, name):
    check(function, name, [(2, 3, 4), (4,), (4,)])


@pytest.mark.parametrize(("function", "name"), ATTENTION)
def test_so_is_attention(function, name):
    check(function, name, [(2, 3, 5, 4)] * 3)


def test_a_query_that_sees_no_key_still_gets_nan():
    inputs = *nove.randn(3, 1, 1, 5, 4).clone().unbind(), -math.inf, CAUSAL > 0
    y = warmed(nove.compile(masked), *inputs)
    assert y[0, 0, -1].isnan().all() and y[0, 0, :-1].isfinite().all()


def test_a_late_hook_on_a_tensor_that_has_been_bypassed_is_refused():
    def function(q):
        weights = scores(q, q).softmax(-1)
        mixed = weights @ q
        weights.retain_grad()
        return mixed

    with pytest.raises(AutogradError, match="Register a hook before the tensor is used"):
        nove.compile(function)(nove.randn(2, 5, 4, requires_grad=True))
