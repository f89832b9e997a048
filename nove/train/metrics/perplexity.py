"""A language model's perplexity."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from nove.train.metrics.base import Metric


class Perplexity(Metric):
    """`exp` of the mean loss over all counted tokens, "perplexity".

    It needs no logits, so it works with any `step`. The loss must be plain cross-entropy: label
    smoothing, class weights and added terms would all be part of the result.
    """

    name = "perplexity"
    higher_is_better = False
    _of_loss = True

    def value(self, sums: NDArray[np.float64]) -> float:
        """From the loss's total and its count."""
        with np.errstate(all="ignore"):
            return float(np.exp(sums[0] / sums[1]))
