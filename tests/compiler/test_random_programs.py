"""Random programs, compiled and eager, while all that they read keeps changing."""

import random

import pytest

import nove
from nove import nn
from nove.compiler import bytecode, guards, inputs
from nove.compiler.function import CompiledFunction
from tests.compiler.checks import assert_alike

_SOURCE = """
import nove
import nove.nn.functional as F

SHIFT, TABLE = 0.25, {{"gain": [1.5]}}

class Options:
    slope = 0.1

def make(model, optimizer, options):
    scale = 0.5

    def set_scale(value):
        nonlocal scale
        scale = value

    def function(x, y, power=2):
        a, b, c = x * 1, y + 0, x - y
{body}
{ending}

    return function, set_scale
"""
_VALUES = [
    "{0} * scale", "{0} + SHIFT", "{0} * TABLE['gain'][0]", "F.leaky_relu({0}, options.slope)",
    "{0}.tanh() ** power", "model({0})", "model({0})", "F.dropout({0}, 0.3, model.training)",
    "{0}.tanh() * {1}", "{0} - {1}.mean(0)", "{0}.softmax(1) + {1}.amax(1, keepdim=True)",
    "{0}.T.contiguous().T", "{0}.flip(1) + nove.arange(4)", "{0} + nove.randn_like({1})",
    "nove.cat([{0}[:, 2:], {1}[:, :2]], 1)", "nove.where({0} > 0, {1}, 0.5)", "{0}.detach() + {1}",
    "{0}.reshape(-1, 2).sum(1).reshape(-1, 2).repeat(1, 2)", "{0}.sin() if len({0}) > 3 else -{0}",
    "{0} * nove.rsqrt({0}.pow(2).mean(-1, keepdim=True) + 1)", "nove.zeros_like({0})",
    "{0} + (x is y)", "{0} + x + y",
]  # fmt: skip
_WRITES = [
    "{0} = {0}.clone(); {0}[:, 1] = {1}[:, 0]", "{0} = {0} * 1; {0}[0].mul_(scale)",
    "{0} = {0} + 0; {0}.T[1:].add_({1}.T[:3])", "{0} = {0} - 1; {0}.relu_()",
    "with nove.no_grad(): y.add_(1); {0} = {0}.detach() + x",
    "with nove.no_grad(): y[:, :2].mul_(0.5); {0} = x - y",
]  # fmt: skip
_ENDINGS = [
    "return a, {'sum': (b + c).sum()}",
    "return a + b, c.detach()[1:], None",
    "loss = (model(a) * b + c).mean()\nif loss.requires_grad: loss.backward()\nreturn loss",
    "optimizer.zero_grad()\nloss = (model(a + c) - b).square().mean()\n"
    "if loss.requires_grad: loss.backward(); optimizer.step()\nreturn loss.detach(), a.detach()",
]


def random_source(rng):
    lines = []
    for _ in range(rng.randint(4, 9)):
        one, other = rng.choice("abc"), rng.choice("abc")
        if rng.random() < 0.25:
            lines.append(rng.choice(_WRITES).format(one, other))
        else:
            lines.append(f"{rng.choice('abc')} = {rng.choice(_VALUES).format(one, other)}")
    body, ending = (
        "\n".join(" " * 8 + line for line in part)
        for part in (lines, rng.choice(_ENDINGS).split("\n"))
    )
    return _SOURCE.format(body=body, ending=ending)


class World:
    """One copy of a program, with all that it can read."""

    def __init__(self, source, compiles):
        nove.manual_seed(1)
        self.globals = {"__name__": "program"}
        exec(source, self.globals)
        self.model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.Tanh())
        self.optimizer = nove.optim.SGD(self.model.parameters(), 0.05, momentum=0.5)
        self.options = self.globals["Options"]()
        function, self.set_scale = self.globals["make"](self.model, self.optimizer, self.options)
        self.function = CompiledFunction(function, free_traces=1000) if compiles else function
        self.rows, self.alias, self.keywords, self.grad = 6, None, {}, True
        self.stream, self.hook = nove.get_rng_state(), None

    def call(self):
        """All that can be seen after one more call, and a backward pass from its result."""
        nove.set_rng_state(self.stream)
        x, y = nove.randn(self.rows, 4), nove.randn(self.rows, 4)
        y = {None: y, "same": x, "view": x[:], "strided": y.T.contiguous().T}[self.alias]
        with nove.set_grad_enabled(self.grad):
            result = self.function(x, y, **self.keywords)
        if isinstance(result, tuple) and result[0].requires_grad:
            result[0].sin().sum().backward()
        self.stream = nove.get_rng_state()
        grads = [param.grad for param in self.model.parameters()]
        return result, x, y, [*self.model.state_dict().values()], grads, self.stream

    def toggle_hook(self, number):
        if self.hook is None:
            self.hook = self.model[0].register_forward_hook(lambda *args: args[2] * number)
        else:
            self.hook = self.hook.remove()

    def load(self, number):
        state = {name: x.detach() * 0.5 + number for name, x in self.model[0].state_dict().items()}
        self.model[0].load_state_dict(state)


