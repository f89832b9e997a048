"""Checkpoints, and a training loop that resumes from them."""

from nove.train.callbacks import Callback, EarlyStopping
from nove.train.checkpoint.checkpointer import Checkpointer
from nove.train.metrics import (
    AUROC,
    F1,
    MAE,
    MSE,
    R2,
    RMSE,
    Accuracy,
    AveragePrecision,
    ConfusionMatrix,
    Metric,
    Perplexity,
    Precision,
    Recall,
)
from nove.train.trainer.trainer import Trainer

__all__ = [
    "AUROC", "F1", "MAE", "MSE", "R2", "RMSE", "Accuracy", "AveragePrecision", "Callback",
    "Checkpointer", "ConfusionMatrix", "EarlyStopping", "Metric", "Perplexity", "Precision",
    "Recall", "Trainer",
]  # fmt: skip
