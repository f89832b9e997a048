"""Gradient clipping, parametrizations, and in `rnn` the padding and packing of sequences."""

from nove.nn.utils import parametrizations, parametrize, rnn
from nove.nn.utils.clip_grad import (
    clip_grad_norm_,
    clip_grad_value_,
    clip_grads_with_norm_,
    get_total_norm,
)
from nove.nn.utils.init import skip_init
from nove.nn.utils.spectral_norm import remove_spectral_norm, spectral_norm
from nove.nn.utils.vectors import parameters_to_vector, vector_to_parameters
from nove.nn.utils.weight_norm import remove_weight_norm, weight_norm

__all__ = [
    "clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "get_total_norm",
    "parameters_to_vector", "parametrizations", "parametrize", "remove_spectral_norm",
    "remove_weight_norm", "rnn", "skip_init", "spectral_norm", "vector_to_parameters",
    "weight_norm",
]  # fmt: skip
