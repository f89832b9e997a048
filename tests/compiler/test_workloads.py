"""Whole training steps: a replay gives the bits of a call in Python, and eager's to rounding."""

import pytest

import nove
import nove.nn.functional as F
from benchmarks.everyday_workloads import EVERYDAY
from benchmarks.further_workloads import FURTHER
from benchmarks.large_workloads import MINIATURES
from benchmarks.workloads import WORKLOADS
from nove import nn, optim
from tests.compiler.checks import assert_alike, never_replayed, replays
from tests.models import configs
from tests.models.families.test_rwkv import VARIANTS, random_model


def adamw(params):
    return optim.AdamW(params, 1e-4, eps=1e-3)


def trained(build, prepare, make_optimizer=adamw, steps=3):
    """The step that `prepare` has made, and all that came of running it."""
    nove.manual_seed(0)
    model, batches, loss_of = build()
    params = [param for param in model.parameters() if param.requires_grad]
    optimizer = make_optimizer(params)
    schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.7)

    def step(*batch):
        optimizer.zero_grad()
        loss = loss_of(*batch)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(params, 0.5)
        optimizer.step()
        return loss, norm

    step, results = prepare(step), []
    for number in range(steps):
        results.append(step(*batches[number % len(batches)]))
        schedule.step()
    state = [[*model.state_dict().values()], [param.grad for param in params]]
    return step, [results, state, optimizer.state_dict()["state"], nove.get_rng_state()]


def check(build, make_optimizer=adamw, tolerance=None, steps=3, is_replayed=True):
    step, found = trained(build, nove.compile, make_optimizer, steps)
    assert bool(replays(step)) == is_replayed, nove.compiler.explain(step)
    in_python = trained(build, lambda f: never_replayed(nove.compile(f)), make_optimizer, steps)
    assert_alike(found, in_python[1])
    if tolerance is not None:
        assert_alike(found, trained(build, lambda f: f, make_optimizer, steps)[1], tolerance)


def classifying(model):
    return lambda x, labels: F.cross_entropy(model(x).flatten(0, -2), labels.flatten())


def check_workload(workload, tolerance):
    def build():
        model = workload.build(nove)
        return model, workload.batches(nove, 3), model if workload.draw else classifying(model)

    check(build, tolerance=tolerance, is_replayed=workload is not EVERYDAY["graph"])


@pytest.mark.parametrize("name", MINIATURES)
def test_a_small_models_step(name):
    check_workload(MINIATURES[name], 5e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKLOADS | FURTHER | EVERYDAY)
def test_a_full_size_step(name):
    """Among millions of ReLUs, eager's rounding would flip a few."""
    check_workload((WORKLOADS | FURTHER | EVERYDAY)[name], None)


@pytest.mark.parametrize("name", configs.ALL)
@pytest.mark.parametrize("half", [False, True], ids=["float32", "autocast"])
def test_a_model_familys_step(name, half, device, portable):
    def build():
        config = configs.ALL[name]
        model = configs.scrambled(config).train().to(device)
        masks = [configs.padding().to(device)] * (name in configs.TEXT)

        def loss_of(*batch):
            with nove.autocast(device, nove.bfloat16, enabled=half):
                return model(*batch).float().square().mean()

        return model, [(configs.example(config, device), *masks) for _ in range(3)], loss_of

    check(build)


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_rwkv_step(variant, portable):
    def build():
        model = random_model(variant).train()
        return model, [tuple(nove.randint(13, (2, 2, 5))) for _ in range(3)], classifying(model)

    check(build, tolerance=5e-3)


@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda params: optim.SGD(params, 0.1, 0.9, weight_decay=0.1, maximize=True),
        lambda params: optim.Adam(params, amsgrad=True),
        lambda params: optim.Adagrad(params, lr_decay=0.1),
        lambda params: optim.RMSprop(params, momentum=0.5, centered=True),
        optim.Adadelta,
        optim.Adafactor,
        optim.Adamax,
        optim.ASGD,
        optim.NAdam,
        optim.RAdam,
        optim.Muon,
    ],
)
def test_every_optimizer_takes_its_rate_as_an_input(make_optimizer):
    """Rprop is left out, as only its first step uses the rate."""

    def build():
        layers = nn.Linear(4, 5, bias=False), nn.Dropout(), nn.Linear(5, 3, bias=False)
        model = nn.Sequential(*layers)
        return model, [(nove.randn(6, 4), nove.randint(3, (6,)))], classifying(model)

    check(build, make_optimizer, tolerance=1e-3, steps=7)
