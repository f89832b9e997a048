"""Embedding layers."""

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
from nove.ops.embedding import padding_row


class _Table(Module):
    def _hold(
        self,
        shape: tuple[int, int],
        padding_idx: int | None,
        max_norm: float | None,
        norm_type: float,
        scale_grad_by_freq: bool,
        sparse: bool,
        weight: Tensor | None,
        device: DeviceLike,
        dtype: DTypeLike,
        trained: bool = True,
    ) -> None:
        name = type(self).__name__
        shape = size("num_embeddings", shape[0]), size("embedding_dim", shape[1])
        self.num_embeddings, self.embedding_dim = shape
        if padding_idx is not None:
            padding_idx = size("padding_idx", padding_idx, -inf)
        self.padding_idx = padding_row(name, padding_idx, self.num_embeddings)
        self.max_norm = None if max_norm is None else number("max_norm", max_norm, 0)
        self.norm_type = number("norm_type", norm_type)
        self.scale_grad_by_freq = switch("scale_grad_by_freq", scale_grad_by_freq)
        self.sparse = switch("sparse", sparse)
        table = empty(shape, device=device, dtype=dtype) if weight is None else weight
        if table.shape != shape:
            raise ShapeError(f"{name} needs a table of shape {shape}, not {shape_of(table)}.")
        self.weight = Parameter(table, requires_grad=trained)
        if weight is None:
            self.reset_parameters()

    @classmethod
    def _sizes(cls, table: Tensor) -> tuple[int, int]:
        if table.ndim != 2:
            raise ShapeError(f"{cls.__name__} needs a matrix, not shape {shape_of(table)}.")
        return table.shape[0], table.shape[1]

    def reset_parameters(self) -> None:
        """Draw the table anew from the standard normal distribution."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])


class Embedding(_Table):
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
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        trained = not switch("freeze", _freeze)
        self._hold((num_embeddings, embedding_dim), *options, _weight, device, dtype, trained)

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
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        rows, width = cls._sizes(embeddings)
        return cls(rows, width, *options, embeddings, freeze)

    def forward(self, input: Tensor) -> Tensor:
        options = self.padding_idx, self.max_norm, self.norm_type
        return F.embedding(input, self.weight, *options, self.scale_grad_by_freq, self.sparse)

    def extra_repr(self) -> str:
        options = non_default(self, padding_idx=None, max_norm=None, norm_type=2)
        options += non_default(self, scale_grad_by_freq=False, sparse=False)
        return ", ".join([f"{self.num_embeddings}, {self.embedding_dim}", *options])


class EmbeddingBag(_Table):
    """The "sum", "mean" or "max" of the vectors of each bag of ids. See `F.embedding_bag`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        self.mode = mode
        self.include_last_offset = switch("include_last_offset", include_last_offset)
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        self._hold((num_embeddings, embedding_dim), *options, _weight, device, dtype)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """A layer around an existing `(V, D)` table, which by default is not trained."""
        options = max_norm, norm_type, scale_grad_by_freq, mode, sparse
        rows, width = cls._sizes(embeddings)
        layer = cls(rows, width, *options, embeddings, include_last_offset, padding_idx)
        return layer.requires_grad_(not freeze)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        rest = per_sample_weights, self.include_last_offset, self.padding_idx
        return F.embedding_bag(input, self.weight, offsets, *options, *rest)

    def extra_repr(self) -> str:
        options = non_default(self, max_norm=None, norm_type=2, scale_grad_by_freq=False)
        options += [f"mode={self.mode!r}", *non_default(self, padding_idx=None)]
        return ", ".join([f"{self.num_embeddings}, {self.embedding_dim}", *options])
