"""Loops as people write them. Each yields the same whether or not its step is compiled."""

import argparse
import collections
import contextlib
import copy
import dataclasses
import functools
import importlib
import operator
import pickle
import random
import sys
import threading
import types

import numpy as np
import pytest

import nove
import nove.nn.functional as F
from nove import nn, optim
from nove.autograd.tensor import map_tensors
from nove.compiler import explain
from nove.errors import CompileError
from tests.compiler.checks import assert_alike, replays, warmed

pytestmark = pytest.mark.usefixtures("portable")

HABITS = {}


def habit(replayed=0, why=""):
    """It must be replayed at least so often, or else never, for this reason."""
    return lambda loop: HABITS.setdefault(loop.__name__, (loop, replayed, why))[0]


def mlp(*more):
    return nn.Sequential(nn.Linear(3, 4), *more, nn.Tanh(), nn.Linear(4, 2))


def batch():
    return nove.randn(5, 3), nove.randint(2, (5,))


@habit(replayed=8)
def gradient_accumulation(compile):
    model, args = mlp(nn.Dropout()), argparse.Namespace(every=3, clip=1.0, step=0)
    optimizer = optim.AdamW(model.parameters())

    @compile
    def step(x, labels, update):
        loss = F.cross_entropy(model(x), labels) / args.every
        loss.backward()
        if update:
            nn.utils.clip_grad_norm_(model.parameters(), args.clip)
            optimizer.step()
            optimizer.zero_grad()
        return loss

    for args.step in range(1, 22):
        args.clip = 1.0 if args.step < 19 else 0.01
        labels = nove.full((5,), 9 if args.step == 15 else 1)
        with contextlib.suppress(IndexError):  # a bad batch loses no earlier gradient
            yield step(batch()[0], labels, args.step % args.every == 0)
        yield [(p, p.grad) for p in model.parameters()]


@habit(replayed=6)
def nanogpt(compile):
    model = mlp(nn.LayerNorm(4))
    groups = [{"params": [p], "weight_decay": 0.1 * (p.ndim > 1)} for p in model.parameters()]
    optimizer, scaler = optim.AdamW(groups), nove.amp.GradScaler("cpu", enabled=False)
    ctx = nove.autocast("cpu", nove.bfloat16)

    @compile
    def step(x, labels):
        with ctx:
            for name in "012":
                x = getattr(model, name)(x)
            loss = F.cross_entropy(model[3](x), labels)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad(set_to_none=True)
        return loss

    for it in range(8):
        for group in optimizer.param_groups:
            group["lr"] = np.float64(0.01) * it
        yield step(*batch())


@habit(replayed=6)
def moving_average_and_evaluation(compile):
    model = mlp(nn.BatchNorm1d(4), nn.Dropout())
    average, optimizer = copy.deepcopy(model).eval(), optim.SGD(model.parameters(), 0.1, 0.9)
    schedule = optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 5))

    @compile
    def step(x, labels):
        model.zero_grad()
        F.cross_entropy(model(x), labels).backward()
        optimizer.step()
        schedule.step()
        theirs = model.state_dict()
        for name, own in average.state_dict().items():
            own.data.copy_(own * 0.9 + theirs[name] * 0.1 if own.ndim else theirs[name])

    predict = compile(model)
    for _ in range(8):
        model.train()
        step(*batch())
        model.eval()
        with nove.no_grad():
            yield predict(x := batch()[0]), average(x)


@habit(replayed=4)
def gan(compile):
    maker, critic, source = nn.Linear(2, 3), mlp(), nove.Generator().manual_seed(1)
    first, second = (optim.Adam(m.parameters(), betas=(0.5, 0.9)) for m in (critic, maker))

    @compile
    def step(real):
        fake = maker(nove.randn(5, 2, generator=source))
        first.zero_grad()
        (gap := critic(fake.detach()).mean() - critic(real).mean()).backward()
        first.step()
        for param in critic.parameters():
            param.data.clamp_(-0.3, 0.3)
        critic.requires_grad_(False)
        second.zero_grad()
        (loss := -critic(fake).mean()).backward()
        second.step()
        critic.requires_grad_(True)
        return {"gap": gap, "loss": loss, "fake": fake}

    for it in range(7):
        source.manual_seed(it % 3)
        yield step(batch()[0])


