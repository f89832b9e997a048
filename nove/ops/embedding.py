"""Looking rows up in a table."""

from __future__ import annotations

from nove.autograd.modes import no_grad
from nove.autograd.primitive import Primitive, Spec
from nove.autograd.tensor import Tensor, shape_of
from nove.backend.devices import IndexRange
from nove.backend.dtypes import INT64, Array
from nove.errors import ArgumentError, ShapeError
from nove.kernels.embedding import embedding_backward
from nove.kernels.indexing import gather
from nove.ops.arguments import check_indices, check_integers
from nove.ops.linalg import as_rows
from nove.ops.op import op


def padding_row(name: str, padding_idx: int | None, rows: int) -> int | None:
    """`padding_idx`, counted from the front."""
    if padding_idx is None:
        return None
    if not -rows <= padding_idx < rows:
        raise ArgumentError(f"{name}: padding_idx {padding_idx} is outside a table of {rows} rows.")
    return padding_idx % rows


def check_dense(name: str, scale_grad_by_freq: bool, sparse: bool) -> None:
    """Refuse the options for any gradient but the plain, dense one."""
    if scale_grad_by_freq or sparse:
        raise ArgumentError(f"{name} supports neither scale_grad_by_freq nor sparse.")


def _vector(ids: Array) -> Array:
    return ids.astype(INT64, copy=False).reshape(-1)


def _rows(table: Array, ids: Array, padding: int | None) -> Array:
    allowed = IndexRange("embedding: token id", 0, len(table))
    return gather(table, _vector(ids), 0, allowed).reshape(*ids.shape, table.shape[1])


def _sums(grad: Array, ids: Array, rows: int, padding: int | None) -> Array:
    total = embedding_backward(as_rows(grad), _vector(ids), rows)
    if padding is not None:
        total[padding] = 0
    return total


def _rows_but_padding(g: Tensor, ids: Tensor, padding: int | None) -> Tensor:
    found = _look_up(g, ids, None)
    return found if padding is None else found.masked_fill((ids == padding)[..., None], 0)


_add_up = Primitive(
    "embedding_backward",
    _sums,
    lambda grad, ids, rows, padding: Spec((rows, grad.shape[-1]), grad.dtype),
    {"grad": _rows_but_padding},
)
_look_up = Primitive(
    "embedding",
    _rows,
    lambda table, ids, padding: Spec((*ids.shape, table.shape[1]), table.dtype),
    {"table": lambda g, table_shape, ids, padding: _add_up(g, ids, table_shape[0], padding)},
)


def _limit_norms(table: Tensor, ids: Tensor, max_norm: float, norm_type: float) -> None:
    with no_grad():
        used = ids.long().unique()
        norms = table[used].norm(norm_type, 1)
        if (long := norms > max_norm).any():
            table[used[long]] *= (max_norm / (norms[long] + 1e-7))[:, None]


@op
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `(V, D)` `weight` for ids of any shape. Row `padding_idx` gets no gradient.

    With `max_norm`, rows that are used and longer than that are first shortened, in place.
    `scale_grad_by_freq` and `sparse` are not supported.
    """
    check_dense("embedding", scale_grad_by_freq, sparse)
    if weight.ndim != 2:
        raise ShapeError(f"embedding needs a matrix as weight, not shape {shape_of(weight)}.")
    rows = len(weight)
    check_integers("embedding", "token id", input)
    padding = padding_row("embedding", padding_idx, rows)
    if max_norm is not None:
        check_indices("embedding", "token id", input, rows)
        _limit_norms(weight, input, max_norm, norm_type)
    return _look_up(weight, input, padding)
