"""A restore in two stages: `stage` reads and checks all, and `commit` changes all or nothing."""

from __future__ import annotations

import copy
import warnings
from collections.abc import MutableMapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from nove.autograd.tensor import Tensor
from nove.distributed.team import Team
from nove.errors import CorruptFileError, MismatchError
from nove.optim.optimizer import Optimizer
from nove.optim.plain import plain
from nove.store import loading, reader
from nove.store.freezing import Flags, write_flags
from nove.store.interrupts import uninterrupted
from nove.store.lock import exclusive
from nove.store.nested import unpack
from nove.store.sources import FileSource
from nove.train.layout import Checkpoint, Manifest, file_name, part_key
from nove.train.naming import Names, by_number
from nove.train.parts import merge_parts
from nove.train.state import State
from nove.train.streams import read_streams, write_streams


class Staged(NamedTuple):
    """A checkpoint whose files are whole and whose stores fit. Nothing has changed yet."""

    path: Path
    manifest: Manifest
    plans: dict[str, loading.Plan]
    flags: dict[str, Flags]
    values: dict[str, Any]
    """What each value that is no store will be given."""


def stage_first(candidates: list[Checkpoint], state: State, damaged: set[str], run: Path) -> Staged:
    """Stage the first that is not damaged. The marks of those passed over go into `damaged`."""
    faults = []
    for checkpoint in candidates:
        try:
            with Team().together(f"restoring step {checkpoint.step}"):
                staged = stage(checkpoint, state)
        except CorruptFileError as error:
            faults.append(str(error))
            damaged.update([checkpoint.manifest.save] if checkpoint.manifest else [])
            continue
        for fault in faults:
            message = f"Passing over a damaged checkpoint, for step {checkpoint.step}: {fault}"
            warnings.warn(message, stacklevel=3)
        return staged
    listed = "".join(f"  {fault}\n" for fault in faults)
    raise CorruptFileError(f"No good checkpoint to restore in {run}.\n{listed}Nothing was loaded.")


def stage(checkpoint: Checkpoint, state: State) -> Staged:
    """Raises `CorruptFileError` for damage, and `MismatchError` if the state does not fit."""
    path, _, manifest, damage = checkpoint
    if manifest is None:
        raise CorruptFileError(damage)
    _check_keys(path, manifest.kinds, state.kinds())
    files = {key: open_file(path / file_name(key), manifest) for key in state.values}
    plans, flags = {}, {}
    for key, store in state.stores().items():
        saved = files.pop(key)
        request = loading.Request(store, FileSource(saved), saved.notes.root or "")
        plans[key], flags[key] = loading.prepare(request), saved.notes.extra["flags"]
    values = {key: unpack(file) for key, file in files.items()}
    names = [file_name(part_key(rank)) for rank in range(1, manifest.ranks)]
    parts = [unpack(open_file(path / name, manifest)) for name in names]
    manifest = manifest._replace(random=merge_parts(values, manifest.random, parts))
    return Staged(path, manifest, plans, flags, values)


def _check_keys(path: Path, saved: dict[str, str], ours: dict[str, str]) -> None:
    missing = [key for key in ours if key not in saved]
    mismatched = [key for key in ours if saved.get(key, ours[key]) != ours[key]]
    lines = [f"  {key}  not in the checkpoint\n" for key in missing]
    lines += [f"  {key}  saved {saved[key]}, given {ours[key]}\n" for key in mismatched]
    if lines:
        raise MismatchError(
            f"{path} does not fit this state; it holds {', '.join(saved)}.\n{''.join(lines)}"
            "Nothing was loaded.",
            missing,
            mismatched=mismatched,
        )


def open_file(path: Path, manifest: Manifest) -> reader.Saved:
    """One of a checkpoint's files. Raises `CorruptFileError` if it is absent or another's."""
    try:
        saved = reader.open_path(path)
    except FileNotFoundError:
        raise CorruptFileError(f"{path} is missing.") from None
    extra = saved.notes.extra
    if not isinstance(extra, dict) or extra.get("save") != manifest.save:
        raise CorruptFileError(f"{path} is not the file that was saved with this checkpoint.")
    return saved


def commit(staged: Staged, state: State) -> None:
    """Change everything, as one moment. What can refuse goes first, and is undone if any does."""
    kinds, names = staged.manifest.kinds, Names(state.stores())
    with exclusive(), uninterrupted(), ExitStack() as undo:
        undo.callback(write_streams, read_streams())
        # Optimizers lead, since a schedule expects to find the groups that it was saved with.
        for key in sorted(staged.values, key=lambda key: kinds[key] != "optimizer"):
            value, saved = state.values[key], staged.values[key]
            label = str(staged.path / file_name(key))
            if kinds[key] == "dict":
                undo.callback(_refill, value, dict(value))
                _refill(value, saved)
            elif kinds[key] == "optimizer":
                present = names.of_groups(key, value)
                kept = max(len(saved["param_groups"]), state.first_groups.get(key, len(present)))
                saved, added = by_number(saved, present[:kept], names, label)
                undo.callback(_put_back, value, *_backup(value), list(value.param_groups))
                del value.param_groups[kept:]
                for group in added:
                    value.add_param_group(group)
                _load(value, saved, label)
            else:
                undo.callback(_put_back, value, *_backup(value))
                _load(value, saved, label)
        if kinds.keys() == state.values.keys():
            write_streams(staged.manifest.random)
        loading.commit(list(staged.plans.values()))
        for key, plan in staged.plans.items():
            write_flags(plan.request.store, staged.flags[key])
            for tensor in plan.request.store.state_dict().values():
                tensor.grad = None  # as in a new process; it may be the NaN that is being undone
            state.trained.update(f"{key}.{name}" for name in plan.report.loaded)
        undo.pop_all()


def _load(value: Any, saved: Any, label: str) -> None:
    try:
        value.load_state_dict(saved)
    except Exception as error:
        error.add_note(f"While restoring {label}. Nothing was restored.")
        raise


def _refill(target: MutableMapping[Any, Any], values: dict[Any, Any]) -> None:
    target.clear()
    target.update(values)


def _backup(value: Any) -> tuple[Any, dict[str, Any]]:
    attributes = dict(getattr(value, "__dict__", {}))  # first, as `state_dict` may change them
    return copy.deepcopy(plain(Team().own_state_dict(value), Tensor.detach)), attributes


def _put_back(
    value: Any, state: Any, attributes: dict[str, Any], groups: list[Any] | None = None
) -> None:
    """Loading undoes what was changed in place, and the attributes what loading itself sets."""
    if isinstance(value, Optimizer) and groups is not None:
        value.param_groups[:] = groups
    with suppress(Exception):  # it may be the one that refuses every state
        value.load_state_dict(state)
    if hasattr(value, "__dict__"):
        _refill(vars(value), attributes)
