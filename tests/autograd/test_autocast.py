from concurrent.futures import ThreadPoolExecutor

import pytest

import nove
import nove.nn.functional as F
from nove import nn


@pytest.mark.parametrize(
    "name", ["exp", "log", "sum", "softmax", "cumsum", "norm", "logsumexp", "prod", "square"]
)
def test_ops_that_need_range_are_float32_on_an_accelerator(name, device):
    x = nove.ones(2, 2, dtype=nove.bfloat16, device=device)
    with nove.autocast(device, nove.bfloat16):
        y = getattr(x, name)(*[1] * (name in ("softmax", "cumsum", "logsumexp")))
    assert y.dtype is (nove.bfloat16 if device == "cpu" and name != "prod" else nove.float32)


@pytest.mark.parametrize("dtype", [nove.bfloat16, nove.float16])
def test_products_are_narrow_and_losses_and_gradients_wide(dtype, device):
    model = nn.Sequential(
        *(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(16, 8), nn.LayerNorm(8), nn.Linear(8, 3)),
    ).to(device)
    x, labels = nove.randn(32, 2, 4, 4, device=device), nove.randint(3, (32,), device=device)
    (expected,) = nove.autograd.grad(F.cross_entropy(model(x), labels), model[4].weight)
    with nove.autocast(device, dtype):
        logits = model(x)
        loss = F.cross_entropy(logits, labels)
    loss.backward()
    assert (logits.dtype, loss.dtype) == (dtype, nove.float32)
    assert {param.grad.dtype for param in model.parameters()} == {nove.float32}
    assert 0 < (model[4].weight.grad - expected).norm() < 0.05 * expected.norm()


def test_it_holds_for_one_thread_and_device_and_can_be_switched_off():
    def product(dtype=nove.float32, device="cpu"):
        x = nove.ones(2, 2, dtype=dtype, device=device)
        return (x @ x).dtype

    with nove.autocast("cpu"), ThreadPoolExecutor(1) as pool:
        assert (product(), product(nove.float64)) == (nove.bfloat16, nove.float64)
        assert pool.submit(product).result() is product(device="strict") is nove.float32
        assert nove.autocast("cpu", enabled=False)(product)() is nove.float32
        assert product() is nove.bfloat16
    assert product() is nove.float32


@pytest.mark.parity
@pytest.mark.parametrize(
    "expression",
    [
        "F.linear(x, x, x[0])",
        "(x @ x).softmax(1).sum(0)",
        "x @ x + x",
        "F.layer_norm(x @ x, [4], x[0], x[1])",
        "F.mse_loss(x @ x, x)",
        "F.cross_entropy(x @ x, x.argmax(1))",
        "lib.einsum('ij,jk->ik', x, x)",
        "F.conv1d(x[None], x[..., None])",
        "F.scaled_dot_product_attention(*[x[None]] * 3, attn_mask=x)",
        "lib.nn.MultiheadAttention(4, 2)(x, x, x)[0]",
        "lib.nn.TransformerEncoderLayer(4, 2, 8)(x)",
        "lib.nn.GRU(4, 4)(x @ x)[0]",
    ],
)
def test_result_dtypes_follow_pytorch(expression):
    import torch

    def dtype(lib):
        with lib.autocast("cpu"):
            result = eval(expression, {"lib": lib, "F": lib.nn.functional, "x": lib.ones(4, 4)})
        return str(result.dtype).split(".")[1]

    assert dtype(nove) == dtype(torch)
