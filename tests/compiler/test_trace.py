from contextlib import nullcontext

import pytest

import nove
import nove.nn.functional as F
from benchmarks.everyday_workloads import EVERYDAY
from benchmarks.further_workloads import FURTHER
from benchmarks.large_workloads import MINIATURES
from benchmarks.workloads import WORKLOADS
from nove import nn, optim
from nove.compiler.replay import replay
from nove.compiler.trace import Trace
from nove.errors import NoveError, ShapeError
from nove.utils.checkpoint import checkpoint
from tests.models import configs
from tests.models.families.test_rwkv import VARIANTS, random_model
from tests.traces import assert_rules_hold, portable_kernels


def state_of(model, optimizer):
    buffers = [tensor for state in optimizer.state.values() for tensor in state.values()]
    return [*model.parameters(), *model.buffers(), *buffers]


def check_step(model, batches, loss_of, make_optimizer, constants=(), kernels=portable_kernels):
    """Trace the second step, and replay it as the third. That must give the eager third step."""
    trained = [param for param in model.parameters() if param.requires_grad]
    optimizer = make_optimizer(trained)

    def step(*batch):
        optimizer.zero_grad()
        loss = loss_of(*batch)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(trained, 0.5)
        optimizer.step()
        return [loss, norm, *(param.grad for param in trained if param.grad is not None)]

    step(*batches[0])
    state = state_of(model, optimizer)
    trace = Trace(step, batches[1], [*state, *constants])
    assert trace.holes == []
    assert_rules_hold(trace)
    written = {id(tensor): tensor for tensor in state if not isinstance(tensor, nn.Parameter)}
    written = [*trained, *written.values()]
    before, draws = [tensor.detach().clone() for tensor in written], nove.get_rng_state()
    expected = [*step(*batches[2]), *(tensor.detach().clone() for tensor in written)]
    assert not all(map(nove.equal, before, written))
    nove.set_rng_state(draws)
    with nove.no_grad():
        for tensor, old in zip(written, before, strict=True):
            tensor.copy_(old)
    with kernels():
        found = [*replay(trace, batches[2]), *written]
    return found, expected


def assert_close(found, expected):
    """To rounding: a ReLU's input within rounding of 0 can change a few elements by more."""
    for ours, theirs in zip(found, expected, strict=True):
        ours, theirs = ours.detach().double(), theirs.detach().double()
        assert (ours - theirs).norm() <= 5e-3 * theirs.norm() + 1e-6


def classifying(model):
    return lambda x, labels: F.cross_entropy(model(x).flatten(0, -2), labels.flatten())


def adamw(params):
    return optim.AdamW(params, 1e-4, eps=1e-3)


def check_workload(workload, **options):
    model = workload.build(nove)
    # The minilm workload keeps its padding mask in a closure.
    cells = [cell.cell_contents for cell in type(model).forward.__closure__ or ()]
    masks = [mask for cell in cells if isinstance(cell, dict) for mask in cell.values()]
    loss_of = model if workload.draw else classifying(model)
    batches = workload.batches(nove, 3)
    if workload is EVERYDAY["graph"]:  # its mask decides a shape, so another would be refused
        batches[2] = batches[1]
    return check_step(model, batches, loss_of, adamw, masks, **options)


@pytest.mark.parametrize("name", MINIATURES)
def test_a_tuned_step_is_closed_and_replays_on_the_portable_kernels(name):
    assert_close(*check_workload(MINIATURES[name]))


@pytest.mark.slow
@pytest.mark.parametrize("kernels", [portable_kernels, nullcontext])
@pytest.mark.parametrize("name", WORKLOADS | FURTHER | EVERYDAY)
def test_a_full_size_step_is_closed_and_replays_bit_for_bit(name, kernels):
    """On one set of kernels: among millions of ReLUs, the other's rounding would flip a few."""
    with kernels():
        found, expected = check_workload(
            (WORKLOADS | FURTHER | EVERYDAY)[name], kernels=nullcontext
        )
    assert all(map(nove.equal, found, expected))


@pytest.mark.parametrize("name", configs.ALL)
@pytest.mark.parametrize("half", [False, True], ids=["float32", "autocast"])
def test_a_model_familys_step_is_closed_and_replays(name, half, device):
    config = configs.ALL[name]
    model = configs.scrambled(config).train().to(device)
    masks = [configs.padding().to(device)] * (name in configs.TEXT)
    batches = [(configs.example(config, device), *masks) for _ in range(3)]

    def loss_of(*batch):
        with nove.autocast(device, nove.bfloat16, enabled=half):
            return model(*batch).float().square().mean()

    with portable_kernels():
        found, expected = check_step(model, batches, loss_of, adamw)
    assert all(map(nove.equal, found, expected))


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_rwkv_step_is_closed_and_replays(variant):
    model = random_model(variant).train()
    batches = [tuple(nove.randint(13, (2, 2, 5))) for _ in range(3)]
    assert_close(*check_step(model, batches, classifying(model), adamw))


@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda params: optim.SGD(params, 0.1, 0.9, weight_decay=0.1, maximize=True),
        lambda params: optim.Adam(params, amsgrad=True),
        lambda params: optim.Adagrad(params, lr_decay=0.1),
        lambda params: optim.RMSprop(params, momentum=0.5, centered=True),
        optim.Adadelta,
        optim.Muon,
        optim.Adafactor,
        optim.Adamax,
        optim.ASGD,
        optim.NAdam,
        optim.RAdam,
        optim.Rprop,
    ],
)
def test_every_optimizers_update_is_in_the_trace(make_optimizer):
    model = nn.Sequential(nn.Linear(4, 5, bias=False), nn.Dropout(), nn.Linear(5, 3, bias=False))
    batches = [(nove.randn(6, 4), nove.randint(3, (6,))) for _ in range(3)]
    with portable_kernels():
        found, expected = check_step(model, batches, classifying(model), make_optimizer)
    assert all(map(nove.equal, found, expected))


def test_writes_through_views_replay():
    def function(x):
        y = nove.zeros(2, 3)
        y[0] = x * 2
        y.T[1].add_(x[:2]).relu_()
        x.mul_(3)
        return y

    trace, x = Trace(function, [nove.ones(3)]), nove.randn(3)
    twin = x.clone()
    assert nove.equal(replay(trace, [x])[0], function(twin))
    assert nove.equal(x, twin)


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (lambda x: x * x.sum().item(), "are read"),
        (lambda x: x + 1 if x.sum() > 0 else x, "are read"),
        (lambda x: nove.tensor(x.detach().numpy() * 2), "are read"),
        (lambda x, outer=nove.ones(2): x + outer, "from outside"),  # noqa: B008
        (lambda x: checkpoint(F.dropout, x.exp()).sum().backward(), "another random stream"),
    ],
)
def test_an_open_trace_says_why_and_is_not_replayed(function, why):
    x = nove.ones(2, requires_grad=True)
    with pytest.raises(NoveError, match=why):
        replay(Trace(function, [x]), [x])


def test_other_shapes_are_refused():
    trace = Trace(lambda x: x[x > 0] * 2, [nove.ones(2)])
    with pytest.raises(ShapeError, match=r"An input .* \(2,\) in the trace, and is .* \(3,\)"):
        replay(trace, [nove.ones(3)])
    with pytest.raises(ShapeError, match="A result of nonzero"):
        replay(trace, [nove.tensor([1.0, -1.0])])


def test_it_prints_a_line_for_each_step():
    trace = Trace(lambda x: (x * 2).exp(), [nove.ones(2)])
    assert str(trace) == "%1 = mul(%0, 2)\n%2 = exp(%1,)"
