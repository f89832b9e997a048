import tracemalloc

import pytest

import nove
import nove.nn.functional as F
from nove import nn
from nove.errors import ShapeError
from nove.models.loss import token_loss
from nove.ops import classification
from tests.models import configs


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(classification, "_MOST_LOGITS", 1)
    monkeypatch.setattr(classification, "_FEWEST_ROWS", 4)


def with_gradients(loss, tensors):
    return [loss, *nove.autograd.grad(loss.sum(), tensors)]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("variant", ["tied", "adapted head", "compiled"])
def test_the_loss_in_chunks_is_that_of_all_the_logits(variant):
    model, ids = configs.scrambled(configs.LLAMA), configs.example(configs.LLAMA)
    if variant == "adapted head":
        nn.lora.attach(model, ["lm_head", "q_proj"])
        nn.init.normal_(model.lm_head.lora_B.weight)
    params = [p for p in model.parameters() if p.requires_grad]

    def loss(labels):
        return token_loss(model, model.forward_features(ids), labels, True)

    loss = nove.compile(loss, fullgraph=True) if variant == "compiled" else loss
    for _ in range(3):
        labels = ids.masked_fill(nove.rand(ids.shape) < 0.3, -100)
        plain = F.cross_entropy(model(ids)[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
        pairs = zip(
            with_gradients(loss(labels), params), with_gradients(plain, params), strict=True
        )
        assert all(nove.allclose(ours, theirs, atol=1e-5) for ours, theirs in pairs)
    with pytest.raises(ShapeError, match="one for each token"):
        token_loss(model, model.forward_features(ids), ids[:, 1:], True)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("more", [(), (2,)])
def test_linear_cross_entropy_in_chunks_takes_every_option(reduction, more):
    x, w = nove.randn(11, 5, requires_grad=True), nove.randn(7, *more, 5, requires_grad=True)
    target = nove.randint(7, (11, *more))
    options = {"weight": nove.rand(7), "ignore_index": 2, "label_smoothing": 0.1}
    ours = F.linear_cross_entropy(x, w, target, reduction=reduction, **options)
    logits = F.linear(x, w.flatten(0, -2)).unflatten(1, (7, *more))
    plain = F.cross_entropy(logits, target, reduction=reduction, **options)
    pairs = zip(with_gradients(ours, [x, w]), with_gradients(plain, [x, w]), strict=True)
    assert all(nove.allclose(a, b, atol=1e-5) for a, b in pairs)


@pytest.mark.usefixtures("small_chunks")
def test_only_a_few_chunks_of_logits_are_held_at_once():
    x = nove.randn(256, 4, dtype=nove.float64, requires_grad=True)  # float64 stays with NumPy
    w, target = nove.randn(2000, 4, dtype=nove.float64), nove.randint(2000, (256,))
    F.linear_cross_entropy(x[:8], w, target[:8]).backward()  # imports
    tracemalloc.start()
    F.linear_cross_entropy(x, w, target).backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 4 * 2000 * 8 < peak < 256 * 2000 * 8 / 3
