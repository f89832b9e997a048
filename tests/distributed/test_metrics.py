import pytest
from sklearn import metrics as reference

import nove
from tests.distributed.launching import launch


def test_metrics_over_two_ranks_with_accumulation_and_a_resume_in_the_epoch(tmp_path):
    assert launch(2, "scoring", tmp_path).count("Restored step 3") == 2
    result = nove.load(tmp_path / "result.safetensors")
    scores, tags = result["scores"].numpy(), result["tags"].numpy()
    for name, expected in {
        "accuracy": reference.accuracy_score(tags, scores > 0),
        "precision": reference.precision_score(tags, scores > 0, average="macro"),
        "recall": reference.recall_score(tags, scores > 0, average="macro"),
        "auroc": reference.roc_auc_score(tags, scores),
        "average_precision": reference.average_precision_score(tags, scores),
        "mae": reference.mean_absolute_error(tags, scores),
        "rmse": reference.mean_squared_error(tags, scores) ** 0.5,
        "r2": reference.r2_score(tags, scores),
    }.items():
        assert [result["row"][name], result["row"]["val_" + name]] == pytest.approx([expected] * 2)
