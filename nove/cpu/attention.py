"""Attention in blocks of queries and keys, with a running softmax, so that memory stays linear.

Scores are held transposed, a key to a row and a query to a lane, so the softmax needs no sums
across lanes. Wholly masked blocks are skipped, along with any NaN in their keys and values.
Dropout hashes each weight's position, so both passes find its mask again and neither stores it.
"""

from math import gcd, inf

from nove.backend.dtypes import Array
from nove.cpu.dropout import dropout_factors, offset_and_salt
from nove.cpu.jit.compiler import routine
from nove.cpu.jit.functions import exp
from nove.cpu.jit.language import Floats, Matrix, View, ceil_div, inline, matrix
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, Unsupported, parts_for, span, stand_in, task
from nove.cpu.jit.vector import (
    dot,
    fill,
    first,
    is_nan,
    load,
    load_all,
    maximum,
    splat,
    store,
    store_all,
    sum_lanes,
    where,
)
from nove.cpu.layout import unit_stride
from nove.cpu.matmul.gemm import (
    GEMM_SCRATCH,
    copy_matrix,
    corner,
    gemm,
    multiply_panels,
    pack,
    transposed,
    zero,
)
from nove.kernels import attention as portable
from nove.kernels.reduction import fold

_QUERIES, _KEYS = 64, 128
_WIDEST = 1024  # head

# Places in a thread's scratch memory. The first three hold a value for each query.
_PEAK = GEMM_SCRATCH
_SHARE = _PEAK + _QUERIES
_EXTRA = _SHARE + _QUERIES
_SCORES = _EXTRA + _QUERIES
_SCORE_GRADS = _SCORES + _KEYS * _QUERIES
_PACKED_QUERY = _SCORE_GRADS + _KEYS * _QUERIES
_PACKED_GRAD = _PACKED_QUERY + _WIDEST * _QUERIES


@inline
def _head(x: View, batch: int, head: int, row: int) -> Matrix:
    """One head's matrix from `row` on. An axis of length 1 is broadcast."""
    at = batch % x.shape[0] * x.strides[0] + head % x.shape[1] * x.strides[1]
    down, across = x.strides[2] * (x.shape[2] > 1), x.strides[3] * (x.shape[3] > 1)
    return matrix(x.data + (at + row * down), down, across)


@routine
def _scale_rows(rows: int, width: int, x: Matrix, factors: Floats) -> None:
    for i in range(rows):
        row, factor = x.data + i * x.row, factors[i]
        for j in range(0, width, LANES):
            store(row + j, load(row + j, width - j) * factor, width - j)


@inline
def _clear(rows: int, width: int, x: Matrix) -> None:
    for i in range(rows):
        fill(x.data + i * x.row, 0, width)


@inline
def _hides_all(mask: Floats, keys: int, queries: int) -> bool:
    for k in range(keys):
        seen = splat(0)
        for j in range(0, queries, LANES):
            values = where(first(queries - j), load_all(mask + (k * _QUERIES + j)), -inf)
            seen += where(values <= -inf, 0, 1)
        if sum_lanes(seen):
            return False
    return True


@routine
def _score(
    keys: int,
    queries: int,
    depth: int,
    key: Matrix,
    query: Matrix,
    mask: Matrix,
    lead: int,
    scale: float,
    scratch: Floats,
) -> bool:
    """Fill in a block's scores, unless all are masked. Queries below k + lead cannot see key k."""
    scores, added = scratch + _SCORES, scratch + _SCORE_GRADS
    if mask.data:
        copy_matrix(keys, queries, transposed(mask), added, _QUERIES)
        if _hides_all(added, keys, queries):
            return False
    multiply_panels(keys, queries, depth, key, query, matrix(scores, _QUERIES, 1), zero())
    for k in range(keys):
        for j in range(0, queries, LANES):
            at = k * _QUERIES + j
            values = load_all(scores + at) * scale
            if mask.data:
                values += load_all(added + at)
            store_all(scores + at, where(first(max(k + lead - j, 0)), -inf, values))
    return True


@inline
def _absorb(keys: int, queries: int, scratch: Floats) -> None:
    """Turn scores into weights, update each peak and sum, and give earlier blocks' correction."""
    for j in range(0, queries, LANES):
        scores = scratch + (_SCORES + j)
        peak = old_peak = load_all(scratch + (_PEAK + j))
        check = splat(0)
        for k in range(keys):
            values = load_all(scores + k * _QUERIES)
            peak, check = maximum(peak, values), where(is_nan(values), values, check)
        peak += check
        base, total = where(peak <= -inf, 0, peak), splat(0)
        for k in range(keys):
            weights = exp(load_all(scores + k * _QUERIES) - base)
            store_all(scores + k * _QUERIES, weights)
            total += weights
        correction = exp(old_peak - base)
        store_all(scratch + (_PEAK + j), peak)
        store_all(scratch + (_SHARE + j), load_all(scratch + (_SHARE + j)) * correction + total)
        store_all(scratch + (_EXTRA + j), correction)


