import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import nove
import nove.nn.functional as F
from nove import nn, optim
from nove.autograd import Function, gradcheck, gradgradcheck
from nove.autograd.primitive import Primitive
from nove.errors import DTypeError, ShapeError
from nove.ops.pointwise import UNARY
from tests import op_table
from tests.op_table import WIDE, ints, mask, positive, suite
from tests.op_table import complex_normal as z

case = partial(op_table.case, dtypes=WIDE)
GOLDEN = Path(__file__).parents[1] / "store/golden/complex-1.safetensors"

TestComplex = suite(
    case("lib.complex(a, b), lib.polar(a, b)", positive((2,)), (2, 1)),
    case("a.real, a.imag, a.conj(), a.abs(), a.angle(), a.sgn(), a.mH", z((2, 1))),
    case("lib.view_as_real(a).sin(), lib.view_as_complex(b).exp()", z((2,)), (2, 2)),
    case("a + b, a - b, a * b, a / b, b / a, -a, a.add(b, alpha=2j)", z((2,)), ()),
    case("a * b, a / b, a**b, a**2, a**0.5, 2**a, a**1j, a.lerp(b, a)", z((2,)), z(())),
    case("a * (1 - 2j), 1j / a, a**b, a.cdouble().cfloat().imag != 0", positive((2,)), z((1,))),
    case("a.sum(0), a.mean(), a.prod(1), a.cumsum(0), a.cumprod(1)", z((2, 2))),
    case("a.var(0, keepdim=True), a.std(), a.norm(), a.norm(1), a.norm(3, 1)", z((2, 2))),
    case("a @ b, lib.einsum('ij,j,i->i', a, b, b), F.linear(b, a, b)", z((2, 2)), z((2,))),
    case("F.conv1d(a, a, b, padding=1), F.conv_transpose1d(a, a)", z((1, 1, 2)), z((1,))),
    case("a.logsumexp(0), F.normalize(a, dim=0), F.l1_loss(a, b)", z((2,)), (2,)),
    case("a[b], a[c], a.gather(0, b), a.index_add(0, b, a[b])", z((2,)), ints((3,), 2), mask((2,))),
    case("lib.cat([a, b]), a.flip(0).repeat(2), a.roll(1), a.where(b > 0, 1j)", z((2,)), (2,)),
    case("F.pad(a, (1, 1), 'reflect'), F.pad(a, (0, 1)), a.T.tril().expand(1, 2, 1)", z((1, 2))),
    case("put(a * 1, 0, b), put(a * 1, [1], 2j), (a * 1).mul_(b)", z((2,)), z(())),
    case("(y := a * 1, y.imag.mul_(b), y.real.expand(2, 2), y[1:].exp_())", z((2,)), ()),
    case("(y := a.contiguous() * 1, lib.view_as_complex(y[1:]).mul_(b), y[0])", (2, 2), z(())),
    in_databases=True,
)


@pytest.mark.parametrize("name", UNARY)
def test_a_function_of_one_tensor_is_right_or_refuses(name, device):
    x = nove.tensor([0.3 - 0.6j, -1.2 + 0.4j], dtype=nove.cdouble, requires_grad=True)
    function = getattr(nove.Tensor, name)
    try:
        found = function(x.to(device))
    except DTypeError:
        assert name not in ("abs", "exp", "log", "sqrt", "sin", "tanh", "sigmoid")
        return
    if hasattr(np, name):
        np.testing.assert_allclose(found.tolist(), getattr(np, name)(x.tolist()), 1e-12)
    assert device != "cpu" or (gradcheck(function, x) and gradgradcheck(function, x))


@pytest.mark.parametrize(
    "call",
    [
        nove.relu, nove.floor, nove.round, nove.max, nove.argsort, nove.nan_to_num, F.gelu,
        F.dropout, lambda x: x > 0, lambda x: x % 2, lambda x: x // 2, lambda x: x.clamp(0, 1),
        lambda x: x.softmax(0), lambda x: F.mse_loss(x, x), lambda x: F.layer_norm(x, (2,)),
        lambda x: x.real.clone().mul_(x), lambda x: x.real.clone().add_(1j), lambda x: x.real > 1j,
        lambda x: x.real.new_full((1,), 1j), lambda x: x & x, nn.init.trunc_normal_,
        lambda x: optim.Muon([nn.Parameter(x)]), lambda x: optim.Adafactor([nn.Parameter(x)]),
    ],
)  # fmt: skip
def test_what_has_no_complex_meaning_is_refused(call):
    with pytest.raises(DTypeError):
        call(nove.randn(2, 2, dtype=nove.cfloat))


