"""Other libraries, given nove's tensors."""

import copy
import pickle

import einops
import numpy as np
import pytest

import nove
from nove import nn


@pytest.fixture(autouse=True)
def _no_compiler(monkeypatch):
    monkeypatch.setenv("NOVE_KERNELS", "portable")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: einops.rearrange(x, "a (b c) d -> c (d a) b", b=2),
        lambda x: einops.rearrange([x, x * 2], "n a b c -> a b (n c)"),
        lambda x: einops.repeat(x, "a b c -> a (r b) s c", r=2, s=3),
        lambda x: einops.reduce(x, "a (b 2) c -> b a", "max"),
        lambda x: einops.reduce(x, "a b c -> b ()", "mean") * einops.reduce(x, "... -> ", "prod"),
        lambda x: einops.einsum(x, x, "a row c, a column c -> row column"),
        lambda x: einops.unpack(*einops.pack([x, x[:, 0] * 2], "a * c"), "a * c")[1],
    ],
)
def test_einops_gives_numpys_values_and_gradients(function, device):
    x = nove.randn(2, 4, 3, dtype=nove.float64).to(device).requires_grad_()
    np.testing.assert_allclose(einops.asnumpy(function(x)), function(x.numpy(force=True)))
    assert nove.autograd.gradcheck(function, x)


def test_einops_layers_are_modules():
    from einops.layers.nove import EinMix, Rearrange, Reduce

    mix = EinMix("b (p c) -> b p d", weight_shape="c d", bias_shape="d", c=2, d=5)
    model = nn.Sequential(Rearrange("b h w -> b (w h)"), mix, Reduce("b p d -> b d", "sum"))
    x = nove.randn(4, 2, 3)
    expected = (x.mT @ mix.weight + mix.bias).sum(1)
    for each in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert nove.allclose(each(x), expected, atol=1e-6)
    model(x).sum().backward()
    assert list(model.state_dict()) == ["1.weight", "1.bias"] and mix.bias.grad.eq(12).all()


USES_LAYERS = """
    from einops import rearrange
    from einops.layers.torch import Rearrange, Reduce
    import copy, nove
    model = nove.nn.Sequential(Rearrange("a (b c) -> b a c", c=2), Reduce("b a c -> b", "sum"))
    x = nove.ones(3, 4, requires_grad=True)
    copy.deepcopy(model)(rearrange(x, "a b -> a b")).sum().backward()
    assert model(x).tolist() == [6, 6] and x.grad.eq(1).all()
"""


def test_einops_layers_for_pytorch_work_under_the_command(python):
    python(USES_LAYERS)


def test_they_work_where_pytorch_is_not_installed(python):
    start = (
        "\n    import sys, nove; assert 'einops' not in sys.modules; sys.modules['torch'] = None"
    )
    python(
        start + USES_LAYERS.replace("import copy", "del sys.modules['torch']; import copy"),
        "script.py",
    )


@pytest.mark.parity
def test_they_work_beside_pytorch(python):
    python(USES_LAYERS + "    import torch; assert torch is not nove", "script.py")


def test_safetensors_torch_saves_and_loads(python):
    python("""
        import torch
        from safetensors import safe_open
        from safetensors.torch import load, load_file, load_model, save, save_file, save_model

        state = {"half": torch.randn(2, 3).bfloat16(), "one": torch.tensor(3), "no": torch.ones(0)}
        save_file(state, "a.safetensors")
        for found in load_file("a.safetensors"), load(save(state)), torch.load("a.safetensors"):
            torch.testing.assert_close(found, state, rtol=0, atol=0)
        load_file("a.safetensors")["half"].zero_()
        with safe_open("a.safetensors", "pt") as file:
            assert torch.equal(file.get_slice("half")[1:], state["half"][1:])

        def tied():
            model = torch.nn.Sequential(torch.nn.Embedding(300, 200), torch.nn.Linear(200, 300))
            model[1].weight = model[0].weight
            return model

        save_model(first := tied(), "b.safetensors")
        assert len(load_file("b.safetensors")) == 2
        (second := tied()).load_state_dict(load_file("b.safetensors"))
        torch.testing.assert_close(second.state_dict(), first.state_dict())
        save_model(first[1], "c.safetensors")
        assert not any(load_model(torch.nn.Linear(200, 300), "c.safetensors"))
    """)


def test_libraries_that_look_for_torch_take_tensors(python):
    python("""
        import tensorboardX, torch
        import numpy as np, scipy.special
        from matplotlib import cbook
        from sklearn.metrics import accuracy_score
        from tqdm import tqdm

        x = torch.tensor([0.0, 1.0])
        assert accuracy_score(x, x) == 1 and scipy.special.softmax(x).sum() == 1
        assert cbook._unpack_to_numpy(x).tolist() == np.stack(list(tqdm(x))).tolist() == [0, 1]
        with tensorboardX.SummaryWriter("run") as writer:
            writer.add_scalar("loss", x.requires_grad_().sum(), 1)
            writer.add_scalars("losses", {"a": x.sum()}, 1)
    """)


def test_pytree_takes_a_tree_apart_and_puts_it_together():
    from nove.utils._pytree import tree_flatten, tree_map, tree_map_only, tree_unflatten

    tree = {"a": (1, [2.0, None]), "b": nove.ones(1)}
    leaves, spec = tree_flatten(tree)
    assert tree_unflatten("wxyz", spec) == {"a": ("w", ["x", "y"]), "b": "z"} and len(leaves) == 4
    assert tree_map_only(int, str, tree)["a"] == ("1", [2.0, None])
    assert tree_map(max, [1, (5,)], [2, (3,)]) == [2, (5,)]
    with pytest.raises(ValueError, match="one structure"):
        tree_map(max, {"a": 1, "b": 2}, {"b": 1, "a": 2})
    with pytest.raises(ValueError, match="4 leaves"):
        tree_unflatten([], spec)
