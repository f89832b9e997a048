import numpy as np
import pytest
from sklearn import metrics as reference

import nove
from nove.errors import ArgumentError, ShapeError
from nove.train import F1, Accuracy, ConfusionMatrix


def measured(metric, scores, labels, device="cpu"):
    parts = zip(np.array_split(scores, 3), np.array_split(labels, 3), strict=True)
    sums = [metric.sums(*(nove.tensor(half, device=device) for half in part)) for part in parts]
    return metric.value(np.sum(sums, 0, np.float64))


@pytest.mark.parametrize("seed", range(4))
def test_sums_over_batches_agree_with_scikit_learn(seed, device):
    chance = np.random.default_rng(seed)
    scores, labels = chance.normal(size=(7, 5, 3)), chance.choice([0, 1, 2, 3, -100], (7, 3))
    rows, truth = scores.transpose(0, 2, 1)[labels >= 0], labels[labels >= 0]
    guess, classes = rows.argmax(1), range(5)
    for metric, expected in [
        (Accuracy(), reference.accuracy_score(truth, guess)),
        (Accuracy(2), reference.top_k_accuracy_score(truth, rows, k=2, labels=classes)),
        (F1(), reference.f1_score(truth, guess, average="macro")),
        (F1("weighted"), reference.f1_score(truth, guess, average="weighted")),
        (ConfusionMatrix(), reference.confusion_matrix(truth, guess, labels=classes)),
    ]:
        np.testing.assert_allclose(measured(metric, scores, labels, device), expected)


def test_one_column_is_a_logit():
    scores, labels = np.array([[2.0], [-1], [3], [1]]), np.array([[1.0], [1], [0], [1]])
    assert measured(Accuracy(), scores, labels) == 0.5
    assert measured(F1("binary"), scores, labels) == pytest.approx(2 / 3)


def test_ties_and_nan_earn_nothing():
    assert measured(Accuracy(), np.zeros((3, 3)), np.arange(3)) == pytest.approx(1 / 3)
    assert measured(Accuracy(), np.full((3, 3), np.nan), np.arange(3)) == 0


def test_labels_must_fit():
    with pytest.raises(ShapeError, match=r"\(2, 3\) with \(2, 3\)"):
        Accuracy().sums(nove.zeros(2, 3), nove.zeros(2, 3))
    with pytest.raises(ArgumentError, match="0 to 2"):
        F1().sums(nove.zeros(1, 3), nove.tensor([3]))


@pytest.mark.parametrize("label", [3, -1, 0.5, float("nan")])
@pytest.mark.parametrize("metric", [Accuracy(), Accuracy(2), F1(), ConfusionMatrix()])
def test_a_trainer_refuses_a_label_that_is_no_class(device, metric, label):
    model = nove.nn.Linear(2, 3).to(device)
    optimizer = nove.optim.SGD(model.parameters())
    trainer = nove.Trainer(model, optimizer, lambda output, _: output.sum(), metrics=[metric])
    with pytest.raises(ArgumentError, match="whole labels from 0"):
        trainer.evaluate([(nove.ones(2, 2), nove.tensor([0, label]))])