@inline
def _drop(
    keys: int, queries: int, p: float, counter: int, step: int, salt: int, scratch: Floats
) -> None:
    """Dropout of a block's weights. One query's positions are `step` after another's."""
    for j in range(0, queries, LANES):
        for k in range(keys):
            at = scratch + (_SCORES + k * _QUERIES + j)
            store_all(at, load_all(at) * dropout_factors(p, counter + j * step + k, step, salt))


@inline
def _conclude(queries: int, statistics: Matrix, scratch: Floats) -> None:
    for i in range(queries):
        blind = scratch[_PEAK + i] == -inf
        scratch[_SHARE + i] = 0.0 if blind else 1 / scratch[_SHARE + i]
        statistics.data[i * statistics.row] = 0.0 if blind else scratch[_PEAK + i]
        statistics.data[i * statistics.row + 1] = scratch[_SHARE + i]


@inline
def _block(mask: View, batch: int, head: int, top: int, left: int) -> Matrix:
    return corner(_head(mask, batch, head, top), 0, left) if mask.data else zero()


@task
def _forward(
    part: Part,
    query: View,
    key: View,
    value: View,
    mask: View,
    causal: bool,
    scale: float,
    p: float,
    seed: int,
    out: View,
    statistics: View,
) -> None:
    offset, salt = offset_and_salt(seed)
    batches, heads, length, depth = query.shape[:4]
    width, blocks, scratch = value.shape[3], ceil_div(length, _QUERIES), part.scratch
    weights = matrix(scratch + _SCORES, 1, _QUERIES)
    start, stop = span(part, batches * heads * blocks, 1)
    for index in range(start, stop):
        b, h, top = index // blocks // heads, index // blocks % heads, index % blocks * _QUERIES
        g, queries = h // (heads // key.shape[1]), min(_QUERIES, length - top)
        packed = pack(depth, queries, transposed(_head(query, b, h, top)), scratch + _PACKED_QUERY)
        result, so_far = _head(out, b, h, top), zero()
        fill(scratch + _PEAK, -inf, _QUERIES)
        fill(scratch + _SHARE, 0, _QUERIES)
        visible = min(key.shape[2], top + queries) if causal else key.shape[2]
        for left in range(0, visible, _KEYS):
            keys, lead = min(_KEYS, visible - left), left - top if causal else -_KEYS
            added = _block(mask, b, h, top, left)
            if _score(
                keys, queries, depth, _head(key, b, g, left), packed, added, lead, scale, scratch
            ):
                _absorb(keys, queries, scratch)
                if p:
                    counter = offset + ((b * heads + h) * length + top) * key.shape[2] + left
                    _drop(keys, queries, p, counter, key.shape[2], salt, scratch)
                if so_far.data:
                    _scale_rows(queries, width, result, scratch + _EXTRA)
                gemm(
                    queries, width, keys, weights, _head(value, b, g, left), result, so_far, scratch
                )
                so_far = result
        if not so_far.data:
            _clear(queries, width, result)
        _conclude(queries, _head(statistics, b, h, top), scratch)
        _scale_rows(queries, width, result, scratch + _SHARE)


@inline
def _recall(
    queries: int, width: int, grad: Matrix, out: Matrix, statistics: Matrix, scratch: Floats
) -> None:
    """Fetch each query's statistics, and its mean gradient under the weights: grad . out."""
    for i in range(queries):
        scratch[_EXTRA + i] = dot(grad.data + i * grad.row, out.data + i * out.row, width)
        scratch[_PEAK + i] = statistics.data[i * statistics.row]
        scratch[_SHARE + i] = statistics.data[i * statistics.row + statistics.column]


@inline
def _through_softmax(
    keys: int,
    queries: int,
    scale: float,
    p: float,
    counter: int,
    step: int,
    salt: int,
    scratch: Floats,
) -> None:
    """Turn scores into weights after `_drop`, and their gradient into the unscaled scores'."""
    for j in range(0, queries, LANES):
        lanes = scratch + j
        peak, share, mean = (
            load_all(lanes + _PEAK),
            load_all(lanes + _SHARE),
            load_all(lanes + _EXTRA),
        )
        for k in range(keys):
            score, score_grad = (
                lanes + (_SCORES + k * _QUERIES),
                lanes + (_SCORE_GRADS + k * _QUERIES),
            )
            weights = exp(load_all(score) - peak) * share
            kept = dropout_factors(p, counter + j * step + k, step, salt) if p else splat(1)
            store_all(score, weights * kept)
            store_all(score_grad, weights * (load_all(score_grad) * kept - mean) * scale)


