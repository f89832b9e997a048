import pickle

import numpy as np
import pytest

import nove
from nove import nn
from nove.errors import MismatchError
from nove.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from tests.fingerprints import fingerprint_test


def average(lib, options, updates, device="cpu"):
    model = lib.nn.Sequential(lib.nn.Linear(2, 3), lib.nn.BatchNorm1d(3)).to(device)
    ema = lib.optim.swa_utils.get_ema_multi_avg_fn(0.75)
    averaged = lib.optim.swa_utils.AveragedModel(model, **eval(options, {"ema": ema}))
    rng = np.random.default_rng(0)
    for _ in range(updates):
        for x in (*model.parameters(), *model.buffers()):
            x.detach().copy_(lib.tensor(np.asarray(rng.integers(0, 99, x.shape)), device=device))
        averaged.update_parameters(model)
    return averaged


OPTIONS = [
    "{}",
    "dict(multi_avg_fn=ema)",
    "dict(multi_avg_fn=ema, use_buffers=True)",
    "dict(avg_fn=lambda old, new, count: (old + new) / (count + 2), use_buffers=True)",
]


def averaged_floats(lib, options):
    state = average(lib, options, 10).state_dict().values()
    return [("float32", "float32", x.numpy()) for x in state if x.is_floating_point()]


test_fingerprint = fingerprint_test(averaged_floats, OPTIONS, lambda options: ("swa", options))


@pytest.mark.parity
@pytest.mark.parametrize("options", OPTIONS)
def test_follows_pytorch(options, device):
    import torch

    ours = average(nove, options, 100, device).state_dict()
    theirs = average(torch, options, 100).state_dict()
    assert list(ours) == list(theirs)
    copied = average(torch, "{}", 100).module[1].num_batches_tracked
    for name, value in {**theirs, "module.1.num_batches_tracked": copied}.items():
        np.testing.assert_allclose(ours[name].cpu().numpy(), value.numpy(), 1e-5, strict=True)


@pytest.mark.parametrize(("fn", "expected"), [(None, 4), (get_ema_multi_avg_fn(0.5), 5.25)])
def test_averages_through_a_pickle(fn, expected, device):
    model = nove.nn.Linear(1, 1, bias=False)
    averaged = AveragedModel(model, device, multi_avg_fn=fn)
    for value in 1, 2, 9:
        nove.nn.init.constant_(model.weight, value)
        averaged = pickle.loads(pickle.dumps(averaged))
        averaged.update_parameters(model)
    assert averaged(nove.ones(1, device=device)).item() == pytest.approx(expected)


def test_another_model_is_refused():
    with pytest.raises(MismatchError, match="shaped"):
        AveragedModel(nove.nn.Linear(3, 3)).update_parameters(nove.nn.Linear(3, 1))


@pytest.mark.parametrize("options", ["{}", *OPTIONS[1:]])
def test_integer_and_bool_buffers_are_copied(options):
    model = nn.Linear(1, 1)
    model.ids, model.mask = nn.Buffer(nove.arange(512)), nn.Buffer(nove.tensor([True, False]))
    options = eval(options, {"ema": get_ema_multi_avg_fn(0.999)})
    averaged = AveragedModel(model, **{**options, "use_buffers": True})
    for _ in range(3):
        model.ids += 1
        model.mask.copy_(~model.mask)
        averaged.update_parameters(model)
        assert averaged.module.ids.equal(model.ids) and averaged.module.mask.equal(model.mask)


def half_model(dtype):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).to(dtype)
    nn.init.ones_(model[0].weight)
    return model, AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9999))


def follow(model, averaged, updates):
    for _ in range(updates):
        averaged.update_parameters(model)
        nn.init.constant_(model[0].weight, 2)
    return averaged.module[0].weight[0, 0].item()


@pytest.mark.parametrize("dtype", [nove.bfloat16, nove.float16])
def test_an_average_of_half_precision_weights_moves_and_resumes(dtype, tmp_path):
    (model, averaged), (_, resumed) = half_model(dtype), half_model(dtype)
    assert follow(model, averaged, 11) == pytest.approx(2 - 0.9999**10, abs=1e-6)
    averaged.store.save(tmp_path / "average.safetensors")
    resumed.store.load(tmp_path / "average.safetensors")
    twins = resumed, pickle.loads(pickle.dumps(averaged))
    assert {follow(model, twin, 5) for twin in twins} == {follow(model, averaged, 5)}
    model.load_state_dict(averaged.module.state_dict())
    assert model[0].weight.dtype is dtype


def test_a_run_that_saved_its_average_in_half_precision_resumes(tmp_path):
    (model, old), (_, resumed) = half_model(nove.bfloat16), half_model(nove.bfloat16)
    follow(model, old, 1)
    nove.Checkpointer(tmp_path, {"average": old.bfloat16()}).save(1)
    nove.Checkpointer(tmp_path, {"average": resumed}).restore()
    assert follow(model, resumed, 10) == follow(model, old, 10) > 1


def test_an_average_of_half_precision_weights_takes_the_models_inputs():
    model = nn.ModuleList([nn.LSTM(2, 2), nn.Linear(2, 2)]).bfloat16()
    x, state = nove.randn(3, 2).bfloat16(), (nove.randn(1, 2).bfloat16(),) * 2
    expected = model[0](x, state)[0]
    averaged = AveragedModel(model[0])
    nested = AveragedModel(model).module[0]
    assert averaged(x, hx=state)[0].dtype is nove.bfloat16
    for layer in averaged, averaged.module, nested:
        assert nove.allclose(layer(x, state)[0].float(), expected.float(), atol=0.03)
    assert averaged.bfloat16()(x, state)[0].equal(expected)


@pytest.mark.parametrize(
    ("option", "maker", "arguments", "expected"),
    [
        ("avg_fn", "get_swa_avg_fn", (), 3),
        ("multi_avg_fn", "get_swa_multi_avg_fn", (), 3),
        ("avg_fn", "get_ema_avg_fn", (0.5,), 3.75),
    ],
)
def test_the_ready_made_averages_survive_a_pickle(option, maker, arguments, expected):
    model = nn.Linear(1, 1)
    function = getattr(nove.optim.swa_utils, maker)(*arguments)
    average = pickle.loads(pickle.dumps(AveragedModel(model, **{option: function})))
    for value in 1, 2, 6:
        nn.init.constant_(model.weight, value)
        average.update_parameters(model)
    assert average.module.weight.item() == expected


def test_update_bn_averages_the_batches_and_puts_the_settings_back():
    model = nn.Sequential(nn.BatchNorm1d(2), nn.BatchNorm1d(2), nn.Dropout()).eval()
    model[1].running_mean += 5
    model[1].store.freeze()
    model[2].train()
    batches = nove.randn(3, 4, 2)
    nove.optim.swa_utils.update_bn([(x, "label") for x in batches], model)
    assert nove.allclose(model[0].running_mean, batches.mean((0, 1)), atol=1e-6)
    assert model[1].running_mean.tolist() == [5, 5]
    assert (model[0].momentum, [m.training for m in model]) == (0.1, [False, False, True])
