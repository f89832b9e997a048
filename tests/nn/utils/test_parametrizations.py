import copy
import pickle

import numpy as np
import pytest

import nove
from nove import nn, optim
from nove.errors import ArgumentError
from nove.nn.parametrize import is_plain
from nove.nn.utils import parametrize
from tests.test_import_paths import internal_paths

FORMS = {
    "weight_norm(nn.Conv1d(4, 3, 2))": "weight_g weight_v",
    "spectral_norm(nn.ConvTranspose1d(4, 3, 2))": "weight_orig weight_u weight_v",
    "parametrizations.weight_norm(nn.Linear(5, 3), dim=None)": "original0 original1",
    "parametrizations.spectral_norm(nn.Conv1d(4, 3, 2))": "original 0._u 0._v",
    "parametrizations.orthogonal(nn.Linear(5, 3))": "original 0.base",
    "parametrizations.orthogonal(nn.Linear(5, 5))": "original 0.base",
    "parametrizations.orthogonal(nn.Linear(5, 7), 'weight', 'cayley')": "original 0.base",
    "parametrizations.orthogonal(nn.Linear(5, 7), use_trivialization=False)": "original",
}
each_form = pytest.mark.parametrize("form", FORMS)
X = np.random.default_rng(0).normal(size=(2, 4, 5)).astype("float32")


def build(form, lib=nove):
    return eval(form, {"nn": lib.nn, **vars(lib.nn.utils)})


def train(layer, optimizer=None, lib=nove):
    """The outputs of some steps. Each calls the layer twice, as a GAN's critic is."""
    optimizer, outputs = optimizer or lib.optim.SGD(layer.parameters(), 0.1, 0.9), []
    x = lib.tensor(X, device=layer.bias.device)
    for _ in range(2):
        optimizer.zero_grad()
        (y := layer(x) - layer(x.flip(0)).tanh()).square().mean().backward()
        optimizer.step()
        outputs.append(y.tolist())
    return np.array([*outputs, layer.eval()(x).tolist(), layer.train()(x).tolist()])


@each_form
def test_saved_names_are_pytorchs(form):
    prefix = "parametrizations.weight." if form.startswith("param") else ""
    assert list(build(form).state_dict()) == ["bias", *(prefix + n for n in FORMS[form].split())]


@pytest.mark.parity
@pytest.mark.filterwarnings("ignore::FutureWarning")
@each_form
def test_pytorchs_checkpoint_trains_on_as_it_does_there(form):
    import torch

    theirs, ours = build(form, torch), build(form)
    train(theirs, lib=torch)
    ours.load_state_dict({key: value.numpy() for key, value in theirs.state_dict().items()})
    np.testing.assert_allclose(train(ours), train(theirs, lib=torch), atol=2e-5)


@each_form
def test_every_kind_of_copy_trains_on_alike(form, tmp_path, device):
    train(layer := build(form).to(device))
    copies = [copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]
    copies += [build(form).to(device) for _ in range(2)]
    copies[2].load_state_dict(layer.state_dict())
    copies[3].store.load(layer.store.save(tmp_path))
    expected = train(layer)
    assert all((train(other) == expected).all() for other in copies)
    assert internal_paths(layer) == ""


@each_form
def test_a_run_resumes_with_the_same_bits(form, tmp_path):
    layers = build(form), build(form)
    first, second = ({"layer": m, "optimizer": optim.Adam(m.parameters())} for m in layers)
    train(*first.values())
    with nove.Checkpointer(tmp_path, first) as checkpoints:
        checkpoints.save(1)
    nove.Checkpointer(tmp_path, second).restore()
    assert (train(*second.values()) == train(*first.values())).all()


@each_form
def test_removing_it_keeps_the_function(form):
    train(layer := build(form))
    before = layer.eval()(x := nove.tensor(X))
    if form.startswith("param"):
        parametrize.remove_parametrizations(layer, "weight")
    else:
        getattr(nn.utils, "remove_" + form.partition("(")[0])(layer)
    assert layer(x).equal(before) and is_plain(layer)
    assert set(layer.state_dict()) == {"weight", "bias"} and layer.weight.requires_grad


@pytest.mark.parametrize("form", [form for form in FORMS if "orthogonal" in form])
def test_an_orthogonal_weight_stays_so_and_can_be_assigned(form):
    train(layer := build(form))
    assert np.linalg.svd(layer.weight.detach().numpy())[1] == pytest.approx(1, abs=1e-5)
    layer.weight = wanted = nn.init.orthogonal_(nove.empty(layer.weight.shape))
    assert layer.weight.allclose(wanted, atol=1e-5)


