"""`vmap`: a function of one sample, applied to a batch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

from nove.autograd.modes import mode
from nove.autograd.tensor import Storage, Tensor, stamp_of
from nove.backend.arguments import whole_number
from nove.backend.random import Stream, current_stream, using_stream
from nove.backend.trees import leaves, matched, with_leaves
from nove.errors import ArgumentError, DTypeError, NoveError, ShapeError
from nove.ops.comparison import equal
from nove.ops.join import stack


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that calls `func` on each slice of its arguments, and stacks the results.

    `in_dims` says along which dimension to slice, or None for what all calls share: once, or for
    each argument, or for each part of one. `out_dims` says the same of the results. Keywords are
    shared. Random draws raise, unless `randomness` is "different" or "same" for each slice. It is a
    loop, so it is no quicker than one, and `chunk_size` changes nothing.
    """
    if randomness not in ("error", "different", "same"):
        raise ArgumentError(f'randomness is "error", "different" or "same", not {randomness!r}.')
    if chunk_size is not None:
        whole_number("vmap: chunk_size", chunk_size, 1)

    @wraps(func)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        values, dims = leaves(args), matched("vmap: in_dims", in_dims, args)
        batched = {at: values[at] for at, dim in enumerate(dims) if dim is not None}
        columns = {at: _slices(x, dims[at]) for at, x in batched.items()}
        sizes = [x.shape[dims[at]] for at, x in batched.items()]
        if len(set(sizes)) != 1:
            raise ShapeError(f"vmap needs tensors to map over, of one size there, not {sizes}.")
        results: list[Any] = []
        with _own_writes(batched.values(), results), _draws(randomness) as stream_for:
            for index, row in enumerate(zip(*columns.values(), strict=True)):
                own = dict(zip(columns, row, strict=True))
                sample = with_leaves(args, [own.get(at, x) for at, x in enumerate(values)])
                with using_stream(stream_for(index)):
                    results.append(func(*sample, **kwargs))
        first = results[0]
        single = isinstance(first, Tensor) and isinstance(out_dims, tuple) and len(out_dims) == 1
        places = matched("vmap: out_dims", out_dims[0] if single else out_dims, first)
        parts = zip(*(matched("vmap: a result", each, first) for each in results), strict=True)
        return with_leaves(
            first, [_joined(*each, sizes[0]) for each in zip(parts, places, strict=True)]
        )

    return mapped


def _slices(x: object, dim: Any) -> Sequence[Tensor]:
    """An empty batch gives one slice of zeros, from which to learn the results' shapes."""
    if not isinstance(x, Tensor):
        raise DTypeError(f"vmap cannot map over a {type(x).__name__}; give None in in_dims for it.")
    if not -x.ndim <= whole_number("vmap: each of in_dims", dim) < x.ndim:
        raise ShapeError(f"vmap cannot map over dimension {dim} of shape {tuple(x.shape)}.")
    return x.unbind(dim) if x.shape[dim] else [x.sum(dim, dtype=x.dtype)]


def _joined(parts: Sequence[Any], dim: int | None, size: int) -> Any:
    first = parts[0]
    if dim is None:
        same = equal if isinstance(first, Tensor) else lambda a, b: a == b
        if not all(part is first or same(part, first) for part in parts):
            raise ArgumentError("vmap: a result whose out_dims is None differs between slices.")
        return first
    if not isinstance(first, Tensor):
        raise DTypeError(
            f"vmap can only stack tensors, not {type(first).__name__}; give it None in out_dims."
        )
    return stack(parts, dim) if size else stack(parts, dim).narrow(dim, 0, 0)


@contextmanager
def _draws(randomness: str) -> Iterator[Callable[[int], Stream]]:
    """Gives a function from a slice's number to the stream that it draws from."""
    outer = current_stream()
    if randomness == "different":
        yield lambda index: outer
        return
    own, start = Stream(0), outer.get_state()

    def rewound(index: int) -> Stream:
        own.set_state(start)
        return own if index else outer

    own.set_state(start)
    yield rewound if randomness == "same" else lambda index: own
    if randomness == "error" and (own.get_state() != start).any():
        raise NoveError(
            "vmap: the function draws random numbers, as dropout does in training. Pass "
            'randomness="different" or "same".'
        )


def _memory(x: Tensor) -> Storage:
    storage = stamp_of(x)[0]
    return storage.owner or storage


@contextmanager
def _own_writes(batched: Any, results: list[Any]) -> Iterator[None]:
    """Refuse writes to one tensor for several slices, whose effect would depend on their order."""
    sliced, outer = set(map(_memory, batched)), mode.on_write
    writers: WeakKeyDictionary[Storage, int] = WeakKeyDictionary()

    def check(target: Tensor) -> None:
        memory, index = _memory(target), len(results)
        if memory not in sliced and writers.setdefault(memory, index) != index:
            raise NoveError(
                "vmap: the function changes a tensor that all slices share, as a batch norm in "
                "training does. Use eval(), or map over that tensor too."
            )

    mode.on_write = (*outer, check)
    try:
        yield
    finally:
        mode.on_write = outer