@habit(replayed=4)
def state_that_is_detached_within_the_step(compile):
    rnn = nn.LSTM(3, 2)
    optimizer, hidden = optim.SGD(rnn.parameters(), 0.1), (nove.zeros(1, 2), nove.zeros(1, 2))

    @compile
    def step(x, hidden):
        rnn.zero_grad()
        y, hidden = rnn(x, tuple(h.detach() for h in hidden))
        y.sum().backward()
        optimizer.step()
        return hidden

    for _ in range(7):
        yield (hidden := step(batch()[0], hidden))


@habit(replayed=3)
def mixup(compile):
    model = mlp()

    @compile
    def loss_of(x, labels):
        share, order = nove.distributions.Beta(2.0, 2.0, False).sample(), nove.randperm(len(x))
        y = model(share * x + (1 - share) * x[order])
        return nove.lerp(F.cross_entropy(y, labels[order]), F.cross_entropy(y, labels), share)

    for _ in range(5):
        loss_of(*batch()).backward()
        yield model[0].weight.grad


@habit(replayed=4)
def weights_that_are_masked_through_data(compile):
    class Masked(nn.Linear):
        def forward(self, x):
            self.weight.data *= nove.ones(3, 3).tril()
            return super().forward(x)

    model = compile(Masked(3, 3))
    for _ in range(4):
        model(model(model(batch()[0]))).sum().backward()
        yield model.weight.grad


@habit(replayed=3)
def residual_added_in_place_after_a_written_out_norm(compile):
    weight = nove.randn(3, requires_grad=True)

    @compile
    def block(x):
        x = x * weight
        centred = x - x.mean(-1, keepdim=True)
        x += centred / (centred.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt() * weight
        y = (x @ x.mT).softmax(-1) @ x
        y *= 2
        return y

    for _ in range(5):
        yield nove.autograd.grad(block(nove.randn(2, 4, 3)).square().sum(), weight)


@habit(replayed=4)
def cache_in_a_buffer(compile):
    class Positions(nn.Module):
        def forward(self, x):
            if len(x) > len(getattr(self, "table", ())):
                self.register_buffer("table", nove.randn(len(x)), persistent=False)
            return x + self.table[: len(x)]

    model = compile(Positions())
    for length in 2, 2, 2, 2, 2, 3, 2, 2, 3, 3, 2, 3:
        yield model(nove.ones(length))


@habit(why="it changes Running.mean")
def reassigned_buffer(compile):
    class Running(nn.Module):
        def forward(self, x):
            self.mean = 0.9 * self.mean + 0.1 * x
            return x - self.mean

    model = Running()
    model.register_buffer("mean", nove.zeros(2))
    model = compile(model)
    for _ in range(5):
        yield model(nove.randn(2))


@habit(replayed=3)
def tensor_on_an_array_that_changes(compile):
    array = np.zeros(3, "f")
    shared = nove.from_numpy(array)
    function = compile(lambda: shared.add_(1) * 2)
    for array[0] in range(5):
        yield function(), array.tolist()


@habit(replayed=2)
def lazy_layer(compile):
    model = compile(nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d()))
    for _ in range(5):
        model(batch()[0])[0, 0].backward()
        yield model[0].weight.grad


@habit(why="in a `try`")
def jitter_after_a_failure(compile):
    @compile
    def factor(x):
        try:
            with nove.no_grad():
                return nove.linalg.cholesky(x)
        except RuntimeError:
            return nove.linalg.cholesky(x + 5 * nove.eye(2))

    for sign in 1, 1, 1, -1, -1, -1, 1:
        yield factor(sign * nove.eye(2))


@habit(why="it catches an error from")
def failure_that_a_library_catches(compile):
    space = {"nove": nove}
    text = "def factor(x):\n try: return nove.linalg.cholesky(x)\n except RuntimeError: return x"
    exec(__builtins__["compile"](text, np.__file__, "exec"), space)
    factor = compile(space["factor"])
    for sign in -1, -1, -1, 1:
        yield factor(sign * 4 * nove.eye(2))


@habit(replayed=2)
def try_with_no_ops_and_finally(compile):
    gains = {}

    @compile
    def function(x):
        try:
            gain = gains["x"]
        except KeyError:
            gain = 2
        try:
            return x * gain
        finally:
            del gain

    for _ in range(4):
        yield function(nove.randn(2))


@habit(why="register_hook of a tensor that it did not compute")
def hook_on_an_argument(compile):
    @compile
    def reversal(x):
        x.register_hook(operator.neg)
        return x * 2

    for _ in range(4):
        reversal((x := nove.ones(1, requires_grad=True)) * 3).backward()
        yield x.grad


@habit(why="a new tensor that has a gradient")
def retained_gradient(compile):
    weight = nove.ones(2, requires_grad=True)

    @compile
    def saliency(x):
        (hidden := x * weight).retain_grad()
        hidden.square().sum().backward()
        return hidden

    for _ in range(5):
        yield saliency(nove.randn(2)).grad


