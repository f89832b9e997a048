"""Checkpoints, and a training loop that resumes from them."""

from nove.train.callbacks import Callback, EarlyStopping
from nove.train.checkpoint.checkpointer import Checkpointer
from nove.train.metrics import F1, Accuracy, ConfusionMatrix, Metric
from nove.train.trainer.trainer import Trainer

__all__ = [
    "F1",
    "Accuracy",
    "Callback",
    "Checkpointer",
    "ConfusionMatrix",
    "EarlyStopping",
    "Metric",
    "Trainer",
]
