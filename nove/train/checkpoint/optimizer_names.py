"""An optimizer's state by dotted parameter name, so that the order of declaration is no matter."""

from __future__ import annotations

import warnings
from collections.abc import Container, Iterable, Mapping
from typing import Any

from nove.distributed.ranks import Ranks
from nove.errors import MismatchError, StoreError
from nove.optim.optimizer import Group, Optimizer, saves_itself, wrapped_optimizers
from nove.optim.order import WRAPPED, is_optimizer_state, reordered
from nove.store import ParamStore


class TensorNames:
    """The tensors of the stores in a state, each called "<key>.<dotted name>"."""

    def __init__(self, stores: Mapping[str, ParamStore]) -> None:
        self.tensors = {
            f"{key}.{name}": tensor
            for key, store in stores.items()
            for name, tensor in store.state_dict().items()
        }
        self.by_id = {id(tensor): name for name, tensor in reversed(self.tensors.items())}

    def of_groups(self, key: str, optimizer: Optimizer) -> list[list[str]]:
        """The names of each group's parameters."""
        groups = [group["params"] for group in optimizer.param_groups]
        for number, params in enumerate(groups):
            for place, param in enumerate(params):
                if id(param) not in self.by_id:
                    raise StoreError(
                        f"Cannot name parameter {place} of group {number} in {key!r}, of shape "
                        f"{tuple(param.shape)}: it is in no Module or store of the state. Add the "
                        "one that holds it."
                    )
        return [[self.by_id[id(param)] for param in params] for params in groups]

    def usual(self, name: str) -> str:
        """The name that `of_groups` gives the tensor, which may be tied and have several."""
        return self.by_id[id(self.tensors[name])] if name in self.tensors else name


def by_name(key: str, optimizer: Optimizer, names: TensorNames) -> dict[str, Any]:
    """`optimizer.state_dict()`, with names for the parameters' numbers."""
    saved, named = Ranks().own_state_dict(optimizer), names.of_groups(key, optimizer)
    if not is_optimizer_state(saved):
        raise StoreError(
            f'Cannot name the state of {key!r}: its state_dict() lacks "state" or "param_groups". '
            "Return super().state_dict(), with any entries of your own added to it."
        )
    if not saves_itself(optimizer):
        for name, inner in wrapped_optimizers(optimizer).items():
            names.of_groups(f"{key}.{name}", inner)  # or it steps tensors that nothing saves
    pairs = zip(saved["param_groups"], named, strict=True)
    name_of = {n: name for g, own in pairs for n, name in zip(g["params"], own, strict=True)}
    return _renumbered(saved, name_of)


def by_number(
    saved: dict[str, Any], present: list[list[str]], names: TensorNames, label: str
) -> tuple[dict[str, Any], list[Group]]:
    """Undo `by_name` for an optimizer whose groups hold `present`; also the groups it lacks."""
    usual = {name: names.usual(name) for group in saved["param_groups"] for name in group["params"]}
    saved = _renumbered(saved, usual)
    theirs = [group["params"] for group in saved["param_groups"]]
    _check_groups(theirs, present, names, label)
    added = [
        {**group, "params": [names.tensors[name] for name in group["params"]]}
        for group in saved["param_groups"][len(present) :]
    ]
    ours = [*present, *theirs[len(present) :]]
    saved = reordered(saved, theirs, ours)
    for group in saved["param_groups"][: len(present)]:
        group.pop("param_names", None)
    order = dict.fromkeys(name for group in ours for name in group)
    return _renumbered(saved, {name: number for number, name in enumerate(order)}), added


def with_frozen(
    saved: dict[str, Any], present: list[list[str]], frozen: Container[str], label: str
) -> dict[str, Any]:
    """`saved`, with those of `present` that it lacks because they were `frozen` at the time."""
    groups = list(saved["param_groups"])
    known, joined = {name for group in groups for name in group["params"]}, []
    for place, (group, own) in enumerate(zip(groups, present, strict=False)):
        if more := [name for name in own if name in frozen and name not in known]:
            options = {key: value for key, value in group.items() if key != "param_names"}
            groups[place] = {**options, "params": [*group["params"], *more]}
            joined += more
    if joined:
        warnings.warn(
            f"{label} lacks {len(joined)} of this optimizer's parameters, such as {joined[0]!r}, "
            "which were frozen when it was saved. They get no optimizer state.",
            stacklevel=2,
        )
    return {**saved, "param_groups": groups}


def _renumbered(saved: Mapping[str, Any], new: Mapping[Any, Any]) -> dict[str, Any]:
    """A state_dict in which each parameter has its `new` key."""

    def keys(old: Iterable[Any]) -> list[Any]:
        return [new.get(key, key) for key in old]

    result = {
        **saved,
        "state": dict(zip(keys(saved["state"]), saved["state"].values(), strict=True)),
        "param_groups": [{**g, "params": keys(g["params"])} for g in saved["param_groups"]],
    }
    if WRAPPED in saved:
        result[WRAPPED] = {
            name: {**entry, "params": [keys(group) for group in entry["params"]]}
            for name, entry in saved[WRAPPED].items()
        }
    return result


def _check_groups(
    theirs: list[list[str]], ours: list[list[str]], names: TensorNames, label: str
) -> None:
    missing, unexpected, lines = [], [], []
    for number in range(max(len(theirs), len(ours))):
        saved = theirs[number] if number < len(theirs) else []
        own = ours[number] if number < len(ours) else [n for n in saved if n in names.tensors]
        only_own, only_saved = sorted({*own} - {*saved}), sorted({*saved} - {*own})
        lines += [f"  group {number}  {name}  only in the optimizer\n" for name in only_own]
        lines += [f"  group {number}  {name}  only in the file\n" for name in only_saved]
        missing += only_own
        unexpected += only_saved
    if lines:
        more = f"  and {len(lines) - 20} more\n" if len(lines) > 20 else ""
        raise MismatchError(
            f"{label} does not fit this optimizer.\n{''.join(lines[:20])}{more}Nothing was loaded. "
            "Build the optimizer as it was when the run began, or leave it out of the restore.",
            missing,
            unexpected,
        )
