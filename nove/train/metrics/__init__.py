"""Metrics as sums, which add up over batches and over processes."""

from nove.train.metrics.base import Metric, checked_mode, mode_for
from nove.train.metrics.classification import (
    F1,
    Accuracy,
    Classification,
    ConfusionMatrix,
    Precision,
    Recall,
)
from nove.train.metrics.perplexity import Perplexity
from nove.train.metrics.ranking import AUROC, AveragePrecision
from nove.train.metrics.regression import MAE, MSE, R2, RMSE

__all__ = [
    "AUROC", "F1", "MAE", "MSE", "R2", "RMSE", "Accuracy", "AveragePrecision", "Classification",
    "ConfusionMatrix", "Metric", "Perplexity", "Precision", "Recall", "checked_mode", "mode_for",
]  # fmt: skip
