"""Looking rows up in a table, one by one or in bags."""

from __future__ import annotations

from math import inf

from nove.autograd.modes import no_grad
from nove.autograd.primitive import Primitive, Spec
from nove.autograd.tensor import Tensor, shape_of
from nove.backend.devices import IndexRange
from nove.backend.dtypes import INT64, Array
from nove.errors import ArgumentError, ShapeError
from nove.kernels.elementwise import dense
from nove.kernels.embedding import embedding_backward
from nove.kernels.indexing import gather
from nove.ops.arguments import check_indices, check_integers
from nove.ops.conversion import upcast
from nove.ops.creation import arange, ones
from nove.ops.linalg import as_rows
from nove.ops.op import op
from nove.ops.padding import pad
from nove.ops.sort import searchsorted


def padding_row(name: str, padding_idx: int | None, rows: int) -> int | None:
    """`padding_idx`, counted from the front."""
    if padding_idx is None:
        return None
    if not -rows <= padding_idx < rows:
        raise ArgumentError(f"{name}: padding_idx {padding_idx} is outside a table of {rows} rows.")
    return padding_idx % rows


def _vector(ids: Array) -> Array:
    return dense(ids.astype(INT64, copy=False)).reshape(-1)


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
    launch_only=True,
)
_look_up = Primitive(
    "embedding",
    _rows,
    lambda table, ids, padding: Spec((*ids.shape, table.shape[1]), table.dtype),
    {"table": lambda g, table_shape, ids, padding: _add_up(g, ids, table_shape[0], padding)},
    launch_only=True,
)


_scale_gradient = Primitive(
    "scale_gradient", lambda x, scale: x.copy(), gradient={"x": lambda g, scale: g * scale}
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
    With `scale_grad_by_freq`, a row's gradient is divided by how often the input names it.
    The gradient is a dense tensor, with `sparse` too.
    """
    if weight.ndim != 2:
        raise ShapeError(f"embedding needs a matrix as weight, not shape {shape_of(weight)}.")
    rows = len(weight)
    check_integers("embedding", "token id", input)
    padding = padding_row("embedding", padding_idx, rows)
    if max_norm is not None:
        check_indices("embedding", "token id", input, rows)
        _limit_norms(weight, input, max_norm, norm_type)
    found = _look_up(weight, input, padding)
    if not scale_grad_by_freq:
        return found
    counts = _add_up(ones(*input.shape, 1, device=weight.device), input, rows, None)
    return _scale_gradient(found, 1 / _look_up(counts, input, None))


def _bags(input: Tensor, offsets: Tensor | None, include_last: bool) -> tuple[Tensor, Tensor]:
    """Where each bag starts and ends among the flattened ids."""
    count = input.numel()
    if input.ndim == 2 and offsets is None:
        edges = arange(len(input) + 1, device=input.device) * input.shape[1]
        return edges[:-1], edges[1:]
    if input.ndim != 1 or offsets is None or offsets.ndim != 1 or len(offsets) < include_last:
        raise ShapeError(
            "embedding_bag needs a matrix of ids and no offsets, or a vector of each, not shapes "
            f"{shape_of(input)} and {None if offsets is None else shape_of(offsets)}."
        )
    check_indices("embedding_bag", "first offset", offsets[:1], 1)
    edges = pad(offsets.long().to(input.device), (0, 0 if include_last else 1), value=count)
    check_indices("embedding_bag", "offset", edges, count + 1)
    check_indices("embedding_bag", "step between offsets", edges[1:] - edges[:-1], count + 1)
    return edges[:-1], edges[1:]


def _bag_maxima(rows: Tensor, used: Tensor, starts: Tensor, ends: Tensor, longest: int) -> Tensor:
    places = starts[:, None] + arange(max(longest, 1), device=rows.device)
    places = places.masked_fill(places >= ends[:, None], len(rows))
    absent = ~pad(used, (0, 1))[places]
    best = pad(rows, (0, 0, 0, 1))[places].masked_fill(absent[..., None], -inf).max(1).values
    return best.masked_fill(absent.all(1, True), 0)


@op
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the `embedding` of each bag of ids, as `(bags, D)`.

    The bags are the rows of a matrix, or the runs of a vector that start at `offsets`. An id of
    `padding_idx` is left out, and an empty bag gives zeros. A sum takes `per_sample_weights`.
    """
    if mode not in ("sum", "mean", "max"):
        raise ArgumentError(f'embedding_bag: mode must be "sum", "mean" or "max", not {mode!r}.')
    if per_sample_weights is not None and (mode, per_sample_weights.shape) != ("sum", input.shape):
        raise ArgumentError(
            'embedding_bag: per_sample_weights need mode "sum", and one for each id.'
        )
    starts, ends = _bags(input, offsets, bool(include_last_offset))
    ids = input.flatten()
    rows = upcast(embedding(ids, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq))
    padding = padding_row("embedding_bag", padding_idx, len(weight))
    used = ids != (-1 if padding is None else padding)
    if mode == "max":
        longest = input.shape[1] if offsets is None else max((ends - starts).tolist(), default=0)
        return _bag_maxima(rows, used, starts, ends, longest).to(weight.dtype)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.flatten()[:, None]
    # Padding, and ids beyond the last offset, go to one more bag that is dropped.
    bag = searchsorted(ends, arange(len(ids), device=ids.device), right=True)
    bag = bag.masked_fill(~used, count := len(ends))
    totals = rows.new_zeros(count + 1, rows.shape[1]).index_add_(0, bag, rows)
    if mode == "mean":
        sizes = rows.new_zeros(count + 1).index_add_(0, bag, rows.new_ones(len(ids)))
        totals = totals / sizes.clamp_min(1)[:, None]
    return totals[:count].to(weight.dtype)