@habit(why="BackwardHook.backward")
def backward_hook_that_keeps_gradients(compile):
    model, seen = mlp(), []
    model[0].register_full_backward_hook(lambda module, inputs, outputs: seen.append(outputs))
    model = compile(model)
    for _ in range(4):
        model(batch()[0]).sum().backward()
        yield seen


@habit()
def activations_kept_after_many_forms(compile):
    model, kept = compile(mlp()), []
    for rows in range(1, 15):
        model(nove.ones(rows, 3))
    model[0].register_forward_hook(lambda module, args, y: kept.append(y))
    for _ in range(3):
        yield nove.autograd.grad(model(batch()[0]).sum(), kept[-1])


@habit(why="a schedule with an argument")
def schedule_that_is_given_the_epoch(compile):
    optimizer = optim.SGD(mlp().parameters(), 1.0)
    schedule = optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 5)
    step = compile(lambda epoch: schedule.step(epoch))
    for epoch in [1, 2] * 4:
        step(epoch)
        yield schedule.get_last_lr()


@habit(why="an optimizer after its schedule")
def schedule_that_comes_first(compile):
    optimizer = optim.SGD([weight := nove.zeros(1, requires_grad=True)], 1.0)
    schedule, weight.grad = optim.lr_scheduler.StepLR(optimizer, 4), nove.ones(1)
    step = compile(lambda: (schedule.step(), optimizer.step()))
    for _ in range(6):
        yield step(), weight


@habit(why="within a schedule's step")
def schedule_that_decays_a_tensor(compile):
    noise = nove.ones(1)
    optimizer = optim.SGD(mlp().parameters(), 1.0)
    schedule = optim.lr_scheduler.LambdaLR(optimizer, lambda step: len(noise.mul_(0.5)))
    step = compile(lambda: schedule.step())
    for _ in range(4):
        yield step(), noise


@habit()
def rate_that_is_read_in_a_roundabout_way(compile):
    optimizer = optim.SGD(params := [*mlp().parameters()], 1.0)
    schedule = optim.lr_scheduler.StepLR(optimizer, 4)

    def by_state():
        params[0].sum().backward()
        optimizer.step()
        return optimizer.state_dict()["param_groups"][0]["lr"]

    steps = compile(by_state), compile(lambda: schedule.optimizer.param_groups[0]["lr"])
    for _ in range(9):
        yield [step() for step in steps]
        schedule.step()


@habit(why="it changes step.calls")
def counter_on_the_function(compile):
    @compile
    def step():
        step.calls += 1

    step.calls = 0
    for _ in range(4):
        step()
        yield step.calls


@habit(why="whose cache cannot be guarded")
def settings_from_a_cached_function(compile):
    settings = functools.cache(lambda: types.SimpleNamespace(gain=1))
    function = compile(lambda x: x * settings().gain)
    for settings().gain in 1, 1, 1, 2:
        yield function(nove.ones(1))


@habit(why="cannot be guarded")
def event(compile):
    stop = threading.Event()
    function = compile(lambda x: x * stop.is_set())
    for it in range(4):
        if it == 3:
            stop.set()
        yield function(nove.ones(1))


@habit(why="it starts a thread")
def thread(compile):
    @compile
    def function(x):
        (other := threading.Thread(target=x.add_, args=(1,))).start()
        other.join()

    x = nove.zeros(1)
    for _ in range(4):
        function(x)
        yield x


@habit(why="by computed names")
def draw_that_is_chosen_by_name(compile):
    random.seed(0)
    function = compile(lambda x, name: x * getattr(random, name)())
    for _ in range(4):
        yield function(nove.ones(1), "random")


@habit(replayed=2)
def functional_call(compile):
    class Penalty(nn.Linear):
        def forward(self):
            return sum(param.sum() for param in self.parameters())

    call = compile(Penalty(1, 1).requires_grad_(False))
    for it in range(5):
        yield nove.func.functional_call(call, {"bias": nove.ones(1)}, ()) if it == 4 else call()


@habit(replayed=4)
def match_in_a_notebook(compile):
    cell = """
@dataclass
class Scale:
    gain: float
rule = Scale(2)
def function(x, *, shift=1):
    match rule:
        case Scale(gain):
            return sum(x * gain + shift for _ in range(2))
"""
    space = {"__name__": "__main__", "dataclass": dataclasses.dataclass}
    exec(cell, space)
    function = compile(space["function"])
    for it in range(8):
        space[f"_{it}"], space["rule"].gain = None, it // 4
        yield function(nove.ones(1))


