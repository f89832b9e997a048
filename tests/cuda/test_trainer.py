"""The Trainer lets the GPU run ahead."""

import math
from functools import partial

import numpy as np
import pytest

import nove
import nove.nn.functional as F
from nove import nn, optim
from nove.train import AUROC, F1, R2, Accuracy, ConfusionMatrix
from nove.train.trainer import loop
from nove.train.trainer.tally import MOST_UNREAD


def test_waits_do_not_grow_with_the_batches(card, monkeypatch, tmp_path):
    monkeypatch.setattr(loop, "_MOST_LAG", math.inf)  # the mock is slow
    model = nn.Linear(4, 3).cuda()
    trainer = nove.Trainer(
        model,
        optim.AdamW(model.parameters()),
        nn.CrossEntropyLoss(nove.tensor([1.0, 2, 3]).cuda()),
        metrics=[Accuracy(), Accuracy(2), F1(), ConfusionMatrix()],
        accumulate=2,
        clip_norm=1,
        ema=0.9,
        folder=tmp_path,
        progress=False,
    )

    def waits(count):
        batches = [{"input": nove.randn(3, 4), "labels": nove.tensor([0, 2, -100])}] * count
        return card.waits(lambda: trainer.fit(batches, batches, epochs=trainer.epoch + 1))

    waits(2)
    assert waits(MOST_UNREAD) == waits(2)


def test_metrics_leave_the_logits_on_the_gpu(cuda, monkeypatch):
    def step(model, batch):
        logits = model(batch["input"]).transpose(1, 2)
        return {"loss": F.cross_entropy(logits, batch["labels"]), "output": logits}

    def noted_copy(tensor):
        sizes.append(tensor.numel())
        return copy(tensor)

    model, sizes, copy = nn.Embedding(5, 50).cuda(), [], nove.Tensor.cpu
    ids = nove.randint(5, (2, 8))
    trainer = nove.Trainer(model, optim.SGD(model.parameters()), step=step, metrics=[Accuracy()])
    expected = (model.weight.argmax(1).cpu()[ids] == ids).double().mean().item()
    monkeypatch.setattr(nove.Tensor, "cpu", noted_copy)
    assert trainer.evaluate([{"input": ids, "labels": ids}])["accuracy"] == expected
    assert max(sizes) == 2


def test_areas_and_regression_wait_for_nothing(card):
    scores, labels = nove.randn(4, 3).cuda(), nove.tensor([0, 2, 1, -100]).cuda()
    tags = (scores > 0).float()
    cases = [
        (AUROC(), labels),
        (R2(), tags),
        *[(kind(multilabel=True, probabilities=False), tags) for kind in (Accuracy, F1, AUROC)],
    ]
    for metric, target in cases:
        sums = metric._unread_sums(scores, target).cpu().numpy()
        assert metric.value(sums) == pytest.approx(
            metric.value(np.asarray(metric.sums(scores.cpu(), target.cpu()), float))
        )
        assert not card.waits(partial(metric._unread_sums, scores, target))