@task
def _backward(
    part: Part,
    grad: View,
    query: View,
    key: View,
    value: View,
    out: View,
    statistics: View,
    mask: View,
    causal: bool,
    scale: float,
    p: float,
    seed: int,
    query_grad: View,
    key_grad: View,
    value_grad: View,
) -> None:
    """Each part owns whole heads of `key_grad`, which has one or more for each key head.

    Those of one key head take its blocks of queries in turn, so a causal mask loads them evenly.
    """
    offset, salt = offset_and_salt(seed)
    batches, heads, length, depth = query.shape[:4]
    slots, width, scratch = key_grad.shape[1], value.shape[3], part.scratch
    weights, score_grads = (
        matrix(scratch + _SCORES, _QUERIES, 1),
        matrix(scratch + _SCORE_GRADS, _QUERIES, 1),
    )
    blocks, sharing, pieces = (
        ceil_div(length, _QUERIES),
        heads // key.shape[1],
        slots // key.shape[1],
    )
    turns = ceil_div(sharing * blocks, pieces)
    start, stop = span(part, batches * slots, 1)
    for index in range(start * turns, stop * turns):
        b, g, turn = index // turns // slots, index // turns % slots, index % turns
        if turn == 0:
            _clear(key.shape[2], depth, _head(key_grad, b, g, 0))
            _clear(key.shape[2], width, _head(value_grad, b, g, 0))
        shared, block = g // pieces, turn * pieces + g % pieces
        if block >= sharing * blocks:
            continue
        h, top = shared * sharing + block // blocks, block % blocks * _QUERIES
        queries = min(_QUERIES, length - top)
        q, dy, dq = _head(query, b, h, top), _head(grad, b, h, top), _head(query_grad, b, h, top)
        packed_query = pack(depth, queries, transposed(q), scratch + _PACKED_QUERY)
        packed_grad = pack(width, queries, transposed(dy), scratch + _PACKED_GRAD)
        _recall(queries, width, dy, _head(out, b, h, top), _head(statistics, b, h, top), scratch)
        _clear(queries, depth, dq)
        visible = min(key.shape[2], top + queries) if causal else key.shape[2]
        for left in range(0, visible, _KEYS):
            keys, lead = min(_KEYS, visible - left), left - top if causal else -_KEYS
            k, added = _head(key, b, shared, left), _block(mask, b, h, top, left)
            if _score(keys, queries, depth, k, packed_query, added, lead, scale, scratch):
                v = _head(value, b, shared, left)
                dk, dv = _head(key_grad, b, g, left), _head(value_grad, b, g, left)
                multiply_panels(keys, queries, width, v, packed_grad, score_grads, zero())
                counter = offset + ((b * heads + h) * length + top) * key.shape[2] + left
                _through_softmax(keys, queries, scale, p, counter, key.shape[2], salt, scratch)
                gemm(keys, width, queries, weights, dy, dv, dv, scratch)
                gemm(keys, depth, queries, score_grads, q, dk, dk, scratch)
                gemm(queries, depth, keys, transposed(score_grads), k, dq, dq, scratch)


def _by_position(batch: int, heads: int, length: int, width: int) -> Array:
    """A result with each position's heads side by side, so that joining them is free."""
    return empty((batch, length, heads, width)).transpose(0, 2, 1, 3)


def _parts(query: Array, key: Array, items: int) -> int:
    """Several parts for each thread, because masks make their costs uneven."""
    parts = parts_for(query.size * (key.shape[2] + 16) // 16, items)
    return parts if parts == 1 else min(8 * parts, items)


@stand_in(portable.attention)
def _attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    causal: bool,
    scale: float,
    p: float = 0.0,
    seed: int = 0,
) -> tuple[Array, Array]:
    if max(key.shape[3], value.shape[3]) > _WIDEST:
        raise Unsupported
    batch, heads, length, _ = query.shape
    out = _by_position(batch, heads, length, value.shape[3])
    statistics = empty((batch, heads, length, 2))
    parts = _parts(query, key, batch * heads * -(-length // _QUERIES))
    _forward(parts, query, key, value, mask, causal, scale, p, seed, out, statistics)
    return out, statistics


@stand_in(portable.attention_backward)
def _attention_backward(
    grad: Array,
    query: Array,
    key: Array,
    value: Array,
    out: Array,
    statistics: Array,
    mask: Array | None,
    causal: bool,
    scale: float,
    p: float = 0.0,
    seed: int = 0,
) -> tuple[Array, Array, Array]:
    if max(key.shape[3], value.shape[3]) > _WIDEST:
        raise Unsupported
    batch, groups, keys, _ = key.shape
    # Where key heads are too few to share out evenly, each has several gradients, which are summed.
    threads = parts_for(query.size * keys // 16)
    blocks = query.shape[1] // groups * -(-query.shape[2] // _QUERIES)
    pieces = threads // gcd(threads, batch * groups) if batch * groups < 4 * threads else 1
    heads = groups * min(pieces, blocks)
    gathered = [_by_position(batch, heads, *x.shape[2:]) for x in (key, value)]
    query_grad = _by_position(*query.shape)
    saved = query, key, value, unit_stride(out), statistics, mask, causal, scale, p
    arguments = unit_stride(grad), *saved, seed, query_grad, *gathered
    _backward(_parts(query, key, batch * heads), *arguments)
    if heads > groups:
        apart = (x.reshape(batch, groups, -1, *x.shape[2:]) for x in gathered)
        gathered = [fold(x, (2,), False, "add", None) for x in apart]
    return query_grad, gathered[0], gathered[1]