CHANGES = {
    "closure": lambda w, n: w.set_scale(n),
    "global": lambda w, n: w.globals.update(SHIFT=n),
    "item": lambda w, n: w.globals["TABLE"]["gain"].__setitem__(0, n),
    "attribute": lambda w, n: setattr(w.options, "slope", n),
    "class_attribute": lambda w, n: setattr(type(w.options), "slope", n),
    "dropout": lambda w, n: setattr(w.model[2], "p", n / 2),
    "rows": lambda w, n: setattr(w, "rows", 3 + int(n * 5)),
    "alias": lambda w, n: setattr(w, "alias", [None, "same", "view", "strided"][int(n * 4)]),
    "same": lambda w, n: setattr(w, "alias", "same" if w.alias is None else None),
    "keyword": lambda w, n: setattr(w, "keywords", {"power": 1 + int(n * 3)}),
    "no_grad": lambda w, n: setattr(w, "grad", not w.grad),
    "mode": lambda w, n: w.model.train(not w.model.training),
    "layer": lambda w, n: w.model.__setitem__(3, nn.Sigmoid() if n < 0.5 else nn.Softplus()),
    "requires_grad": lambda w, n: w.model[0].weight.requires_grad_(
        not w.model[0].weight.requires_grad
    ),
    "freeze": lambda w, n: w.model.store.freeze("1") if n < 0.6 else w.model.store.unfreeze(),
    "rate": lambda w, n: w.optimizer.param_groups[0].update(lr=n / 10),
    "momentum": lambda w, n: w.optimizer.param_groups[0].update(momentum=n * (n > 0.4)),
    "zero_grad": lambda w, n: w.model.zero_grad(),
    "hook": World.toggle_hook,
    "load": World.load,
}


def check_program(seed, changes=8, kinds=tuple(CHANGES)):
    """Gives the number of calls that were replayed."""
    rng = random.Random(seed)
    source = random_source(rng)
    eager, compiled = World(source, False), World(source, True)
    for _ in range(changes):
        for _ in range(4):
            try:
                assert_alike(compiled.call(), eager.call(), 2e-3)
            except AssertionError as error:
                raise AssertionError(f"Seed {seed} differs:\n{source}") from error
        change, number = CHANGES[rng.choice(kinds)], rng.random()
        change(eager, number)
        change(compiled, number)
    return compiled.function._replays


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_a_compiled_program_never_differs_from_eager(first, portable):
    assert sum(map(check_program, range(first, first + 10))) > 150  # of 320


@pytest.mark.parametrize("first", [100, 103])
def test_nor_does_it_on_the_tuned_kernels(first):
    pytest.importorskip("numba")
    assert sum(check_program(seed, changes=4) for seed in range(first, first + 3)) > 15


def without_tokens(drop):
    """`Forms.add`, with one field of each tensor's token taken out."""
    add = inputs.Forms.add

    def lacking(self, tensors):
        count = len(self.tokens)
        add(self, tensors)
        own = self.tokens[count:]
        self.tokens[count:] = [x and (*x[:drop], None, *x[drop + 1 :]) for x in own]

    return inputs.Forms, "add", lacking


def blind_to(kind):
    uses = bytecode._uses
    return bytecode, "_uses", lambda *args: (use for use in uses(*args) if use[0] != kind)


GUARDS = {
    "global": blind_to(bytecode.GLOBAL),
    "attribute": blind_to(bytecode.ATTRIBUTE),
    "closure": blind_to(bytecode.VARIABLE),
    "mode": (guards, "token_of", lambda x: bool if type(x) is bool else repr(x)),
    "layer": (guards.Snapshot, "holds", lambda self: True),
    "hook": (guards.Snapshot, "holds", lambda self: True),
    "keyword": (inputs, "token_of", type),
    "no_grad": (inputs, "switches", dict),
    "rows": without_tokens(1),
    "requires_grad": without_tokens(4),
    "same": without_tokens(5),
}
"""For a kind of change, how to take out the guard against it."""


@pytest.mark.parametrize("kind", GUARDS)
def test_it_fails_when_a_guard_is_taken_out(kind, portable, monkeypatch):
    monkeypatch.setattr(*GUARDS[kind])
    bytecode.uses_by_line.cache_clear()
    try:
        with pytest.raises((AssertionError, ValueError, nove.errors.AutogradError)):
            for seed in range(40):
                check_program(seed, 3, [kind])
    finally:
        bytecode.uses_by_line.cache_clear()