def test_a_new_primitive_refuses_complex_tensors_also_in_a_list(monkeypatch):
    monkeypatch.setattr("nove.autograd.primitive.PRIMITIVES", {})
    primitive, x = Primitive("first", lambda x: x[0]), nove.tensor([1j])
    for argument in x, [x]:
        with pytest.raises(DTypeError, match="first does not take complex"):
            primitive(argument)


def test_a_users_cast_to_real_warns_and_an_ops_raises():
    x = nove.tensor([1 + 2j], requires_grad=True)
    with pytest.warns(UserWarning, match="discards the imaginary part") as caught:
        y = x.double()
    assert caught[0].filename == __file__
    y.backward()
    assert (y.tolist(), x.grad.tolist()) == ([1], [1])
    with pytest.raises(DTypeError, match="discards the imaginary part"):
        x.sum(dtype=nove.float32)
    assert nove.tensor([1j, 0]).bool().tolist() == [True, False]


def test_promotion():
    single, double = nove.ones(1), nove.ones(1, dtype=nove.double)
    for result, dtype in [
        (single * 1j, nove.complex64),
        (double * 1j, nove.complex128),
        (single.long() + np.complex128(1j), nove.complex64),
        (single.half() * 1j, nove.complex64),
        (single * double[0].cdouble(), nove.complex64),
        (single.long() * double[0].cdouble(), nove.complex128),
        (single.cfloat() * double[0], nove.complex64),
        (single.cfloat() * double, nove.complex128),
        (nove.tensor([1, 2.0, 1j]), nove.complex64),
        (nove.full((1,), 1j), nove.complex64),
        (nove.linspace(0, 1j, 2), nove.complex64),
        (nove.tensor(np.array([1j])), nove.complex128),
        (nove.zeros(1, dtype=complex), nove.complex128),
    ]:
        assert result.dtype is dtype


def test_a_large_tensor_keeps_both_parts(device):
    """Tuned kernels must decline it."""
    values = np.arange(5000) * (1 + 2j)
    x, weights = nove.tensor(values, device=device).cfloat(), nove.ones(2, 5000, device=device)
    np.testing.assert_allclose((weights * x + x).sum(1).tolist(), [2 * values.sum()] * 2, 1e-6)
    assert nove.cat([x, x]).flip(0)[nove.arange(5000)].cumsum(0)[0].item() == values[-1]


def test_python_sees_complex_numbers():
    x = nove.tensor([1.5 - 2j, -10 + 0.25j])
    assert repr(x) == "tensor([  1.5000-2.0000j, -10.0000+0.2500j])"
    assert repr(nove.tensor(1j, dtype=nove.cdouble)) == "tensor(0.+1.j, dtype=nove.complex128)"
    assert complex(x[0]) == x[0].item() == x.tolist()[0] == x.numpy()[0] == 1.5 - 2j
    assert (x == 1.5 - 2j).tolist() == [True, False]
    assert nove.equal(pickle.loads(pickle.dumps(x)), x)


def test_parts_are_views(device):
    pairs = nove.zeros(2, 2, device=device)
    x = nove.view_as_complex(pairs)
    x.real, x.imag[1] = 1, 2
    x.imag += 1
    assert pairs.tolist() == [[1, 1], [1, 3]]
    with pytest.raises(ShapeError, match="last size of 2"):
        nove.view_as_complex(pairs[:, :1])


def test_draws_have_pytorchs_moments(device):
    normal, uniform = (f(20000, dtype=nove.cfloat, device=device) for f in (nove.randn, nove.rand))
    assert nove.view_as_real(normal).var(0).tolist() == pytest.approx([0.5, 0.5], abs=0.02)
    assert (normal.real * normal.imag).mean().item() == pytest.approx(0, abs=0.02)
    assert uniform.mean().item() == pytest.approx(0.5 + 0.5j, abs=0.02)


