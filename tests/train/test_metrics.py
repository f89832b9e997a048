import numpy as np
import pytest
from sklearn import metrics as reference

import nove
from nove.autograd.tensor import map_tensors
from nove.errors import ArgumentError, ShapeError
from nove.train import (
    AUROC,
    F1,
    MAE,
    MSE,
    R2,
    RMSE,
    Accuracy,
    AveragePrecision,
    ConfusionMatrix,
    Perplexity,
    Precision,
    Recall,
)


def measured(metric, scores, labels, device="cpu"):
    parts = zip(np.array_split(scores, 3), np.array_split(labels, 3), strict=True)
    sums = [metric.sums(*(nove.tensor(half, device=device) for half in part)) for part in parts]
    sums = map_tensors(lambda tensor: tensor.cpu().numpy(), sums)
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


RATIOS = {
    Precision: reference.precision_score,
    Recall: reference.recall_score,
    F1: reference.f1_score,
}
AREAS = {AUROC: reference.roc_auc_score, AveragePrecision: reference.average_precision_score}
ERRORS = {
    MAE: reference.mean_absolute_error,
    MSE: reference.mean_squared_error,
    RMSE: lambda *pair: reference.mean_squared_error(*pair) ** 0.5,
    R2: reference.r2_score,
}


@pytest.mark.parametrize("average", ["macro", "weighted", "micro"])
def test_precision_and_recall_with_classes_that_never_occur(average, device):
    chance = np.random.default_rng(0)
    scores, labels = chance.normal(size=(30, 6)), chance.integers(4, size=30)
    scores[:, [0, 5]] = -9
    tags = chance.integers(2, size=(30, 6)) * [1, 1, 1, 1, 0, 0]
    for kind, score in RATIOS.items():
        expected = score(labels, scores.argmax(1), average=average, zero_division=0)
        assert measured(kind(average), scores, labels, device) == pytest.approx(expected)
        expected = score(tags, scores > 0, average=average, zero_division=0)
        metric = kind(average, multilabel=True)
        assert measured(metric, scores, tags * 1.0, device) == pytest.approx(expected)


def test_several_labels_at_each_position_with_some_ignored(device):
    chance = np.random.default_rng(0)
    scores, tags = chance.random((9, 2, 4)), chance.integers(2, size=(9, 2, 4))
    tags[..., 3] = -100
    rows, truth = (each[..., :3].transpose(0, 2, 1).reshape(-1, 2) for each in (scores, tags))
    for kind, expected in [
        (Accuracy, reference.accuracy_score(truth, rows > 0.5)),
        (Recall, reference.recall_score(truth, rows > 0.5, average="macro")),
        (AUROC, reference.roc_auc_score(truth, rows)),
    ]:
        metric = kind(multilabel=True, probabilities=True)
        assert measured(metric, scores, tags, device) == pytest.approx(expected)
    with pytest.raises(ArgumentError, match="0 to 1"):
        measured(F1(multilabel=True), scores - 1, scores)


@pytest.mark.parametrize(("kind", "score"), AREAS.items())
def test_areas_are_exact_for_tied_scores(kind, score, device):
    chance = np.random.default_rng(0)
    labels = chance.integers(2, size=60)
    logits = (chance.normal(size=60) + labels).round(1)
    expected = pytest.approx(score(labels, logits))
    assert measured(kind(), logits[:, None], labels, device) == expected
    assert measured(kind(), logits * 100, labels[:, None] * 1.0, device) == expected
    assert measured(kind(), np.stack([5 - logits, np.full(60, 5)], 1), labels, device) == expected
    chances = (logits / 2).clip(0, 1)
    expected = pytest.approx(score(labels, chances))
    assert measured(kind(probabilities=True), chances, labels, device) == expected


@pytest.mark.parametrize("average", ["macro", "weighted", "micro"])
@pytest.mark.parametrize(("kind", "score"), AREAS.items())
def test_each_class_is_ranked_against_the_rest(kind, score, average, device):
    chance = np.random.default_rng(0)
    labels = chance.choice(3, 300, p=[0.6, 0.3, 0.1])
    logits = chance.normal(size=(300, 3)) + (hot := np.eye(3)[labels])
    chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    expected = pytest.approx(score(hot, chances, average=average), abs=1e-7)
    assert measured(kind(average, bins=1 << 19), logits, labels, device) == expected