class Attributes(dict):
    __getattr__ = dict.__getitem__


class OwnAttributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


@dataclasses.dataclass
class Output(collections.OrderedDict):
    """In the manner of transformers, with each field as an item too."""

    logits: nove.Tensor
    layers: list

    def __post_init__(self):
        self.logits.detach()  # which only a real tensor has
        self.update(vars(self))


@habit(replayed=3)
def dicts_with_attributes(compile):
    class Model(nn.Module):
        options = Attributes(gain=2)

        def forward(self, x, more):
            y = x * self.options.gain * more.values[0]
            return Attributes(y=y), OwnAttributes(y=y + 1), Output(y * 2, [y])

    model, more = compile(Model()), OwnAttributes(values=[1])
    for more.values[0] in 1, 1, 1, 1, 2, 2:
        first, second, third = model(nove.randn(2), more)
        yield first.y, second.y, vars(second) is second, third.logits, [*third.items()]
        yield third.layers is third["layers"]


@pytest.mark.parametrize("name", HABITS)
def test_it_yields_what_it_does_eagerly(name):
    (loop, least, why), made, found = HABITS[name], [], []

    def compile(function):
        made.append(nove.compile(function))
        return made[-1]

    for prepare in compile, lambda function: function:
        nove.manual_seed(0)
        found.append([map_tensors(lambda x: x.detach().clone(), x) for x in loop(prepare)])
    assert_alike(*found, 1e-4)
    assert replays(made[0]) >= least and "could not follow" not in explain(made[0]), explain(
        made[0]
    )
    assert not why or (why in explain(made[0]) and not replays(made[0])), explain(made[0])


def test_modules_that_it_imports_itself_are_guarded(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    (folder / "config.py").write_text(
        "import argparse\nGAIN = 2\nsmall = argparse.Namespace(gain=2)"
    )
    (folder / "__init__.py").write_text("def f(x):\n from .config import GAIN\n return x * GAIN")
    (tmp_path / "numpy_tools.py").write_text("GAIN = 2\ndef f(x): return x * GAIN")
    monkeypatch.syspath_prepend(tmp_path)
    names = "project", "project.config", "numpy_tools"
    project, config, tools = map(importlib.import_module, names)
    size = "small".upper()
    ways = (
        project.f,
        tools.f,
        lambda x: x * getattr(config, size.lower()).gain,
        lambda x: x * importlib.import_module("project.config").GAIN,
    )
    functions = [*map(nove.compile, ways)]
    try:
        for gain in 2, 2, 2, 3:
            config.GAIN = tools.GAIN = config.small.gain = gain
            assert [function(nove.ones(1)).item() for function in functions] == [gain] * 4
    finally:
        [*map(sys.modules.pop, names)]
    assert [*map(replays, functions)] == [1, 1, 1, 0]


def test_an_error_in_the_guards_makes_the_call_eager():
    class Secretive:
        def __getattribute__(self, name):
            return {"gain": 2}[name]

    options = Secretive()
    compiled = nove.compile(lambda x: x * options.gain)
    assert [compiled(nove.ones(1)).item() for _ in range(4)] == [2] * 4
    assert "could not follow it: KeyError" in explain(compiled)
    with pytest.raises(CompileError, match="could not follow"):
        nove.compile(lambda x, options: x, fullgraph=True)(1, options)


def test_an_error_in_making_the_program_makes_the_call_eager(monkeypatch):
    monkeypatch.setattr("nove.compiler.capture.Program", None)
    compiled = nove.compile(lambda x: x * 2)
    assert [compiled(nove.ones(1)).item() for _ in range(4)] == [2] * 4
    assert "could not follow it: TypeError" in explain(compiled)


def test_a_call_that_ctrl_c_has_cut_short_leaves_nothing_behind():
    class Interrupting(nove.autograd.Function):
        is_armed = True

        @staticmethod
        def forward(ctx, x):
            if Interrupting.is_armed:
                raise KeyboardInterrupt
            return x * 2

    compiled, outer = nove.compile(lambda x: Interrupting.apply(x + 1)), sys.gettrace()
    with pytest.raises(KeyboardInterrupt):
        compiled(nove.ones(1))
    assert sys.gettrace() is outer and nove.is_grad_enabled() and not nove.compiler.is_compiling()
    Interrupting.is_armed = False
    assert warmed(compiled, nove.ones(1)).item() == 4


@nove.compile
def decorated(x):
    return x + 1


def test_a_decorated_function_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
