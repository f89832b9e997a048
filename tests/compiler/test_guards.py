"""What a compiled function notices, and what makes it run eagerly."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import math
import operator
import os
import random
import sys
import time
import types
from collections import UserDict, namedtuple

import numpy as np
import pytest

import nove
import nove.nn.functional as F
from nove import nn
from nove.compiler import explain
from nove.compiler.module import function_of
from nove.errors import CompileError
from nove.utils.checkpoint import checkpoint
from tests.compiler.checks import assert_alike, replays, warmed

pytestmark = pytest.mark.usefixtures("portable")


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: float = 2.0


class Computed:
    raw = 2.0

    @property
    def gain(self):
        return self.raw

    def __getitem__(self, key):
        return self.raw

    @staticmethod
    def helper(x, gain=2.0):
        return x * gain


class Chain(list):
    def __call__(self, x):
        return x * math.prod(self)


def reads_of(box):
    """For each way to reach a number: a function that multiplies by it, and how to change it."""
    box.slotted, box.computed, box.mapping = Slotted(), Computed(), UserDict(gain=2.0)
    box.array, box.items, box.name, box.gain = np.array([2.0], "f"), [[2.0]], "gain", 2.0
    box.module, box.tensor = types.ModuleType("settings"), nove.tensor(2.0)
    box.module.gain, box.members = 2.0, {2.0}
    box.partial = functools.partial(Computed.helper, gain=2.0)
    box.tensor.gain, box.function = 2.0, lambda x: x * 2.0
    box.kind = type("Kind", (Computed,), {})
    box.instance, box.unset, box.chain = box.kind(), Slotted.__new__(Slotted), Chain([2.0])

    def box_for(key):
        return box

    @nove.no_grad()
    def decorated(x):
        return x * box.gain

    @contextlib.contextmanager
    def managed():
        yield box.gain

    def in_block(x):
        with managed() as gain:
            return x * gain

    def set_gain():
        box.gain = 3.0

    return {
        "slot": (lambda x: x * box.slotted.gain, lambda: setattr(box.slotted, "gain", 3.0)),
        "property": (lambda x: x * box.computed.gain, lambda: setattr(box.computed, "raw", 3.0)),
        "item": (lambda x: x * box.computed[0], lambda: setattr(box.computed, "raw", 3.0)),
        "class": (lambda x: x * box.instance.gain, lambda: setattr(box.kind, "raw", 3.0)),
        "method": (
            lambda x: box.instance.helper(x),
            lambda: setattr(box.kind, "helper", lambda self, x: x * 3.0),
        ),
        "mapping": (lambda x: x * box.mapping["gain"], lambda: box.mapping.update(gain=3.0)),
        "array": (lambda x: x * nove.tensor(box.array), lambda: box.array.fill(3)),
        "list": (lambda x: x * box.items[-1][0], lambda: box.items.append([3.0])),
        "set": (lambda x: x * max(box.members), lambda: box.members.add(3.0)),
        "getattr": (lambda x: x * getattr(box, box.name), set_gain),
        "vars": (lambda x: x * vars(box)["gain"], set_gain),
        "constant call": (lambda x: x * getattr(box_for("key"), box.name), set_gain),
        "__dict__": (lambda x: x * getattr(box, "__dict__", {})["gain"], set_gain),
        "new slot": (
            lambda x: x * getattr(box.unset, "gain", 2.0),
            lambda: setattr(box.unset, "gain", 3.0),
        ),
        "function's attribute": (
            lambda x: x * getattr(box.function, "gain", 2.0),
            lambda: setattr(box.function, "gain", 3.0),
        ),
        "callable list": (lambda x: box.chain(x), lambda: box.chain.append(1.5)),
        "default": (lambda x: x * getattr(box, "new", 2.0), lambda: setattr(box, "new", 3.0)),
        "module": (lambda x: x * box.module.gain, lambda: setattr(box.module, "gain", 3.0)),
        "partial": (lambda x: box.partial(x), lambda: box.partial.keywords.update(gain=3.0)),
        "function": (lambda x: box.function(x), lambda: setattr(box, "function", lambda x: x * 3)),
        "tensor's value": (lambda x: x * box.tensor, lambda: box.tensor.fill_(3)),
        "other tensor": (
            lambda x: x * box.tensor,
            lambda: setattr(box, "tensor", nove.tensor(3.0)),
        ),
        "data": (lambda x: x * box.tensor, lambda: setattr(box.tensor, "data", nove.tensor(3.0))),
        "tensor's attribute": (
            lambda x: x * box.tensor.gain,
            lambda: vars(box.tensor).update(gain=3),
        ),
        "decorated": (decorated, set_gain),
        "with": (in_block, set_gain),
        "comprehension": (lambda x: sum([x * box.gain for _ in range(1)]), set_gain),
        "environment": (
            lambda x: x * float(os.environ.get("NOVE_TEST_GAIN", 2)),
            lambda: os.environ.update(NOVE_TEST_GAIN="3"),
        ),
    }


@pytest.mark.parametrize("way", reads_of(types.SimpleNamespace()))
def test_a_changed_number_is_noticed(way, monkeypatch):
    monkeypatch.setenv("NOVE_TEST_GAIN", "2")
    function, change = reads_of(types.SimpleNamespace())[way]
    compiled = nove.compile(function, fullgraph=True)
    assert warmed(compiled, nove.ones(1)).item() == 2
    change()
    assert compiled(nove.ones(1)).item() == 3
    assert warmed(compiled, nove.ones(1)).item() == 3


def test_numbers_that_compare_equal_are_told_apart():
    compiled = nove.compile(lambda x, n: 1 / (x * n) if type(n) is float else x * n)
    x = nove.ones(1, dtype=nove.int64)
    found = [warmed(compiled, x, n) for n in (0.0, -0.0, 0, False)]
    assert [y.item() for y in found] == [float("inf"), -float("inf"), 0, 0]
    assert warmed(nove.compile(lambda x, n: x + n), x, float("nan")).isnan()


def test_state_that_it_does_not_read_may_change():
    class Loop:
        def __init__(self):
            self.model, self.step, self.losses = nn.Linear(2, 1), 0, []
            self.optimizer, self.file = nove.optim.SGD(self.model.parameters(), 0.1), sys.stdout

        @nove.compile(fullgraph=True)
        def train(self, x, verbose=False):
            self.optimizer.zero_grad()
            self.model(x).sum().backward()
            self.optimizer.step()
            if verbose:
                print(self.step, self.losses, file=self.file)

    loop = Loop()
    for loop.step in range(30):
        loop.losses.append(loop.train(nove.ones(2)))
    assert replays(loop.train) == 28


def test_switches_are_guarded():
    compiled = nove.compile(lambda x: x @ x + nove.ones(2, 2).to(x.device))
    x = nove.ones(2, 2)
    assert warmed(compiled, x).dtype is nove.float32
    nove.set_default_dtype(nove.float64)
    try:
        assert warmed(compiled, x).dtype is nove.float64
    finally:
        nove.set_default_dtype(nove.float32)
    compiled = nove.compile(lambda x: x @ x)
    warmed(compiled, x)
    with nove.autocast("cpu"):
        assert warmed(compiled, x).dtype is nove.bfloat16


def test_hooks_of_tensors_and_of_all_optimizers_are_noticed():
    weight = nn.Parameter(nove.zeros(1))
    optimizer = nove.optim.SGD([weight], 1.0)

    @nove.compile
    def step():
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()
        return weight.grad

    assert warmed(step).item() == 1
    weight.register_hook(lambda grad: grad * 2)
    assert warmed(step).item() == 2

    def zero(*args):
        weight.data.zero_()

    with nove.optim.optimizer.register_optimizer_step_post_hook(zero):
        step()
        assert weight.item() == 0


def test_a_hook_of_all_modules_is_noticed_and_runs_once():
    model, x = nove.compile(nn.ReLU()), nove.ones(1)
    assert warmed(model, x).item() == 1
    with nn.modules.module.register_module_forward_hook(lambda module, args, y: y * 2):
        assert model(x).item() == warmed(model, x).item() == 2
    assert model(x).item() == 1


COUNTER, CALLS, NDIM = itertools.count(), [], operator.attrgetter("ndim")


def counts(x):
    CALLS.append(1)
    return x + len(CALLS)


class Remembers(nn.Module):
    def forward(self, x):
        self.last = x * 2
        return x


@nove.compiler.disable(reason="its own reason")
class Disabled(nn.Tanh):
    pass


def imports(x):
    import random as module

    return x * module.random()


def switches_gradients_off(x):
    nove.set_grad_enabled(not nove.is_grad_enabled())
    return x


@functools.cache
def cached_ones():
    return nove.ones(2)


EAGER = {
    "item": (lambda x: x * x.sum().item(), "reads a tensor's value"),
    "branch": (lambda x: x + 1 if x.sum() > 0 else x, "reads a tensor's value"),
    "numpy": (lambda x: nove.tensor(x.numpy() * 2), "reads a tensor's value"),
    "mask": (lambda x: x[x > 0], "values decide the shape"),
    "python's stream": (lambda x: x * random.random(), "random.random, of type Random"),
    "numpy's stream": (lambda x: x * np.random.rand(), "np.random.rand"),
    "new numpy stream": (lambda x: x * np.random.default_rng().random(), "urandom"),
    "import": (imports, "random.random"),
    "clock": (lambda x: x * time.time(), "calls time.time"),
    "print": (lambda x: print(end="") or x, "calls print"),
    "log": (lambda x: logging.getLogger("nove.test").error("") or x, ""),
    "iterator": (lambda x: x + next(COUNTER), "COUNTER, of type count"),
    "list": (counts, "changes CALLS"),
    "attribute": (Remembers(), "changes Remembers.last"),
    "seed": (lambda x: nove.manual_seed(0) and x, "seeds or reads a random stream"),
    "cache": (lambda x: x + cached_ones(), "whose cache cannot be guarded"),
    "array": (lambda x: x + nove.from_numpy(np.ones(2)), "makes from a NumPy array"),
    "getter": (lambda x: x + NDIM(x), "uses NDIM"),
    "identity": (lambda x: x + id(x), "calls id"),
    "address": (lambda x: x + x.storage_offset(), "address"),
    "generator": (lambda x: (x * n for n in range(2)), "returns a generator"),
    "recomputed draw": (
        lambda x: checkpoint(F.dropout, x.exp().requires_grad_()).sum().backward(),
        "random stream of its own",
    ),
    "disabled": (lambda x: nove.compiler.disable(nove.sin)(x), "nove.compiler.disable"),
    "disabled layer": (nn.Sequential(nove.compiler.disable(nn.Tanh())), "nove.compiler.disable"),
    "disabled class": (nn.Sequential(Disabled()), "its own reason"),
}


@pytest.mark.parametrize("case", EAGER)
def test_what_cannot_be_replayed_runs_eagerly_and_says_where(case):
    function, why = EAGER[case]
    compiled, strict = nove.compile(function), nove.compile(function, fullgraph=True)
    for _ in range(5):
        compiled(nove.ones(2))
    assert replays(compiled) == 0
    assert why in explain(compiled) and "runs eagerly" in explain(compiled)
    with pytest.raises(CompileError, match="cannot be compiled whole") as caught:
        for _ in range(3):
            strict(nove.ones(2))
    assert why in str(caught.value)
    assert case == "generator" or f"{__file__}:" in str(caught.value)


def test_the_line_is_the_one_that_reads():
    def function(x):
        y = x * 2
        return y * float(y[0])

    line = function.__code__.co_firstlineno + 2
    with pytest.raises(CompileError, match=rf"test_guards.py:{line}\)"):
        nove.compile(function, fullgraph=True)(nove.ones(2))


def test_a_call_that_switches_a_mode_for_good_runs_eagerly():
    compiled, modes = nove.compile(switches_gradients_off), []
    with nove.enable_grad():
        for _ in range(8):
            compiled(nove.ones(1))
            modes.append(nove.is_grad_enabled())
    assert modes == [False, True] * 4


def test_saving_within_it_is_not_skipped(tmp_path):
    model = nn.Linear(1, 1)
    compiled = nove.compile(lambda: model.store.save(tmp_path / "m.safetensors"))
    for _ in range(4):
        compiled().unlink()
    assert "runs eagerly" in explain(compiled)


def test_a_mode_that_it_sets_is_set_again_after_a_change():
    model = nn.Dropout(1.0)
    compiled = nove.compile(lambda x: model.train()(x))
    warmed(compiled, nove.ones(2))
    model.eval()
    assert compiled(nove.ones(2)).tolist() == [0, 0] and model.training


def test_a_write_to_a_container_among_the_arguments_is_not_skipped():
    compiled = nove.compile(lambda batch: batch.update(y=batch["x"] + 1))
    for _ in range(4):
        compiled(batch := {"x": nove.ones(1)})
        assert batch["y"].item() == 2


Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass
class Batch:
    x: nove.Tensor
    gain: float


def test_arguments_and_results_may_be_nested():
    def function(batch, pair, *, more):
        y = batch.x * batch.gain + pair.second[0] + more["z"]
        return Batch(y, 1.5), Pair(y[1:], {"same": y, "given": batch.x}), "text"

    compiled = nove.compile(function, fullgraph=True)
    for gain in 1.0, 1.0, 1.0, 1.0, 2.0, 1.0:
        x, y, z = nove.randn(3, 3)
        arguments = Batch(x.clone(), gain), Pair(1, [y.clone()])
        batch, pair, text = compiled(*arguments, more={"z": z.clone()})
        assert_alike([batch.x, pair.first], [x * gain + y + z, (x * gain + y + z)[1:]])
        assert (batch.gain, text, type(pair)) == (1.5, "text", Pair)
        assert pair.second["same"] is batch.x and pair.second["given"] is arguments[0].x
        pair.first.zero_()
        assert batch.x[1:].tolist() == [0, 0]
    assert replays(compiled) == 3


def test_a_batch_that_is_an_object_needs_no_new_snapshot_and_its_class_is_guarded():
    class Named(Pair):
        __slots__, shift = (), 0

    class Example:
        gain = 2

        def __init__(self, number):
            self.x, self.path = nove.full((1,), number), [f"{number}.png"]

    compiled = nove.compile(lambda batch, pair: batch.x * batch.gain + pair.shift)
    warmed(compiled, Example(0), Named(0, 0))
    state = function_of(compiled)._state
    assert compiled(Example(1), Named(0, 0)).item() == 2 and function_of(compiled)._state is state
    Example.gain = 3
    assert warmed(compiled, Example(1), Named(0, 0)).item() == 3
    Named.shift = 1
    assert compiled(Example(1), Named(0, 0)).item() == 4
    (batch := Example(1)).gain = 5
    assert compiled(batch, Named(0, 0)).item() == 6


def test_arguments_may_hold_themselves(monkeypatch):
    monkeypatch.setattr("nove.compiler.inputs._MOST_TOKENS", 200)
    tree = {"gain": 2}
    tree["neighbours"] = [tree] * 50
    compiled = nove.compile(lambda x, tree: x * tree["neighbours"][-1]["gain"])
    for tree["gain"] in 2, 3:
        assert warmed(compiled, nove.ones(1), tree).item() == tree["gain"]


def test_one_trace_serves_models_of_one_form():
    @nove.compile(fullgraph=True)
    def step(model, optimizer, x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    models = [nn.Linear(1, 1, bias=False) for _ in range(2)]
    optimizers = [nove.optim.SGD(m.parameters(), lr) for m, lr in zip(models, (1, 2), strict=True)]
    starts = [model.weight.item() for model in models]
    for _ in range(5):
        for model, optimizer in zip(models, optimizers, strict=True):
            step(model, optimizer, nove.ones(1))
    assert [m.weight.item() for m in models] == pytest.approx([starts[0] - 5, starts[1] - 10])
    assert replays(step) == 6  # of 10; the first ones find no gradients, or other ones


def test_a_large_array_and_a_huge_list_are_refused_quickly():
    array, samples = np.zeros(1 << 20), [[]] * 300_000
    for function, why in (lambda x: x + array[0], "large"), (lambda x: x + len(samples), "200,000"):
        with pytest.raises(CompileError, match=why):
            nove.compile(function, fullgraph=True)(nove.ones(1))


def test_a_key_that_another_branch_has_made_too_long_is_not_trusted(monkeypatch):
    monkeypatch.setattr("nove.compiler.guards.MOST_OBJECTS", 300)
    samples, box = [[0] * 100] * 2 + [[1] * 250], types.SimpleNamespace(inner=[[[2.0]]])

    @nove.compile
    def function(x, counts):
        if counts:
            return x + len(samples)
        return x * box.inner[0][0][0]

    function(nove.ones(1), True)
    for gain in 2.0, 2.0, 2.0, 2.0, 3.0:
        box.inner[0][0][0] = gain
        assert function(nove.ones(1), False).item() == gain


def test_a_debuggers_trace_function_is_put_back():
    def debugger(*args):
        return None

    outer = sys.gettrace()
    sys.settrace(debugger)
    try:
        with pytest.raises(ZeroDivisionError):
            nove.compile(lambda: 1 / 0)()
        assert sys.gettrace() is debugger and not nove.compiler.is_compiling()
    finally:
        sys.settrace(outer)