@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (0, 0.01), (-7, 1), (0, 30)])
@pytest.mark.parametrize("bins", [16, None])
def test_the_error_of_the_bins_is_within_its_bound(centre, spread, bins):
    chance = np.random.default_rng(0)
    labels = (chance.random(10_000) < 0.2).astype(int)
    logits = centre + spread * (chance.normal(size=10_000) + labels)
    negatives, positives = AUROC(bins=bins).sums(nove.tensor(logits), nove.tensor(labels))[:, 0]
    bound = negatives @ positives / (2 * negatives.sum() * positives.sum())
    errors = [
        abs(measured(k(bins=bins), logits, labels) - f(labels, logits)) for k, f in AREAS.items()
    ]
    assert errors[0] <= bound
    assert bins or (errors[0] < 1e-4 and errors[1] < 5e-3)


def test_areas_that_do_not_exist_are_nan():
    logits, ones = np.array([-1.0, 2, 3]), np.ones(3)
    assert np.isnan([measured(AUROC(), logits, ones), measured(AUROC(), logits, 0 * ones)]).all()
    assert measured(AveragePrecision(), logits, ones) == 1
    assert np.isnan(measured(AveragePrecision(), logits, 0 * ones))
    assert np.isnan(measured(AUROC(), np.array([-1, np.nan, 3]), np.array([0, 1, 1])))
    assert measured(AUROC(), np.array([-np.inf, 0, np.inf]), np.array([0, 1, 1])) == 1
    assert measured(AUROC(), 50 * np.eye(3)[[0, 1, 1]], np.array([0, 1, 1])) == 1


@pytest.mark.parametrize(
    ("offset", "scale", "dtype"),
    [(0, 1, "f4"), (-1e7, 1, "f4"), (1e9, 1, "f8"), (1e30, 1e25, "f4"), (1e-30, 1e-35, "f4")],
)
@pytest.mark.parametrize("shapes", [[(50, 1), (50,)], [(50,), (50, 1)], [(50, 3), (50, 3)]])
def test_regression_far_from_zero(offset, scale, dtype, shapes, device):
    chance = np.random.default_rng(0)
    truth = offset + scale * np.sort(chance.normal(size=shapes[1]), 0)
    guess = truth.reshape(shapes[0]) + scale * chance.normal(size=shapes[0]) / 2
    truth, guess = truth.astype(dtype), guess.astype(dtype)
    for kind, score in ERRORS.items():
        expected = pytest.approx(score(truth.astype("f8"), guess.astype("f8")), rel=1e-5, abs=0)
        assert measured(kind(), guess, truth, device) == expected


def test_regression_at_its_edges():
    tenths = np.full(7, 0.1)
    assert (measured(R2(), tenths, tenths), measured(R2(), tenths + 1, tenths)) == (1, 0)
    assert np.isnan(
        [measured(R2(), tenths[:1], tenths[:1]), measured(R2(), tenths, tenths * np.inf)]
    ).all()
    assert measured(MAE(), np.array([1, 5], "u1"), np.array([2, 1], "u1")) == 2.5
    with pytest.raises(ShapeError, match=r"\(4, 2\) and \(4,\)"):
        MAE().sums(nove.zeros(4, 2), nove.zeros(4))


def test_perplexity_weighs_each_token_alike():
    model, loss = nove.nn.Embedding(4, 4), nove.nn.CrossEntropyLoss()
    ids, labels = nove.tensor([0, 1, 2, 3, 1]), nove.tensor([1, 2, -100, 0, 3])
    trainer = nove.Trainer(model, nove.optim.SGD(model.parameters()), loss, metrics=[Perplexity()])
    result = trainer.evaluate([(ids[:4], labels[:4]), (ids[4:], labels[4:])])
    chances = model(ids).detach().double().softmax(1)[labels >= 0].numpy()
    expected = np.exp(reference.log_loss(labels[labels >= 0].numpy(), chances))
    assert result["perplexity"] == pytest.approx(expected, rel=1e-5)
