"""A saved optimizer state, for an optimizer that lists the same parameters in another order."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nove.autograd.tensor import Tensor
from nove.backend.trees import leaves
from nove.errors import MismatchError

WRAPPED = "wrapped_optimizers"
"""The key of a state_dict under which each inner optimizer has its `params` and `state_dict`."""

_FLAT = "prev_flat_grad"
"""The key by which L-BFGS's state is known, in nove, in PyTorch and in versions derived from it."""

Groups: TypeAlias = Sequence[Sequence[Hashable]]


def is_optimizer_state(value: object) -> bool:
    """Whether `value` is laid out as `Optimizer.state_dict` lays it out."""
    return isinstance(value, Mapping) and {"state", "param_groups"} <= value.keys()


def reordered(saved: Mapping[str, Any], theirs: Groups, ours: Groups) -> dict[str, Any]:
    """`saved`, whose groups held `theirs`, for groups that hold the same parameters as `ours`.

    A load pairs a group's numbers with its parameters in order, so only those lists change.
    """
    if list(map(list, theirs)) == list(map(list, ours)):
        return dict(saved)
    if any(isinstance(each, Mapping) and _FLAT in each for each in saved["state"].values()):
        raise MismatchError(
            "The optimizer lists its parameters in another order than when it was saved, and its "
            "state has all of them in one vector. Nothing was loaded. List the parameters in the "
            "order that they had."
        )
    result, sizes = dict(saved), list(map(len, theirs))
    result["param_groups"] = []
    for group, old, new in zip(saved["param_groups"], theirs, ours, strict=True):
        place = {param: number for number, param in enumerate(old)}
        lists = [key for key in ("params", "param_names") if key in group]
        moved = {key: [group[key][place[param]] for param in new] for key in lists}
        result["param_groups"].append({**group, **moved})
    for key in saved.keys() - {"state", "param_groups", WRAPPED}:
        value = saved[key]
        if is_optimizer_state(value) and [len(g["params"]) for g in value["param_groups"]] == sizes:
            result[key] = reordered(value, theirs, ours)
        elif any(isinstance(leaf, Tensor | np.ndarray) for leaf in leaves(value)):
            raise MismatchError(
                f"The optimizer lists its parameters in another order than when it was saved, and "
                f"the tensors under {key!r} in its state have no names. Nothing was loaded. List "
                "the parameters in the order that they had."
            )
    return result


def match_names(saved: Mapping[str, Any], groups: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """`saved` in the order of `groups`, if both have names. Renamed parameters go by position."""
    theirs = [_saved_names(group) for group in saved["param_groups"]]
    ours = [list(group.get("param_names", ())) for group in groups]
    if not all(
        len(set(old)) == len(set(new)) == len(group["params"])
        for old, new, group in zip(theirs, ours, groups, strict=True)
    ):
        return dict(saved)
    if list(map(set, theirs)) == list(map(set, ours)):
        return reordered(saved, theirs, ours)
    old, new = ([name for names in side for name in names] for side in (theirs, ours))
    changed = [pair for pair in zip(old, new, strict=True) if pair[0] != pair[1]]
    if moved := sorted({name for name, _ in changed} & {name for _, name in changed}):
        raise MismatchError(
            f"The state does not fit this optimizer: {moved[0]!r} has another place in it, and its "
            "groups hold other names. Nothing was loaded. Group the parameters as they were.",
            mismatched=moved,
        )
    return dict(saved)


def _saved_names(group: Mapping[str, Any]) -> list[str]:
    """A checkpoint's file has "<key of the store>.<name>" in the place of each number."""
    keys = [key.partition(".")[2] for key in group["params"] if isinstance(key, str)]
    return list(group.get("param_names", keys))
