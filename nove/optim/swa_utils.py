"""Averages of a model's weights, at PyTorch's import path."""

from nove.nn.modules.averaged_model import AveragedModel, get_ema_multi_avg_fn

__all__ = ["AveragedModel", "get_ema_multi_avg_fn"]
