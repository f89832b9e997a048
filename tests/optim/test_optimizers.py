"""Each of nove's optimizers: against PyTorch, on each device, and stopped and resumed."""

import copy
import inspect
import pickle

import numpy as np
import pytest

import nove
from nove import optim
from nove.errors import ArgumentError, AutogradError, MismatchError, ShapeError
from tests.fingerprints import fingerprint_test

SETTINGS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True, "foreach": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.8, 0.9), "amsgrad": True, "weight_decay": 0.1, "maximize": True}),
    ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "eps": 1e-3}),
    ("AdamW", {}),
    ("AdamW", {"amsgrad": True, "weight_decay": 0.3, "betas": (0.5, 0.8)}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adagrad", {"eps": 0.01, "maximize": True}),
    ("Adadelta", {}),
    ("Adadelta", {"rho": 0.5, "weight_decay": 0.1, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1, "alpha": 0.9}),
    ("Muon", {}),
    ("Muon", {"nesterov": False, "adjust_lr_fn": "match_rms_adamw", "ns_steps": 3}),
    ("Adafactor", {"eps": (1e-3, 0.5), "d": 1.5, "weight_decay": 0.1, "maximize": True}),
    ("Adamax", {"betas": (0.8, 0.9), "weight_decay": 0.1}),
    ("ASGD", {"lambd": 0.1, "t0": 3, "weight_decay": 0.1}),
    ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "momentum_decay": 0.1}),
    ("RAdam", {"weight_decay": 0.1, "betas": (0.8, 0.9)}),
    ("Rprop", {"step_sizes": (1e-3, 0.03)}),
]
each_setting = pytest.mark.parametrize(("name", "options"), SETTINGS, ids=str)


def make(lib, name, options, dtype="float32", device="cpu"):
    rng = np.random.default_rng(0)
    shapes = [(5, 3), (2, 7), (4, 4)] if name == "Muon" else [(5, 3), (), (2, 3, 4)]
    params = [
        lib.tensor(np.asarray(rng.standard_normal(shape)), device=device)
        .to(getattr(lib, dtype))
        .requires_grad_()
        for shape in shapes
    ]
    groups = [{"params": params[:2]}, {"params": params[2], "lr": 0.02}]
    return getattr(lib.optim, name)(groups, **options)


def params_of(optimizer):
    return [param for group in optimizer.param_groups for param in group["params"]]


def run(optimizer, steps):
    """The second parameter misses every third step, so that its count falls behind."""
    for step in steps:
        rng = np.random.default_rng(step)
        optimizer.zero_grad()
        for index, param in enumerate(params_of(optimizer)):
            if index != 1 or step % 3:
                noise = param.new_tensor(np.asarray(rng.standard_normal(param.shape)))
                param.grad = noise + 0.25 * param.detach()
        optimizer.step()
    return np.concatenate([p.detach().cpu().double().numpy().ravel() for p in params_of(optimizer)])


def weights_and_state(lib, setting):
    results = []
    for dtype in "float64", "float32":
        optimizer = make(lib, *setting, dtype)
        start = run(optimizer, [])
        moved = run(optimizer, range(20)) - start
        if setting[0] == "Muon":  # it rounds its steps to bfloat16, so these are in units of lr
            results.append(("bfloat16", dtype, moved / 0.02))
        else:
            results.append((dtype, dtype, moved))
            for _, state in sorted(optimizer.state_dict()["state"].items()):
                results += [(dtype, key, state[key].double().numpy()) for key in sorted(state)]
    return results


test_fingerprint = fingerprint_test(weights_and_state, SETTINGS)


@pytest.mark.parity
@each_setting
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 2e-5)])
def test_follows_pytorch(name, options, dtype, tolerance):
    import torch

    ours, theirs = make(nove, name, options, dtype), make(torch, name, options, dtype)
    if name == "Muon":
        tolerance = 2e-3  # both round to bfloat16, where one last bit is 1/128 of a value
    np.testing.assert_allclose(run(ours, range(100)), run(theirs, range(100)), 0, tolerance)
    found, wanted = ours.state_dict(), theirs.state_dict()
    assert found["param_groups"] == wanted["param_groups"]
    assert found["state"].keys() == wanted["state"].keys()
    for number, state in wanted["state"].items():
        assert found["state"][number].keys() == state.keys()
        for key, value in state.items():
            got = found["state"][number][key].numpy()
            np.testing.assert_allclose(got, value.numpy(), 10 * tolerance, tolerance, strict=True)


