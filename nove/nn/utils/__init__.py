"""Gradient clipping, and in `rnn` the padding and packing of sequences."""

from nove.nn.utils import rnn
from nove.nn.utils.clip_grad import clip_grad_norm_, clip_grad_value_

__all__ = ["clip_grad_norm_", "clip_grad_value_", "rnn"]
