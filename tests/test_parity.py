"""Modes, hooks, containers, samplers and draws: what a table of ops cannot compare with PyTorch.

Each scenario takes a library and returns what it observed, which must be the same in both.
"""

import numpy as np
import pytest

import nove
import nove.utils.data

pytestmark = pytest.mark.parity

SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


def outline(value):
    if hasattr(value, "requires_grad"):
        return *form(value), value.tolist()
    if isinstance(value, dict):
        return {key: outline(item) for key, item in value.items()}
    return [outline(item) for item in value] if isinstance(value, list | tuple) else value


def form(tensor):
    return str(tensor.dtype).split(".")[1], tuple(tensor.shape), tensor.requires_grad


def refuses(call):
    try:
        call()
    except (RuntimeError, ValueError, IndexError):
        return True
    return False


@scenario
def grad_modes(lib):
    x, seen = lib.ones(2, requires_grad=True), []

    def look():
        seen.append((lib.is_grad_enabled(), (x * 2).requires_grad))

    for outer in lib.no_grad, lib.enable_grad, lambda: lib.set_grad_enabled(False):
        with outer():
            look()
            for inner in lib.no_grad, lib.enable_grad, lambda: lib.set_grad_enabled(True):
                with inner():
                    look()
                inner()(look)()
                look()
    with lib.inference_mode():
        look()
    look()
    return seen


@scenario
def hooks_and_retained_gradients(lib):
    x, seen = lib.tensor([1.0, 2.0], requires_grad=True), []
    y = x * 3
    y.retain_grad()
    y.register_hook(seen.append)
    handle = y.register_hook(lambda grad: grad * 2)
    x.register_hook(lambda grad: grad + 1)
    y.square().sum().backward(retain_graph=True)
    first = x.grad.clone(), y.grad.clone()
    handle.remove()
    y.mul(y).sum().backward()
    return seen, first, x.grad, y.grad, refuses(lambda: lib.ones(1).register_hook(print))


@scenario
def a_users_function(lib):
    seen = []

    class Power(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x, scale, power):
            ctx.save_for_backward(x, scale)
            ctx.power = power
            seen.append((ctx.needs_input_grad, lib.is_grad_enabled()))
            signs = x.sign()
            ctx.mark_non_differentiable(signs)
            return scale * x**power, signs

        @staticmethod
        def backward(ctx, grad, unused):
            x, scale = ctx.saved_tensors
            seen.append(unused)
            return grad * scale * ctx.power * x ** (ctx.power - 1), None, None

    x = lib.tensor([1.0, -2.0], requires_grad=True)
    y, signs = Power.apply(x, lib.tensor(2.0), 3)
    (slope,) = lib.autograd.grad(y.sum(), x, create_graph=True)
    return y, signs, slope, lib.autograd.grad(slope.sum(), x), seen


@scenario
def anomalies(lib):
    def backward():
        (lib.zeros(1, requires_grad=True).sqrt() * 0).sum().backward()

    with lib.autograd.detect_anomaly():
        noticed = refuses(backward)
    return noticed, refuses(backward)


@scenario
def small_questions(lib):
    x = lib.ones(2, 3)
    near = [lib.allclose(x, x + gap, atol=1e-3) for gap in (1e-4, 1e-2, float("nan"))]
    floats = lib.float16, lib.bfloat16, lib.float32, lib.double
    limits = [(i.bits, i.eps, i.max, i.min, i.tiny) for i in map(lib.finfo, floats)]
    kinds = [lib.is_tensor(value) for value in (x, lib.nn.Parameter(x), x.numpy(), 1)]
    size = lib.Size([2, 3])
    sizes = x.shape == size, size.numel(), isinstance(size[1:], lib.Size), x.dim()
    return near, limits, kinds, sizes, lib.get_default_dtype() is lib.float32


@scenario
def threads(lib):
    before = lib.get_num_threads()
    try:
        lib.set_num_threads(1)
        return lib.get_num_threads(), refuses(lambda: lib.set_num_threads(0))
    finally:
        lib.set_num_threads(before)


@scenario
def the_forms_of_draws(lib):
    like, own = lib.ones(2, 3, dtype=lib.float64), {"generator": lib.Generator().manual_seed(1)}
    draws = []
    for draw in lib.rand, lib.randn:
        draws += [draw(2, 3), draw(()), draw(size=[0, 2], dtype=lib.bfloat16, device="cpu")]
        draws += [draw((4,), requires_grad=True, **own)]
    for draw in lib.rand_like, lib.randn_like:
        draws += [draw(like), draw(like, dtype=lib.float16, requires_grad=True)]
    draws += [lib.randint(5, (2,)), lib.randint(low=-2, high=5, size=(), dtype=lib.int32, **own)]
    draws += [lib.randperm(4), lib.randperm(n=0, dtype=lib.int32, **own)]
    draws += [lib.multinomial(like, 2), lib.multinomial(like[0], 5, replacement=True, **own)]
    draws += [like.clone().uniform_(0, to=2, **own), like.half().normal_(mean=1, std=2, **own)]
    return [form(draw) for draw in draws], sorted(lib.randperm(5).tolist())