def test_a_complex_loss_needs_a_gradient():
    x = nove.tensor(1j, requires_grad=True)
    with pytest.raises(nove.errors.AutogradError, match="real"):
        (x * x).backward()


@pytest.mark.parametrize("conjugates", [True, False])
def test_gradcheck_finds_a_missing_conjugate(conjugates):
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            return 2 * g * (x.conj() if conjugates else x)

    x = nove.randn(2, dtype=nove.cdouble, requires_grad=True)
    assert gradcheck(Square.apply, x, raise_exception=False) == conjugates


@pytest.mark.parametrize(
    "make",
    [
        partial(optim.SGD, momentum=0.5), partial(optim.AdamW, amsgrad=True), optim.RMSprop,
        partial(optim.Adagrad, initial_accumulator_value=1), optim.NAdam, optim.Rprop, optim.ASGD,
        partial(optim.LBFGS, max_iter=2),
    ],
)  # fmt: skip
def test_a_complex_parameter_trains_as_its_two_parts_do(make, device):
    def trained(param, as_complex):
        optimizer = make([param], lr=0.1)

        def closure():
            optimizer.zero_grad()
            (loss := (as_complex(param).square() - 1j).abs().sum()).backward()
            assert nn.utils.clip_grad_norm_([param], 0.5) > 0.5
            return loss.detach()

        for _ in range(3):
            optimizer.step(closure)
            optimizer.load_state_dict(optimizer.state_dict())
        return as_complex(param)

    start = nove.randn(3, 2, device=device)
    found = trained(nn.Parameter(nove.view_as_complex(start.clone())), lambda x: x)
    assert nove.allclose(found, trained(nn.Parameter(start.clone()), nove.view_as_complex))
    assert not nove.allclose(found, nove.view_as_complex(start))


def test_an_averaged_model_averages_both_parts():
    model = nn.Linear(1, 1, bias=False, dtype=nove.cfloat)
    averaged = optim.swa_utils.AveragedModel(model)
    for value in 1j, 1:
        nn.init.constant_(model.weight, value)
        averaged.update_parameters(model)
    assert averaged.module.weight.item() == 0.5 + 0.5j


class Spectral(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(nove.rand(3, dtype=nove.cfloat))
        self.mix = nn.Linear(3, 3, dtype=nove.cfloat)

    def forward(self, x):
        return nove.fft.irfft(self.mix(nove.fft.rfft(x) * self.weight))


def test_a_run_with_complex_parameters_resumes_exactly(tmp_path):
    x = nove.randn(8, 4)

    def run(folder, steps):
        nove.manual_seed(1)
        model = Spectral()
        trainer = nove.Trainer(
            model, optim.Adam(model.parameters(), 0.05), F.mse_loss, folder=tmp_path / folder
        )
        trainer.fit([(x, x.roll(1, -1))] * 10, epochs=steps)
        return model

    run("resumed", 2)
    resumed, whole = run("resumed", 6), run("whole", 6)
    assert all(map(nove.equal, resumed.parameters(), whole.parameters()))
    assert F.mse_loss(whole(x), x.roll(1, -1)) < 0.02


def test_stores_keep_complex64_and_refuse_what_would_lose_something(tmp_path):
    model, other, path = Spectral(), Spectral(), tmp_path / "model.safetensors"
    model.store.save(path)
    other.to(nove.cdouble).store.load(path)
    assert nove.equal(other.weight, model.weight.cdouble())
    for save in other.store.save, partial(nove.save, other.state_dict()):
        with pytest.raises(nove.StoreError, match="complex128, which safetensors lacks"):
            save(path)
    model.store.load(path)  # the file is still whole
    for dtype in nove.float32, nove.int64:
        other.weight = nn.Parameter(nove.zeros(3, dtype=dtype), False)
        with pytest.raises(nove.MismatchError, match="complex64"):
            other.store.load(path)
    model.store.freeze()
    model.store.unfreeze()
    assert model.double().weight.requires_grad and model.weight.dtype is nove.cfloat


def test_the_first_file_with_complex_numbers_opens():
    loaded = nove.load(GOLDEN)
    assert loaded["z"].tolist() == load_file(GOLDEN)["z"].tolist() == [1 + 2j, -0.5j]
    assert loaded["z"].dtype is loaded["dtype"] is nove.complex64
