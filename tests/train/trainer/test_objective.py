"""Mapping batches, and what `step=` may return."""

import pytest

import nove
import nove.nn.functional as F
from nove import Trainer, nn, optim
from nove.errors import ArgumentError, DTypeError
from nove.train import Accuracy, Metric
from nove.train.trainer.log import read_log
from tests.train.runs import bits


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        nove.manual_seed(0)
        self.layer = nn.Linear(4, 3)

    def forward(self, x, mask):
        return self.layer(x * mask)


def tuples():
    nove.manual_seed(1)
    labels = [nove.tensor(each) for each in ([0, 1, -100], [2, 2, 1, 0, 1])]
    return [(nove.randn(len(y), 4), nove.rand(len(y), 4), y) for y in labels]


def mappings(key="labels"):
    return [{key: y, "mask": mask, "x": x} for x, mask, y in tuples()]


def trainer_of(device="cpu", **options):
    model = Masked().to(device)
    return Trainer(model, optim.SGD(model.parameters(), 0.1), progress=False, **options)


@pytest.mark.parametrize("key", ["labels", "label"])
def test_a_mapping_trains_as_a_tuple_does(device, key):
    ours, theirs = (trainer_of(device, loss=F.cross_entropy, metrics=[Accuracy()]) for _ in "ab")
    assert ours.fit(mappings(key), mappings(key)) == theirs.fit(tuples(), tuples())
    assert bits(ours.model) == bits(theirs.model)
    assert ours.predict(mappings(key)).equal(theirs.predict(tuples()))


def test_a_bare_loss_is_weighted_by_the_batchs_labels(device):
    def step(model, batch):
        labels = batch.pop("labels")
        return F.cross_entropy(model(**batch), labels)

    ours = trainer_of(device, step=step, accumulate=2)
    theirs = trainer_of(device, loss=F.cross_entropy, accumulate=2)
    assert ours.fit(mappings(), epochs=2) == theirs.fit(tuples(), epochs=2)


def test_predict_gives_labels_to_a_model_that_asks_for_them():
    class Echo(Masked):
        def forward(self, x, mask, labels):
            return labels

    model = Echo()
    trainer = Trainer(model, optim.SGD(model.parameters()), step=print)
    assert trainer.predict(mappings()).tolist() == [0, 1, -100, 2, 2, 1, 0, 1]


def test_a_step_feeds_metrics_and_logs_means(tmp_path, device):
    def step(model, batch):
        output = model(batch["x"], batch["mask"])
        loss = F.cross_entropy(output, batch["labels"])
        return {"loss": loss, "output": output, "rows": len(output), "bias": model.layer.bias[0]}

    class Total(Metric):
        name, _of_loss = "total", True

        def value(self, sums):
            return sums[0]

    ours = trainer_of(device, step=step, metrics=[Accuracy(), Total()], folder=tmp_path)
    theirs = trainer_of(device, loss=F.cross_entropy, metrics=[Accuracy()])
    first_bias = ours.model.layer.bias[0].item()
    (row,), (expected,) = ours.fit(mappings(), mappings()), theirs.fit(tuples(), tuples())
    assert row.items() > expected.items()
    assert row["rows"] == row["val_rows"] == (3 * 2 + 5 * 5) / 7
    assert row["total"] == pytest.approx(7 * row["loss"])
    first, second, _ = read_log(tmp_path / "log.jsonl")
    assert (first["rows"], second["rows"], first["bias"]) == (3, 5, first_bias)


@pytest.mark.parametrize(
    ("extra", "batch", "error", "message"),
    [
        ({"logits": nove.ones(2)}, {"labels": nove.ones(2)}, DTypeError, "'logits', which is not"),
        ({"lr": 1}, {"labels": nove.ones(2)}, ArgumentError, "name is taken"),
        ({}, {"x": nove.ones(2)}, ArgumentError, 'must give a "count"'),
        ({"count": 2}, {"labels": nove.ones(2)}, ArgumentError, "needs an output and a target"),
    ],
)
def test_what_a_step_may_not_return(extra, batch, error, message):
    def step(model, batch):
        return {"loss": model.layer.bias.sum(), **extra}

    with pytest.raises(error, match=message):
        trainer_of(step=step, metrics=[Accuracy()]).fit([batch])


def test_an_output_is_not_taken_for_a_count():
    with pytest.raises(DTypeError, match="To have an output scored"):
        trainer_of(step=lambda model, _: (model.layer.bias.sum(), nove.ones(1, 1))).fit([0])


def test_another_librarys_hooks_give_a_warning():
    class Ported(nove.train.Callback):
        on_train_epoch_end = on_evaluate = on_my_own = print

    with pytest.warns(UserWarning, match="never calls Ported's on_evaluate, on_train_epoch_end. "):
        trainer_of(loss=F.cross_entropy, callbacks=[Ported()])
