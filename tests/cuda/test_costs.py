"""What would make a GPU slow, as far as the mock can see it: launches, accesses, waits, memory."""

from pathlib import Path

import pytest

import nove
import nove.nn.functional as F
from nove import nn
from tests.cuda.processes import in_new_process

MANUAL = (Path(__file__).parents[2] / "docs/cuda.md").read_text("utf-8")


def ones(*shape, dtype=None):
    return nove.ones(shape, dtype=dtype).cuda()


def names(launches):
    return [launch.name for launch in launches]


@pytest.mark.parametrize("option", ["plain", "dropout", "mask"])
def test_bfloat16_attention_stays_on_cudnn(card, option):
    q, padding = ones(2, 2, 64, 64, dtype=nove.bfloat16), ones(2, 1, 1, 64, dtype=nove.bool)
    options = {"plain": {}, "dropout": {"dropout_p": 0.1}, "mask": {"attn_mask": padding}}[option]
    launched = names(card.launches(lambda: F.scaled_dot_product_attention(q, q, q, **options)))
    assert not [name for name in launched if name.startswith("gemm")]


@pytest.mark.parametrize("what", ["matmul", "attention", "lstm"])
def test_tf32_reaches_every_product(card, what):
    nove.set_float32_matmul_precision("high")
    q, lstm = ones(1, 2, 8, 16), nn.LSTM(16, 4).cuda()
    call = {
        "matmul": lambda: q @ q.mT,
        "attention": lambda: F.scaled_dot_product_attention(q, q, q),
        "lstm": lambda: lstm(q[0]),
    }[what]
    assert "gemm_float32" not in names(card.launches(call))


@pytest.mark.parametrize("rows", [64, 128, 8192])
def test_the_loss_does_not_compile_cubs_headers(card, rows):
    logits, labels = ones(rows, 2), ones(rows, dtype=nove.int64)
    launched = names(card.launches(lambda: F.cross_entropy(logits, labels)))
    assert not [name for name in launched if name.startswith("cupy_cub_")]


def test_the_embeddings_gradient_is_parallel_in_a_repeated_id(card):
    tokens, width = 1024, 64
    rows = F.embedding(ones(tokens, dtype=nove.int64), ones(2, width).requires_grad_())
    grad = ones(tokens, width)
    seen = card.accesses(lambda: rows.backward(grad))
    assert max(len(addresses) // 32 for _, addresses in seen) < tokens


def test_a_draw_builds_no_generator(card):
    """CuPy's is slow to build, and keeps so little of its seed that a run would repeat noise."""
    nove.randn(4, device="cuda")
    assert "curand_init" not in names(card.launches(lambda: nove.randn(4, device="cuda")))


def images():
    return nove.ones(2, 64, 8, 8).bfloat16().contiguous(memory_format=nove.channels_last).cuda()


@pytest.mark.parametrize("what", ["batch_norm", "two_gradients_meet"])
def test_accesses_to_channels_last_images_are_coalesced(card, what):
    x, grad, norm = images().requires_grad_(), images(), nn.BatchNorm2d(64).cuda()
    assert x.is_contiguous(nove.channels_last)
    branches = x.relu() + x.relu()
    call = (lambda: norm(x)) if what == "batch_norm" else (lambda: branches.backward(grad))
    for kernel, addresses in card.accesses(call):
        distinct, sectors = len(set(addresses)), len({address // 32 for address in addresses})
        if kernel.startswith("cupy_"):
            assert sectors < 32 or 2 * sectors <= distinct, kernel


def test_arithmetic_keeps_channels_last(cuda):
    assert (images() * 2).is_contiguous(nove.channels_last)


MAY_WAIT = {
    "dropout2d": lambda x, ids: F.dropout2d(x, 0.5),
    "bernoulli": lambda x, ids: nove.bernoulli(x),
    "normal": lambda x, ids: nove.normal(x, x),
    "//": lambda x, ids: ids // ids,
    "0-d": lambda x, ids: x[ids[1]],
    "momentum=None": lambda x, ids: nn.BatchNorm2d(3, momentum=None).cuda()(x),
    "binary_cross_entropy": lambda x, ids: F.binary_cross_entropy(x / 2, x),
    "repeat_interleave": lambda x, ids: x.repeat_interleave(ids, 0),
}


@pytest.mark.parametrize("name", MAY_WAIT)
def test_a_call_that_waits_is_in_the_manual(card, name):
    listed = " ".join(part for part in MANUAL.split("\n\n") if "These do wait" in part)
    x, ids = ones(4, 3, 2, 2), ones(4, dtype=nove.int64)
    assert name in listed or not card.waits(lambda: MAY_WAIT[name](x, ids))


@in_new_process
def test_empty_cache_frees_all_that_no_tensor_uses(card):
    with card.skipping_kernels():
        nove.zeros(70 << 20).cuda()
        nove.cuda.empty_cache()
        assert card.counter("pinned_bytes") <= 64 << 20
        nove.empty(10 << 28, device="cuda")  # leaves a free block of 10 GiB
        F.max_pool2d(nove.empty(1, 1, 4, 4, device="cuda"), 2)  # caches a small table
        nove.cuda.empty_cache()
        assert card.counter("in_use") <= 64 << 20
