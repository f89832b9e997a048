"""Mixed precision, at PyTorch's import path."""

from nove.autograd.autocast import autocast
from nove.optim.scaler import GradScaler

__all__ = ["GradScaler", "autocast"]
