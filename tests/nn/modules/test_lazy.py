import copy
import pickle

import pytest

import nove
from nove import nn, optim
from nove.errors import ArgumentError, MismatchError, ShapeError
from nove.nn.module import forward_hooks_of
from nove.nn.modules.lazy import LazyModuleMixin
from nove.nn.parameter import is_lazy

X = nove.linspace(-1, 1, 120).reshape(3, 4, 10)


def lazy():
    layers = nn.LazyConv1d(6, 3, groups=2), nn.LazyBatchNorm1d(), nn.LazyConvTranspose1d(2, 2)
    return nn.Sequential(*layers, nn.LazyInstanceNorm1d(), nn.Flatten(), nn.LazyLinear(5))


def eager():
    layers = nn.Conv1d(4, 6, 3, groups=2), nn.BatchNorm1d(6), nn.ConvTranspose1d(6, 2, 2)
    norm = nn.InstanceNorm1d(2, affine=True, track_running_stats=True)
    return nn.Sequential(*layers, norm, nn.Flatten(), nn.Linear(18, 5))


def values(model):
    return {name: tensor.tolist() for name, tensor in model.state_dict().items()}


def is_untouched(model):
    return all(map(is_lazy, model.parameters())) and repr(model) == repr(lazy())


def train(model, optimizer, steps=2):
    for _ in range(steps):
        optimizer.zero_grad()
        model(X).square().mean().backward()
        optimizer.step()


def test_the_first_call_makes_the_plain_layers_which_an_earlier_optimizer_trains():
    model = lazy()
    optimizer = optim.Adam(model.parameters())
    train(model, optimizer)
    nove.manual_seed(0)
    train(plain := eager(), optim.Adam(plain.parameters()))
    assert repr(model) == repr(plain) and values(model) == values(plain)
    assert {type(param) for param in model.parameters()} == {nn.Parameter}
    assert not any(map(forward_hooks_of, model.modules()))


@pytest.mark.parametrize(
    "load",
    [
        lambda model, other, folder: model.load_state_dict(other.state_dict()),
        lambda model, other, folder: model.store.load(other.store.save(folder)),
        lambda model, other, folder: model.store.transfer(other),
    ],
)
def test_a_load_gives_it_its_shapes(load, tmp_path, device):
    model, other = lazy().to(device, nove.float64), eager()
    params = list(model.parameters())
    load(model, other, tmp_path)
    assert repr(model) == repr(other) and values(model) == values(other)
    assert list(map(id, params)) == list(map(id, model.parameters()))
    assert model(X.to(device, nove.float64)).cpu().float().allclose(other(X), atol=1e-4)
    other[0].weight.data.zero_()
    assert model[0].weight.any()


@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize("shape", [(6, 18), (5,), (5, 18, 1)])
def test_a_load_that_does_not_fit_leaves_it_lazy(shape, hooked):
    model = lazy()
    if hooked:
        model.register_load_state_dict_post_hook(lambda module, keys: None)
    with pytest.raises(MismatchError, match=r"5\.weight"):
        model.load_state_dict({**eager().state_dict(), "5.weight": nove.ones(shape)})
    assert is_untouched(model) and model(X).shape == (3, 5)


def test_the_first_call_keeps_what_a_partial_load_gave():
    layer = nn.LazyLinear(2)
    layer.load_state_dict({"bias": nove.tensor([7.0, 8.0])}, strict=False)
    assert layer(nove.zeros(3)).tolist() == [7, 8] and layer.weight.all()


def test_it_can_be_saved_before_its_first_call(tmp_path):
    model, path = lazy(), lazy().store.save(tmp_path)
    model.store.load(path)
    nove.save(model.state_dict(), tmp_path / "state.safetensors")
    model.load_state_dict(nove.load(tmp_path / "state.safetensors"))
    assert is_untouched(model)
    with pytest.raises(MismatchError, match=r"file \(0,\)"):
        eager().store.load(path)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_lazy_on_its_own(duplicate):
    called, loaded = duplicate(model := lazy()), duplicate(model)
    assert called(X[..., :5]).shape == (3, 5) and called[5].in_features == 8
    loaded.load_state_dict(eager().state_dict())
    assert repr(loaded) == repr(eager()) and is_untouched(model)


def test_a_run_resumes_into_layers_that_have_not_run(tmp_path):
    def state(model):
        return {"model": model, "optimizer": optim.Adam(model.parameters())}

    first, second = state(lazy()), state(lazy())
    with nove.Checkpointer(tmp_path, first) as checkpoints:
        train(*first.values())
        checkpoints.save(2)
    assert nove.Checkpointer(tmp_path, second).restore() == 2
    train(*first.values()), train(*second.values())
    assert values(second["model"]) == values(first["model"])

    other = {"model": (model := lazy()), "optimizer": optim.Adam(model[0].parameters())}
    with pytest.raises(MismatchError, match="optimizer"):
        nove.Checkpointer(tmp_path, other).restore()
    assert is_untouched(model)


def test_a_trainer_fits_and_resumes_it(tmp_path):
    def fit(folder, epochs):
        nove.manual_seed(0)
        optimizer = optim.Adam((model := lazy()).parameters())
        trainer = nove.Trainer(model, optimizer, nn.MSELoss(), folder=folder, progress=False)
        trainer.fit([(X, nove.ones(3, 5))], epochs=epochs)
        return values(model)

    fit(tmp_path / "resumed", 1)
    assert fit(tmp_path / "resumed", 2) == fit(tmp_path / "whole", 2)


@pytest.mark.parametrize(
    "use",
    [
        lambda model: model[5].weight.shape,
        lambda model: nn.init.normal_(model[5].weight),
        lambda model: nn.init.zeros_(model[5].bias),
        lambda model: nn.utils.weight_norm(model[5]),
        lambda model: nn.utils.parametrizations.spectral_norm(model[5]),
        lambda model: nn.lora.attach(model, "5"),
        lambda model: nn.quantize(model, "int8"),
        lambda model: nn.parallel.DistributedDataParallel(model),
    ],
)
def test_what_needs_its_weights_says_to_call_it_first(use):
    with pytest.raises(ArgumentError, match=r"yet\. Call the model once"):
        use(model := lazy())
    assert is_untouched(model)


def test_neither_a_summary_nor_a_bad_input_initialises_it():
    model = lazy()
    assert nn.summary(model, X) == nn.summary(eager(), X)
    with pytest.raises(ShapeError, match="2 groups"):
        model(X[:, :3])
    assert is_untouched(model)


class LazyScale(LazyModuleMixin, nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.UninitializedParameter()

    def initialize_parameters(self, x):
        if self.has_uninitialized_params():
            self.scale.materialize(x.shape[1:])
            nn.init.constant_(self.scale, 2)

    def forward(self, x):
        return x * self.scale


def test_a_lazy_layer_of_ones_own():
    layer, loaded = LazyScale(), LazyScale()
    assert layer(X).equal(2 * X) and layer.scale.shape == (4, 10)
    loaded.load_state_dict({"scale": nove.ones(10)})
    assert loaded(X).equal(X)
