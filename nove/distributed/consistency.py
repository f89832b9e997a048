"""Refusing models that differ between ranks, by the names of the tensors that differ."""

from __future__ import annotations

from nove.autograd.tensor import Tensor
from nove.distributed.channel import Channel, name_ranks
from nove.distributed.flat import describe, fingerprint
from nove.errors import MismatchError

_MAX_LINES = 20


def _outline(tensors: dict[str, Tensor]) -> dict[str, str]:
    first_names: dict[Tensor, str] = {}
    outline = {}
    for name, tensor in tensors.items():
        first = first_names.setdefault(tensor, name)
        role = "trained" if tensor.requires_grad else "not trained"
        outline[name] = f"{describe(tensor)}, {role}" if first == name else f"tied to {first}"
    return outline


def check_alike(channel: Channel, tensors: dict[str, Tensor]) -> None:
    """Raise `MismatchError` on every rank unless all have the same tensors, but for the values."""
    ours = _outline(tensors)
    checksums = channel.gather_values(fingerprint(f"{name} {what}" for name, what in ours.items()))
    odd = [rank for rank, checksum in enumerate(checksums) if checksum != checksums[0]]
    if odd:
        outlines = channel.gather_values(ours if channel.rank in (0, odd[0]) else None)
        raise _mismatch(outlines[0], outlines[odd[0]], odd)


def _mismatch(first: dict[str, str], other: dict[str, str], odd: list[int]) -> MismatchError:
    names = [name for name in {**first, **other} if first.get(name) != other.get(name)]
    lines = [
        f"  {name}  rank 0: {first.get(name, 'absent')}; rank {odd[0]}: {other.get(name, 'absent')}"
        for name in names[:_MAX_LINES]
    ]
    if names[_MAX_LINES:]:
        lines.append(f"  and {len(names) - _MAX_LINES} more")
    if not names:
        ours, theirs = next(pair for pair in zip(first, other, strict=True) if pair[0] != pair[1])
        lines.append(f"  the order: rank 0 has {ours} where rank {odd[0]} has {theirs}")
    listed = "\n".join(lines)
    return MismatchError(
        f"The model on {name_ranks(odd)} differs from the one on rank 0.\n{listed}\n"
        "Every rank must build the same model, and freeze the same parts.",
        missing=[name for name in names if name not in other],
        unexpected=[name for name in names if name not in first],
        mismatched=[name for name in names if name in first and name in other],
    )