@scenario
def random_states(lib):
    generator = lib.Generator().manual_seed(3)
    states = lib.get_rng_state(), generator.get_state()
    first = lib.rand(3), lib.rand(3, generator=generator)
    lib.set_rng_state(states[0])
    generator.set_state(states[1])
    again = lib.rand(3).equal(first[0]), lib.rand(3, generator=generator).equal(first[1])
    lib.cuda.manual_seed_all(0)
    return again, generator.initial_seed(), [form(state)[0] for state in states]


@scenario
def dropout_of_channels(lib):
    layer, x = lib.nn.Dropout2d(0.5), lib.ones(8, 16, 2, 2)
    return sorted(set(map(tuple, layer(x).reshape(-1, 4).tolist()))), layer.eval()(x).equal(x)


@scenario
def walking_a_module(lib):
    nn, shared = lib.nn, lib.nn.BatchNorm1d(2)
    model = nn.Sequential(shared, nn.Sequential(nn.ReLU(), shared))
    model.listed = nn.ParameterList([nn.Parameter(lib.ones(1))]).append(lib.zeros(2))
    model.named = nn.ParameterDict({"a": nn.Parameter(lib.ones(3))})
    model.named["b"] = model.listed[0]
    walks = model.children(), model.modules(), [model.get_submodule("1.0")]
    names = [[type(module).__name__ for module in walk] for walk in walks]
    tensors = [
        list(model.named_buffers()),
        list(model.named_parameters()),
        list(model.state_dict()),
    ]
    return names, tensors, len(model.listed), list(model.named.keys())


@scenario
def forward_hooks(lib):
    layer, x = lib.nn.ReLU(), lib.tensor([-1.0, 2.0])
    layer.register_forward_pre_hook(lambda module, args: -args[0])
    handle = layer.register_forward_hook(lambda module, args, output: output + args[0])
    layer.register_forward_hook(lambda module, args, output: output * 5, prepend=True)
    hooked = layer(x)
    handle.remove()
    return hooked, layer(x), layer.forward(x)


@scenario
def a_users_optimizer(lib):
    class Signs(lib.optim.Optimizer):
        @lib.no_grad()
        def step(self):
            for group in self.param_groups:
                for param in group["params"]:
                    self.state[param]["last"] = param.grad.sign()
                    param.sub_(self.state[param]["last"], alpha=group["lr"])

    a, b = (lib.nn.Parameter(lib.tensor([1.0, -2.0])) for _ in range(2))
    optimizer = Signs([a], {"lr": 0.5})
    optimizer.add_param_group({"params": b, "lr": 2})
    (a * b).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    return a, b, a.grad, optimizer.state_dict()


@scenario
def joined_datasets_and_collation(lib):
    data = lib.utils.data
    joined = data.ConcatDataset([[1, 2], [], data.Subset([3, 4, 5], [2, 0])])
    items = [joined[index] for index in range(-4, 4)]
    batch = data.default_collate([{"x": np.ones(2, "f"), "y": (n, 0.5, "a")} for n in range(2)])
    return items, joined.cumulative_sizes, refuses(lambda: joined[4]), batch


@scenario
def random_samplers_and_splits(lib):
    data = lib.utils.data
    samplers = [
        data.RandomSampler(range(5)),
        data.RandomSampler(range(3), num_samples=6),
        data.WeightedRandomSampler([1, 0, 2, 3], 3, replacement=False),
        data.WeightedRandomSampler([0, 0, 1], 4),
    ]
    drawn = [(len(sampler), sorted(sampler)) for sampler in samplers]
    replaced = list(data.RandomSampler(range(3), replacement=True, num_samples=200))
    parts = data.random_split(range(7), [2, 5], generator=lib.Generator().manual_seed(0))
    split = [(type(part).__name__, len(part)) for part in parts], sorted([*parts[0], *parts[1]])
    wrong = refuses(lambda: data.random_split(range(7), [2, 4]))
    return drawn, len(replaced), sorted(set(replaced)), split, wrong


@pytest.mark.filterwarnings("ignore:(Anomaly Detection|Error detected)")
@pytest.mark.parametrize("observe", SCENARIOS, ids=lambda function: function.__name__)
def test_nove_behaves_as_pytorch(observe):
    import torch

    torch.manual_seed(0)
    assert outline(observe(nove)) == outline(observe(torch))
