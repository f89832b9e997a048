"""Batches of sequences of different lengths: padded to one length, or packed without padding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nove.autograd.tensor import Tensor, shape_of
from nove.backend.dtypes import Array
from nove.errors import ArgumentError, ShapeError
from nove.ops.creation import tensor
from nove.ops.join import cat, stack

__all__ = [
    "PackedSequence", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence",
    "pad_sequence", "unpack_sequence", "unpad_sequence",
]  # fmt: skip


class PackedSequence(NamedTuple):
    """The first step of every sequence, longest first, then the second of those that have one, ...

    `batch_sizes`, always on the CPU, counts the sequences at each step. The indices lead from the
    caller's order to this one and back, and are None if the two are the same.
    """

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """The sequences with `data.to(...)` for their data."""
        data = self.data.to(*args, **kwargs)
        orders = (None if order is None else order.to(data.device) for order in self[2:])
        return PackedSequence(data, self.batch_sizes, *orders)


def layout(packed: PackedSequence) -> tuple[Array, Array, Array]:
    """The step and the sorted sequence number of each row of `data`, and the sequences' lengths."""
    sizes = np.array(packed.batch_sizes.tolist(), np.int64)
    if not sizes.size or sizes[-1] < 1 or any(np.diff(sizes) > 0) or sum(sizes) != len(packed.data):
        raise ShapeError(
            f"batch_sizes must be positive, never rise and add up to the {len(packed.data)} rows "
            "of data. Make a PackedSequence with pack_padded_sequence."
        )
    steps, numbers = np.nonzero(np.arange(sizes[0]) < sizes[:, None])
    return steps, numbers, np.bincount(numbers)


def restoring_order(packed: PackedSequence) -> Tensor | None:
    """The indices that lead back to the caller's order, if it was not the sorted one."""
    if packed.unsorted_indices is None and packed.sorted_indices is not None:
        return packed.sorted_indices.argsort()
    return packed.unsorted_indices


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """The first `lengths[i]` steps of each sequence of `input`, which is `(T, B, ...)`.

    With `enforce_sorted` the lengths must not rise.
    """
    counts = np.array(lengths.tolist() if isinstance(lengths, Tensor) else [*map(int, lengths)])
    counts = counts.astype(np.int64)
    x = input.transpose(0, 1) if batch_first and input.ndim > 1 else input
    if x.ndim < 2 or counts.shape != (x.shape[1],) or not counts.size:
        raise ShapeError(
            f"pack_padded_sequence needs one length for each sequence, but lengths has shape "
            f"{counts.shape} and the input {shape_of(input)}, with batch_first={batch_first}."
        )
    if counts.min() < 1 or counts.max() > len(x):
        raise ArgumentError(
            f"pack_padded_sequence: lengths must be from 1 to {len(x)}, "
            f"not from {counts.min()} to {counts.max()}."
        )
    if enforce_sorted and any(np.diff(counts) > 0):
        raise ArgumentError("lengths must be in decreasing order, or pass enforce_sorted=False.")
    order = np.argsort(-counts, kind="stable")
    steps, numbers = np.nonzero(np.arange(counts.max())[:, None] < counts[order])
    data = x[tensor(steps, device=x.device), tensor(order[numbers], device=x.device)]
    orders = [] if enforce_sorted else [order, np.argsort(order)]
    indices = (tensor(each, device=x.device) for each in orders)
    return PackedSequence(data, tensor(np.bincount(steps)), *indices)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The sequences as `(T, B, ...)`, in the order in which they were packed, and their lengths."""
    data, (steps, numbers, lengths) = sequence.data, layout(sequence)
    longest = int(lengths[0])
    if total_length is not None and total_length < longest:
        raise ArgumentError(f"total_length is {total_length}, but a sequence has {longest} steps.")
    if (order := restoring_order(sequence)) is not None:
        back = np.array(order.tolist())
        numbers, lengths = np.argsort(back)[numbers], lengths[back]
    padded = data.new_full((total_length or longest, len(lengths), *data.shape[1:]), padding_value)
    padded[tensor(steps, device=data.device), tensor(numbers, device=data.device)] = data
    return padded.transpose(0, 1).contiguous() if batch_first else padded, tensor(
        lengths, device="cpu"
    )


def pad_sequence(
    sequences: Tensor | Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Sequences `(length, ...)`, padded to the longest and stacked as `(T, B, ...)`."""
    if padding_side not in ("left", "right"):
        raise ArgumentError(f'padding_side must be "left" or "right", not {padding_side!r}.')
    items = list(sequences)
    if not items:
        raise ArgumentError("pad_sequence needs at least one sequence.")
    longest, padded = max(map(len, items)), []
    for item in items:
        filler = items[0].new_full((longest - len(item), *item.shape[1:]), padding_value)
        parts = [item.to(filler.dtype), filler]
        padded.append(cat(parts if padding_side == "right" else parts[::-1]))
    return stack(padded, 0 if batch_first else 1)


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Sequences `(length, ...)`, packed."""
    lengths = [len(sequence) for sequence in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False
) -> list[Tensor]:
    """The first `lengths[i]` steps of each sequence of `(T, B, ...)`."""
    counts = lengths.tolist() if isinstance(lengths, Tensor) else lengths
    pairs = zip(padded_sequences.unbind(0 if batch_first else 1), counts, strict=True)
    return [sequence[:count].clone() for sequence, count in pairs]


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The sequences, in the order in which they were packed."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
