"""The embedding layer."""

from __future__ import annotations

from math import inf
from typing import Self

from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor, shape_of
from nove.backend.devices import DeviceLike
from nove.errors import ShapeError
from nove.nn import functional as F
from nove.nn import init
from nove.nn.module import Module
from nove.nn.modules.options import non_default, number, size, switch
from nove.nn.modules.weights import DTypeLike
from nove.ops.creation import empty
from nove.ops.embedding import check_dense, padding_row


class Embedding(Module):
    """A table with a vector for each id. Row `padding_idx` starts at 0 and gets no gradient.

    An id outside the table raises `IndexError`. See `F.embedding` for the other options.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        check_dense("Embedding", scale_grad_by_freq, sparse)
        shape = size("num_embeddings", num_embeddings), size("embedding_dim", embedding_dim)
        self.num_embeddings, self.embedding_dim = shape
        if padding_idx is not None:
            padding_idx = size("padding_idx", padding_idx, -inf)
        self.padding_idx = padding_row("Embedding", padding_idx, self.num_embeddings)
        self.max_norm = None if max_norm is None else number("max_norm", max_norm, 0)
        self.norm_type = number("norm_type", norm_type)
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        table = empty(shape, device=device, dtype=dtype) if _weight is None else _weight
        if table.shape != shape:
            raise ShapeError(f"Embedding needs a table of shape {shape}, not {shape_of(table)}.")
        self.weight = Parameter(table, requires_grad=not switch("freeze", _freeze))
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """A layer around an existing `(V, D)` table, which by default is not trained."""
        if embeddings.ndim != 2:
            raise ShapeError(f"Embedding needs a matrix, not shape {shape_of(embeddings)}.")
        rows, width = embeddings.shape
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        return cls(rows, width, *options, embeddings, freeze)

    def reset_parameters(self) -> None:
        """Draw the table anew from the standard normal distribution."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        options = self.padding_idx, self.max_norm, self.norm_type
        return F.embedding(input, self.weight, *options, self.scale_grad_by_freq, self.sparse)

    def extra_repr(self) -> str:
        options = non_default(self, padding_idx=None, max_norm=None, norm_type=2)
        return ", ".join([f"{self.num_embeddings}, {self.embedding_dim}", *options])