@pytest.mark.parity
@pytest.mark.parametrize("name", dict(SETTINGS))
def test_signature_is_pytorchs(name):
    import torch

    def described(lib):
        parameters = inspect.signature(getattr(lib.optim, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters]

    assert described(nove) == described(torch)


@each_setting
@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_devices_agree(name, options, dtype):
    found = run(make(nove, name, options, dtype, "strict"), range(5))
    np.testing.assert_array_equal(found, run(make(nove, name, options, dtype), range(5)))


@each_setting
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_resumes_to_the_bit(name, options, dtype, device):
    first, second = (make(nove, name, options, dtype, device) for _ in range(2))
    run(first, range(4))
    for target, source in zip(params_of(second), params_of(first), strict=True):
        target.detach().copy_(source.detach())
    second.load_state_dict(first.state_dict())
    twins = [second, copy.deepcopy(first), pickle.loads(pickle.dumps(first))]
    expected = run(first, range(4, 9))
    for twin in twins:
        np.testing.assert_array_equal(run(twin, range(4, 9)), expected)
        assert all(t.dtype is nove.float32 for state in twin.state.values() for t in state.values())


@each_setting
def test_a_step_between_forward_and_backward_is_caught(name, options):
    optimizer = make(nove, name, options)
    run(optimizer, [1])
    param = params_of(optimizer)[0]
    loss = (param * param).sum()
    optimizer.step()
    with pytest.raises(AutogradError, match="mul"):
        loss.backward()


def test_closure_runs_with_gradients_on():
    param = nove.ones(2, requires_grad=True)

    def closure():
        loss = (param * param).sum()
        loss.backward()
        return loss

    with nove.no_grad():
        assert optim.SGD([param], lr=0.25).step(closure).item() == 2
    assert param.tolist() == [0.5, 0.5]


def test_state_follows_a_converted_parameter():
    param = nove.ones(3, requires_grad=True)
    optimizer = optim.SGD([param], lr=1, momentum=0.5)
    param.grad = nove.ones(3)
    optimizer.step()
    param.data = param.data.to("strict", nove.float64)
    optimizer.step()
    assert param.tolist() == [-1.5] * 3
    assert optimizer.state[param]["momentum_buffer"].dtype is nove.float64


def test_a_resized_parameter_stops_the_whole_step():
    optimizer = make(nove, "Adam", {})
    run(optimizer, [1])
    first, _, last = params_of(optimizer)
    before = first.tolist()
    last.data = nove.ones(99)
    last.grad = nove.ones(99)
    with pytest.raises(ShapeError, match=r"\(99,\).*exp_avg"):
        optimizer.step()
    assert (first.tolist(), optimizer.state[first]["step"].item()) == (before, 1)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("SGD", {"lr": -1}, "lr"),
        ("SGD", {"lr": float("nan")}, "lr"),
        ("SGD", {"nesterov": True}, "momentum"),
        ("SGD", {"differentiable": True}, "differentiable"),
        ("Adam", {"capturable": True}, "capturable"),
        ("AdamW", {"betas": (0.9, 1)}, "betas"),
        ("Adadelta", {"rho": 2}, "rho"),
        ("Muon", {"adjust_lr_fn": "rms"}, "adjust_lr_fn"),
        ("Adafactor", {"eps": 1e-3}, "eps"),
        ("Adafactor", {"d": 0.5}, "d must"),
        ("Rprop", {"etas": (1.2, 0.5)}, "etas"),
    ],
)
def test_bad_options_are_refused(name, options, cause):
    with pytest.raises(ArgumentError, match=cause):
        make(nove, name, options)


@pytest.mark.parametrize("name", dict(SETTINGS))
def test_every_flag_and_number_is_checked(name):
    for option, default in make(nove, name, {}).defaults.items():
        if default is None or (name, option) == ("AdamW", "decoupled_weight_decay"):
            continue
        if isinstance(default, tuple):
            wrong = [(float("nan"), *default[1:]), tuple(map(str, default))]
        else:
            wrong = ["False"] if isinstance(default, bool) else [float("nan"), True, "high"]
        for value in wrong:
            with pytest.raises(ArgumentError, match=option):
                make(nove, name, {option: value})


@each_setting
def test_numpy_options_give_the_same_steps(name, options):
    defaults = make(nove, name, options).defaults
    accepted = inspect.signature(getattr(optim, name)).parameters
    given = {k: np.array(v)[()] for k, v in defaults.items() if v is not None and k in accepted}
    np.testing.assert_array_equal(
        run(make(nove, name, given), range(3)), run(make(nove, name, options), range(3))
    )


def test_a_tensor_is_a_rate_and_false_is_zero():
    found = make(nove, "SGD", {"lr": nove.tensor(0.5), "weight_decay": False})
    np.testing.assert_array_equal(run(found, [1]), run(make(nove, "SGD", {"lr": 0.5}), [1]))


def test_muon_refuses_vectors():
    with pytest.raises(ShapeError, match="only matrices"):
        optim.Muon([nove.ones(3, requires_grad=True)])


def test_adafactors_state_follows_a_converted_parameter_and_refuses_a_resized_one():
    optimizer, twin = make(nove, "Adafactor", {}), make(nove, "Adafactor", {})
    run(optimizer, [1])
    for param in params_of(optimizer):
        param.data = param.data.to("strict", nove.float64)
    np.testing.assert_allclose(run(optimizer, [2]), run(twin, [1, 2]), 1e-5)
    params_of(optimizer)[0].data = nove.ones(9, 3)
    with pytest.raises(ShapeError, match="row_var"):
        run(optimizer, [4])


@pytest.mark.parametrize(("name", "key"), [("NAdam", "mu_product"), ("Adafactor", "row_var")])
def test_a_state_that_lacks_a_statistic_is_refused(name, key):
    optimizer = make(nove, name, {})
    run(optimizer, [1])
    saved = optimizer.state_dict()
    del saved["state"][0][key]
    with pytest.raises(MismatchError, match=key):
        optimizer.load_state_dict(saved)


@pytest.mark.parametrize("name", dict(SETTINGS))
def test_resumes_to_the_bit_from_a_checkpoint(name, tmp_path):
    def start():
        optimizer = make(nove, name, dict(SETTINGS)[name])
        store = nove.ParamStore()
        for number, param in enumerate(params_of(optimizer)):
            store.set_buffer(f"p{number}", param)
        return optimizer, nove.Checkpointer(tmp_path, {"model": store, "optimizer": optimizer})

    first, checkpointer = start()
    run(first, range(7))
    with checkpointer:
        checkpointer.save(7)
    second, checkpointer = start()
    with checkpointer:
        checkpointer.restore()
    np.testing.assert_array_equal(run(second, range(7, 12)), run(first, range(7, 12)))
