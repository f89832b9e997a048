"""Habits of published code. Each test also passes with PyTorch itself, in `make parity`."""

import importlib

import pytest


@pytest.fixture(params=["nove", pytest.param("torch", marks=pytest.mark.parity)])
def torch(request):
    return importlib.import_module(request.param)


def test_out_is_written_and_returned(torch):
    x = torch.tensor([[1.0, 4.0], [3.0, 2.0]])
    assert torch.add(x, x.t().clone(), alpha=2, out=x) is x and x.tolist() == [[3, 10], [11, 6]]
    rows = torch.zeros(2, 2, dtype=torch.float64)
    torch.mul(x[0], 2, out=rows[1])
    assert rows.tolist() == [[0, 0], [6, 20]]
    assert torch.stack([x, x], 0, out=torch.empty(0)).shape == (2, 2, 2)
    assert torch.stack([x], out=None).shape == (1, 2, 2)
    values, indices = torch.empty(2), torch.empty(2, dtype=torch.long)
    assert torch.max(x, 1, out=(values, indices)).indices is indices
    assert (values.tolist(), indices.tolist()) == ([10, 11], [1, 0])
    with pytest.raises(RuntimeError, match="out="):
        torch.exp(x.clone().requires_grad_(), out=x)
    with pytest.raises((RuntimeError, TypeError)):
        torch.div(indices, 2, out=indices)
    assert indices.tolist() == [1, 0]


def test_tensors_of_one_element_are_numbers_in_a_list(torch):
    assert torch.tensor([torch.ones(1), torch.zeros(1, 1)]).tolist() == [1, 0]
    assert torch.FloatTensor([[torch.ones(1)], [2]]).shape == (2, 1)


def test_reversed_gives_a_tensor(torch):
    assert reversed(torch.arange(3)).tolist() == [2, 1, 0]


def test_random_fills_with_integers(torch):
    def drawn(dtype, *bounds):
        return set(torch.empty(9000, dtype=dtype).random_(*bounds).tolist())

    assert drawn(torch.float32, 3) == {0, 1, 2} and drawn(torch.long, -1, 1) == {-1, 0}
    assert drawn(torch.bool) == {False, True} and drawn(torch.int8) == set(range(128))
    assert 2**23 < max(drawn(torch.float32)) <= 2**24 and max(drawn(torch.long)) > 2**62


def test_a_slope_of_true_is_one(torch):
    assert torch.nn.LeakyReLU(True)(torch.tensor(-2.0)) == -2


def test_submodules_can_be_reversed(torch):
    model = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Tanh())
    assert [name for name, _ in reversed(model._modules.items())] == ["1", "0"]


def test_checkpoint_sequential_runs_all_but_the_last_segment_twice(torch):
    calls, x = [], torch.ones(2, requires_grad=True)
    layers = [lambda x, n=n: calls.append(n) or x * x for n in range(5)]
    checkpoint = importlib.import_module(f"{torch.__name__}.utils.checkpoint")
    checkpoint.checkpoint_sequential(layers, 2, x, use_reentrant=False).sum().backward()
    assert calls == [0, 1, 2, 3, 4, 0, 1] and x.grad.tolist() == [32, 32]


def test_once_differentiable_refuses_a_second_derivative(torch):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, grad):
            return torch.from_numpy(2 * ctx.saved_tensors[0].numpy() * grad.numpy())

    x = torch.tensor([3.0], requires_grad=True)
    (slope,) = torch.autograd.grad(Square.apply(x) * x, x, create_graph=True)
    assert slope == 27
    with pytest.raises(RuntimeError, match="once_differentiable"):
        slope.backward()


def test_datasets_are_stacked_and_chained_and_an_iteration_has_a_length(torch):
    data = torch.utils.data

    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter("ab")

    assert list(Stream() + Stream()) == list("abab")
    assert data.StackDataset(x="ab", y=[1, 2])[1] == {"x": "b", "y": 2}
    batches = iter(data.DataLoader(data.StackDataset("abc", [1, 2, 3]), 2))
    assert len(batches) == 2 and next(batches)[1].tolist() == [1, 2]
    with pytest.raises(ValueError):
        data.StackDataset("abc", [1])


@pytest.mark.parametrize("kind", ["Conv2d", "ConvTranspose2d"])
def test_a_batch_norm_is_folded_into_a_convolution(torch, kind):
    conv, norm = getattr(torch.nn, kind)(2, 3, 3), torch.nn.BatchNorm2d(3)
    x = torch.randn(2, 2, 4, 4)
    torch.nn.init.normal_(norm.weight), torch.nn.init.normal_(norm.bias), norm(conv(x))
    fused = torch.nn.utils.fuse_conv_bn_eval(conv.eval(), norm.eval(), kind != "Conv2d")
    assert torch.allclose(fused(x), norm(conv(x)), atol=1e-5)


def test_a_modules_own_private_names_do_not_meet_ours(torch):
    layer = torch.nn.Linear(1, 1)
    layer._computed, layer._hooks = None, []
    layer._hooks.append(layer.register_forward_hook(lambda *_: 7))
    assert layer(torch.ones(1)) == 7
