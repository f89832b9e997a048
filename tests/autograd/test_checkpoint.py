import tracemalloc
from contextlib import nullcontext

import pytest

import nove
from nove import nn
from nove.errors import AutogradError
from nove.utils.checkpoint import checkpoint


def plainly(function, *args):
    return function(*args)


def nested(function, *args):
    return checkpoint(checkpoint, function, *args)


def gradients(blocks, x, call, context=nullcontext):
    nove.manual_seed(1)
    with context():
        for block in blocks:
            x = call(block, x)
    grads = nove.autograd.grad(x.float().square().sum(), list(blocks.parameters()))
    return [grad.tolist() for grad in grads], nove.rand(1).item()


@pytest.mark.parametrize("call", [checkpoint, nested])
@pytest.mark.parametrize("narrow", [False, True])
def test_same_bits_with_dropout_and_inputs_that_need_no_gradient(call, narrow, device):
    layers = lambda: (nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Dropout(0.5), nn.LayerNorm(8))  # noqa: E731
    blocks = nn.ModuleList(nn.Sequential(*layers()) for _ in range(3)).to(device)
    x = nove.randn(5, 8, device=device)

    def context():
        return nove.autocast(device, nove.bfloat16, enabled=narrow)

    assert gradients(blocks, x, call, context) == gradients(blocks, x, plainly, context)


def test_second_derivatives():
    x = nove.randn(3, dtype=nove.float64, requires_grad=True)
    assert nove.autograd.gradgradcheck(lambda x: checkpoint(lambda y: (y * y).sin(), x), x)


def test_it_at_least_halves_the_activation_memory_of_a_12_block_gpt():
    # In float64 every array comes from NumPy's allocator, which tracemalloc sees.
    options = {"activation": "gelu", "batch_first": True, "norm_first": True, "dropout": 0.0}
    blocks = nn.ModuleList(nn.TransformerEncoderLayer(32, 4, 128, **options) for _ in range(12))
    blocks.double()
    x = nove.randn(16, 32, 32, dtype=nove.float64)
    mask = nn.Transformer.generate_square_subsequent_mask(32, dtype=nove.float64)

    def measure(call):
        tracemalloc.start()
        try:
            y = x
            for block in blocks:
                y = call(block, y, mask)
            grads = nove.autograd.grad(y.square().sum(), list(blocks.parameters()))
            return grads, tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    (expected, whole), (found, reduced) = measure(plainly), measure(checkpoint)
    print(f"peak {reduced / whole:.2f} of the plain one")
    assert reduced <= whole / 2
    assert all(map(nove.equal, found, expected))


def test_a_changed_argument_or_weight_is_noticed():
    for changed in range(2):
        tensors = nove.ones(2), nove.ones(2, requires_grad=True)
        loss = checkpoint(lambda x, weight=tensors[1]: (x + 1) * weight.sin(), tensors[0]).sum()
        tensors[changed].detach().add_(1)
        with pytest.raises(AutogradError, match="changed after the forward pass"):
            loss.backward()


def test_a_function_that_changes_its_mind_is_refused():
    sizes = [1, 2]
    loss = checkpoint(lambda x: x[: sizes.pop()].exp(), nove.ones(2, requires_grad=True)).sum()
    with pytest.raises(AutogradError, match="ran other ops"):
        loss.backward()


class Counting(nn.Module):
    """Updates a buffer in each of the ways that users do, and a temporary in place."""

    def __init__(self):
        super().__init__()
        for name in "added", "indexed", "through_data", "replaced":
            self.register_buffer(name, nove.zeros(2))

    def forward(self, x):
        self.added += 1
        self.indexed[0] += 1
        self.through_data.data.mul_(0.5).add_(x.detach().mean())
        self.replaced = self.replaced + 1
        scale = nove.ones(1)
        scale += 1
        return (x * scale).sin() * self.added[0]


@pytest.mark.parametrize("call", [checkpoint, nested])
def test_buffers_are_updated_once(call, device):
    def train(call):
        nove.manual_seed(0)
        norms = nn.BatchNorm1d(2, momentum=None), nn.InstanceNorm1d(2, track_running_stats=True)
        block = nn.Sequential(nn.Conv1d(2, 2, 1), *norms, norms[0]).to(device)
        last = Counting()
        for _ in range(2):
            x = nove.randn(3, 2, 4, device=device)
            hidden = call(lambda x: block(x), call(block, x))
            call(last, hidden.cpu()).sum().backward()
        grads = [param.grad for param in block.parameters()]
        return [x.tolist() for x in (*block.buffers(), *last.buffers(), *grads)]

    assert train(call) == train(plainly)
