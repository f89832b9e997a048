"""The meta device. Each op's shapes on it are checked by its table."""

import copy
import pickle

import pytest

import nove
from nove import models, nn
from nove.errors import DeviceError, ShapeError
from tests.models import configs


def test_a_model_takes_no_memory_and_makes_no_draws():
    state = nove.get_rng_state()
    with nove.device("meta"):
        model = nn.Sequential(nn.Embedding(10**9, 10**5), nn.LSTM(10**5, 10**5), nn.BatchNorm1d(3))
        nn.init.trunc_normal_(model[0].weight)
        model[0].weight.data.normal_().mul_(2)[0].zero_()
        others = [nove.randn(3), nove.randperm(4), nove.tensor([1.0]), nove.arange(5)]
    assert all(x.is_meta for x in [*model.state_dict().values(), *others])
    assert model.bfloat16()[0].weight.nbytes == 2 * 10**14
    assert nove.get_rng_state().equal(state) and not nove.zeros(1).is_meta


def test_to_keeps_shapes_ties_and_flags(device):
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5)).to(device)
    model[1].weight = model[0].weight
    model[1].bias.requires_grad_(False)
    for each in model.to("meta"), copy.deepcopy(model):
        assert each[1].weight is each[0].weight and each[0].weight.device == nove.device("meta")
        assert [p.requires_grad for p in each.parameters()] == [True, False]
    assert "meta" in str(model.store)


def test_repr():
    assert repr(nove.ones(2, 3, device="meta")) == "tensor(..., device='meta', size=(2, 3))"
    assert repr(nove.arange(2, device="meta")).endswith("size=(2,), dtype=nove.int64)")


@pytest.mark.parametrize("config", [configs.LLAMA, configs.GPT2, configs.RESNET], ids=str)
def test_a_training_step_gives_shapes(config):
    real, model = models.build(config), models.build(config, device="meta")
    x = configs.example(config, "cpu")
    (y := model(x.to("meta"))).sum().backward()
    nove.optim.AdamW(model.parameters()).step()
    assert y.is_meta and y.shape == real(x).shape
    assert all(p.grad.is_meta and p.grad.shape == p.shape for p in model.parameters())


@pytest.mark.filterwarnings("ignore:nove.compile")
def test_a_compiled_model_gives_shapes_and_after_its_load_values():
    real, x = nn.Sequential(nn.Linear(3, 2), nn.GELU()), nove.ones(5, 3)
    model = nove.compile(copy.deepcopy(real).to("meta"))
    for _ in range(4):
        (y := model(x.to("meta")) * 2).sum().backward()
        assert y.is_meta and y.shape == (5, 2)
    model.store.transfer(real)
    assert all(model(x).allclose(real(x)) for _ in range(4))


def test_wrong_shapes_are_still_refused():
    with nove.device("meta"), pytest.raises(ShapeError):
        nn.Linear(3, 2)(nove.ones(4))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.sum().item(),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x.nonzero(),
        lambda x: x + nove.ones(100, 100),
        lambda x: nove.ones(100, 100) @ x,
        lambda x: nn.functional.linear(nove.ones(100, 100), x),
        lambda x: nove.ones(100, 100).copy_(x),
        lambda x: nove.ones(()).add_(x.sum()),
        lambda x: nove.from_dlpack(x),
        pickle.dumps,
    ],
)
def test_what_needs_values_is_refused(call):
    with pytest.raises(DeviceError, match="meta device has no values"):
        call(nove.ones(100, 100, device="meta"))


def test_a_save_is_refused_and_leaves_the_earlier_files(tmp_path):
    model = models.build(configs.LLAMA)
    saves = [
        lambda: model.store.save(tmp_path / "store"),
        lambda: nove.save(model.state_dict(), tmp_path / "state.safetensors"),
        lambda: models.save(model, tmp_path / "folder"),
    ]
    for save in saves:
        save()
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    model.to("meta")
    for save in saves:
        with pytest.raises(DeviceError, match="meta device has no values"):
            save()
    assert files == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
