"""Whole steps on an accelerator: right, repeatable, and with the host never waiting."""

import copy

import numpy as np
import pytest

import nove
import nove.nn.functional as F
from benchmarks.large_workloads import MINIATURES
from benchmarks.workloads import WORKLOADS, train_step
from nove import models, nn
from tests.models import configs
from tests.strict_device import waits

RWKV = {"model_type": "rwkv_lm", "version": 7, "vocab_size": configs.TOKENS}
RWKV |= {"hidden_size": 32, "head_size": 16, "num_hidden_layers": 2}


@pytest.fixture(params=["strict", "cuda"])
def accelerator(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture
def count_waits(accelerator, request):
    """Gives the number of times that the host has waited so far. A real GPU does not say."""
    if accelerator == "strict":
        return lambda: len(waits)
    card = request.getfixturevalue("card")
    return lambda: card.counter("syncs")


@pytest.mark.parametrize("name", MINIATURES)
@pytest.mark.parametrize("narrow", [False, True], ids=["float32", "bfloat16"])
def test_a_step_never_waits_for_the_device(accelerator, count_waits, name, narrow):
    model = MINIATURES[name].build(nove).to(accelerator)
    optimizer = nove.optim.AdamW(model.parameters())
    ((inputs, labels),) = MINIATURES[name].batches(nove, 1)
    before = count_waits()
    for _ in range(2):
        optimizer.zero_grad()
        with nove.autocast(accelerator, nove.bfloat16, enabled=narrow):
            logits = F.dropout(model(inputs.to(accelerator)), 0.1).flatten(0, -2)
            loss = F.cross_entropy(logits, labels.to(accelerator).flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    assert count_waits() == before
    assert np.isfinite(loss.item())
    assert count_waits() > before


@pytest.mark.parametrize("name", ["gpt2", "llama", "phi", "classifier", "basic", "rwkv"])
@pytest.mark.parametrize("kind", [None, "nf4"])
def test_a_published_model_never_waits_for_the_device(name, kind):
    config = configs.ALL.get(name, RWKV)
    model, x = models.build(config, device="strict"), configs.example(config, "strict")
    if kind:
        nn.quantize(model, kind)
    waits.clear()
    with nove.autocast("strict", nove.bfloat16):
        loss = model(x).square().mean()
    loss.backward()
    assert waits == []
    assert np.isfinite(loss.item())


@pytest.mark.parametrize("name", WORKLOADS)
def test_steps_follow_the_cpus(cuda, name):
    model, batches = MINIATURES[name].build(nove), MINIATURES[name].batches(nove, 3)

    def losses(device):
        moved = copy.deepcopy(model).to(device)
        optimizer = nove.optim.SGD(moved.parameters(), 0.01, momentum=0.9)
        return [
            train_step(nove, moved, optimizer, x.to(device), y.to(device)).item()
            for x, y in batches
        ]

    np.testing.assert_allclose(losses("cuda"), losses("cpu"), rtol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, i: x[i], "index 4 .* at least -4 and below 4"),
        (lambda x, i: x[:, -i], "dimension 1: index -4 .* at least -3"),
        (lambda x, i: x.detach().index_put_([i], 1.0), "index 4 .* below 4"),
        (lambda x, i: F.embedding(i, x).sum().backward(), "token id 4 .* below 4"),
        (lambda x, i: F.cross_entropy(x[:2], i).backward(), "label 4 .* below 3"),
    ],
)
def test_an_index_out_of_range_raises_at_the_next_read(accelerator, call, message):
    x = nove.ones(4, 3, device=accelerator, requires_grad=True)
    for indices in [0, 4], [0, 1]:
        call(x, nove.tensor(indices, device=accelerator))
    with pytest.raises(IndexError, match=message):
        x.tolist()
    assert len(x.tolist()) == 4


def test_no_file_is_saved_after_an_index_was_out_of_range(accelerator, tmp_path):
    table = nn.Embedding(4, 3).to(accelerator)
    table(nove.tensor([4], device=accelerator))
    with pytest.raises(IndexError, match="token id 4"):
        table.store.save(tmp_path)
    assert not list(tmp_path.glob("*.safetensors"))


def test_synchronize_reports_an_index_too(cuda):
    nove.ones(2, device="cuda")[[2]]
    with pytest.raises(IndexError, match="index 2"):
        nove.cuda.synchronize()


def test_dropout_drops_what_the_cpu_drops(accelerator):
    def dropped(device):
        nove.cuda.manual_seed_all(3)
        return F.dropout(nove.ones(40, 9, device=device), 0.5).cpu()

    assert nove.equal(dropped(accelerator), dropped("cpu"))


def test_a_checkpoint_holds_the_devices_random_stream(accelerator, tmp_path):
    def start():
        model = nn.Sequential(nn.Linear(5, 8), nn.Dropout(), nn.Linear(8, 3)).to(accelerator)
        return {"model": model, "optimizer": nove.optim.AdamW(model.parameters())}

    def steps(model, optimizer):
        for _ in range(2):
            x, y = nove.randn(6, 5, device=accelerator), nove.randint(3, (6,), device=accelerator)
            train_step(nove, model, optimizer, x, y)
        return [param.tolist() for param in model.parameters()]

    state = start()
    steps(**state)
    with nove.Checkpointer(tmp_path, state) as checkpoints:
        checkpoints.save(2)
    expected, resumed = steps(**state), start()
    with nove.Checkpointer(tmp_path, resumed) as checkpoints:
        assert checkpoints.restore() == 2
    assert steps(**resumed) == expected


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Linear(4, 4, bias=False), (2, 4)),
        (nn.LayerNorm(4), (2, 4)),
        (nn.RMSNorm(4), (2, 4)),
        (nn.BatchNorm1d(4).eval(), (2, 4)),
        (nn.Conv2d(4, 4, 1), (2, 4, 3, 3)),
        (lambda x: x @ nove.ones(4, 4), (2, 4)),
        (lambda x: x + nove.ones(2, 4), (2, 4)),
        (lambda x: F.cross_entropy(x, nove.tensor([0, 1])), (2, 4)),
    ],
)
def test_an_operand_left_on_the_cpu_is_named(cuda, layer, shape):
    with pytest.raises(nove.errors.DeviceError, match="cpu and cuda:0"):
        layer(nove.ones(shape, device="cuda"))