@pytest.mark.parametrize("utils", [nn.utils, nn.utils.parametrizations])
def test_spectral_norm_converges_unless_frozen_and_weight_norm_changes_nothing(utils):
    layer, x = utils.spectral_norm(nn.Linear(5, 3)), nove.tensor(X)
    for _ in range(100):
        layer(x)
    assert np.linalg.norm(layer.weight.detach().numpy(), 2) == pytest.approx(1, abs=1e-4)
    (layer := utils.spectral_norm(nn.Linear(50, 50))).store.freeze()
    assert layer(nove.ones(50)).equal(layer(nove.ones(50)))
    before = (rnn := nn.GRU(5, 3))(x)[0]
    assert utils.weight_norm(rnn, "weight_hh_l0")(x)[0].allclose(before, atol=1e-6)


def test_an_initialiser_reaches_the_older_spectral_norms_original():
    layer = nn.utils.spectral_norm(nn.Linear(2, 2))
    nn.init.ones_(layer.weight.data)
    assert (layer.weight_orig == 1).all()


def test_weight_norm_loads_the_older_names():
    older = nn.Sequential(nn.utils.weight_norm(nn.Linear(5, 3)))
    newer = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(5, 3)))
    newer.load_state_dict(older.state_dict())
    assert newer[0].weight.equal(older[0].weight)


class Scaled(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return 2 * x

    def right_inverse(self, value):
        return value / 2


def test_ones_own_are_chained_and_keep_the_parameter_that_an_optimizer_holds():
    layer = nn.Linear(2, 2)
    param, start = layer.weight, layer.weight.detach().clone()
    parametrize.register_parametrization(layer, "weight", Scaled())
    assert layer.parametrizations.weight.original is param and layer.weight.equal(start)
    parametrize.register_parametrization(layer, "weight", Scaled())
    parametrize.register_parametrization(layer, "bias", nn.Tanh())
    assert layer.weight.equal(2 * start)
    layer.weight = nove.ones(2, 2)
    assert (param == 0.25).all()
    parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
    assert layer.weight is param and (param == 0.25).all()
    assert [parametrize.is_parametrized(layer, n) for n in ("weight", "bias", None)] == [0, 1, 1]


def test_a_cached_tensor_is_computed_once():
    layer = parametrize.register_parametrization(nn.Linear(2, 2), "weight", scaled := Scaled())
    scaled.calls = 0
    with parametrize.cached():
        assert layer.weight is layer.weight and scaled.calls == 1
    assert layer.weight is not layer.weight


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda m: parametrize.register_parametrization(m, "bias", nn.Unflatten(0, (1, 2))),
            "unsafe",
        ),
        (lambda m: parametrize.register_parametrization(m, "absent", Scaled()), "not a parameter"),
        (lambda m: parametrize.register_parametrization(m, "weight", Scaled()), "another kind"),
        (lambda m: parametrize.remove_parametrizations(m, "bias"), "no parametrization"),
        (lambda m: nn.utils.remove_spectral_norm(m), "no SpectralNorm"),
        (lambda m: setattr(m, "weight", nove.ones(2, 2)), "weight_g and weight_v"),
        (lambda m: nn.quantize(m, "int8"), "not a parameter"),
    ],
)
def test_a_refusal_changes_nothing(call, message):
    layer = nn.utils.weight_norm(nn.Linear(2, 2))
    before = {name: value.tolist() for name, value in layer.state_dict().items()}
    with pytest.raises(ArgumentError, match=message):
        call(layer)
    assert {name: value.tolist() for name, value in layer.state_dict().items()} == before


def test_parameters_go_to_a_vector_and_back():
    layer, other = nn.Linear(2, 3), nn.Linear(2, 3)
    vector = nn.utils.parameters_to_vector(layer.parameters())
    nn.utils.vector_to_parameters(vector, other.parameters())
    assert other.weight.equal(layer.weight) and other.bias.equal(layer.bias)
    vector.sum().backward()
    assert layer.bias.grad.tolist() == [1, 1, 1]


def test_what_would_overwrite_a_computed_weight_is_refused():
    model = nn.Sequential(nn.utils.weight_norm(nn.Linear(4, 4)))
    nn.lora.attach(model, "0", 2)
    with pytest.raises(nove.errors.StoreError, match="Remove its parametrization"):
        nn.lora.merge(model)
    with pytest.raises(ArgumentError, match="not a parameter"):
        nn.quantize(model, "int8")
