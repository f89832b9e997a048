"""A language model's loss, without the logits of all tokens at once."""

from __future__ import annotations

from nove.autograd.tensor import Tensor
from nove.compiler import is_compiling
from nove.errors import DTypeError, ShapeError
from nove.models.base import Model
from nove.models.tokenizers.batches import IGNORED
from nove.ops.classification import chunked_cross_entropy
from nove.ops.conversion import upcast


def token_loss(model: Model, hidden: Tensor, labels: Tensor, shift: bool) -> Tensor:
    """The mean cross-entropy of the model's head over the labels that are not -100.

    `hidden` is `(batch, length, width)`. With `shift`, each position predicts the next label.
    """
    if not isinstance(labels, Tensor):
        raise DTypeError(f"labels must be a tensor, not {type(labels).__name__}.")
    if labels.shape != hidden.shape[:2]:
        raise ShapeError(
            f"labels must have one for each token, {tuple(hidden.shape[:2])}, "
            f"not {tuple(labels.shape)}."
        )
    if shift:
        hidden, labels = hidden[:, :-1], labels[:, 1:]
    hidden, labels = hidden.flatten(0, 1), labels.flatten()
    if not is_compiling():  # a trace needs shapes that do not depend on values
        rows = (labels != IGNORED).nonzero()[:, 0]
        hidden, labels = hidden[rows], labels[rows]

    def head(chunk: Tensor) -> Tensor:
        return upcast(model.forward_head(chunk))

    return chunked_cross_entropy(head, model.vocab_size, hidden, labels)
