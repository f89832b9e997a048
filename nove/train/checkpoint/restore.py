"""A restore in two stages: `stage` reads and checks all, and `commit` changes all or nothing."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from nove.autograd.tensor import Tensor
from nove.backend.lock import exclusive
from nove.backend.signals import uninterrupted
from nove.data.seeds import read_streams, write_streams
from nove.distributed.ranks import Ranks
from nove.errors import CorruptFileError, MismatchError
from nove.nn import Module
from nove.nn.overrides import backup
from nove.optim import optimizer as optimizers
from nove.optim.optimizer import Optimizer, refill
from nove.optim.plain import plain
from nove.store.files import layout, reader
from nove.store.files.layout import BASE_KINDS, Checkpoint, Manifest, file_name, part_key
from nove.store.files.nested import unpack
from nove.store.files.storage import AnyPath
from nove.store.flags import Flags, write_flags
from nove.store.load import stages
from nove.store.load.source import FileSource
from nove.store.tree import all_tensors
from nove.train.checkpoint.extra_state import changes_state_dict, has_loader, load_state, read_state
from nove.train.checkpoint.optimizer_names import TensorNames, by_number, with_frozen
from nove.train.checkpoint.rank_state import merge_parts
from nove.train.checkpoint.state import CheckpointState


class Staged(NamedTuple):
    """A checkpoint whose files are whole and whose stores fit. Nothing has changed yet."""

    path: AnyPath
    manifest: Manifest
    plans: dict[str, stages.Plan]
    flags: dict[str, Flags]
    values: dict[str, Any]
    """What each value that is no store will be given."""
    modules: dict[str, tuple[stages.LoadRequest, dict[str, Any]]]
    """The state_dicts for Modules' own loaders. They may resize tensors, so have no plan yet."""


def stage_first(
    candidates: list[Checkpoint], state: CheckpointState, damaged: set[str], run: AnyPath
) -> Staged:
    """Stage the first that is not damaged. The IDs of those passed over go into `damaged`."""
    faults = []
    for checkpoint in candidates:
        try:
            with Ranks().together(f"restoring step {checkpoint.step}"):
                staged = stage(checkpoint, state)
        except CorruptFileError as error:
            if any(Ranks().gather("looking for a live writer", layout.has_moved(checkpoint))):
                raise layout.MovedError(str(error)) from None
            faults.append(str(error))
            damaged.update([checkpoint.manifest.save] if checkpoint.manifest else [])
            continue
        for fault in faults:
            message = f"Passing over a damaged checkpoint, for step {checkpoint.step}: {fault}"
            warnings.warn(message, stacklevel=4)
        return staged
    listed = "".join(f"  {fault}\n" for fault in faults)
    raise CorruptFileError(f"No good checkpoint to restore in {run}.\n{listed}Nothing was loaded.")


def stage(checkpoint: Checkpoint, state: CheckpointState) -> Staged:
    """Raises `CorruptFileError` for damage, and `MismatchError` if the state does not fit."""
    path, _, manifest, damage = checkpoint
    if manifest is None:
        raise CorruptFileError(damage)
    kinds = {key: BASE_KINDS.get(kind, kind) for key, kind in manifest.kinds.items()}
    _check_keys(path, kinds, state.kinds())
    files = {key: open_file(path / file_name(key), manifest) for key in state.values}
    plans, flags, modules = {}, {}, {}
    for key, store in state.stores().items():
        saved = files.pop(key)
        source = FileSource(saved) if state.base is None else state.base.source(key, store, saved)
        request = stages.LoadRequest(store, source, saved.notes.root or "")
        value, flags[key] = state.values[key], saved.notes.extra["flags"]
        if isinstance(value, Module) and "entries" in saved.notes.extra:
            modules[key] = request, read_state(saved, value)
            continue
        plans[key] = stages.prepare(request)
        if has_loader(value) and changes_state_dict(value):
            message = f"{saved.label} holds only tensors, not what state_dict() adds to them."
            warnings.warn(f"{message} Those values are not restored.", stacklevel=5)
    values = {key: unpack(file) for key, file in files.items()}
    names = [file_name(part_key(rank)) for rank in range(1, manifest.ranks)]
    parts = [unpack(open_file(path / name, manifest)) for name in names]
    manifest = manifest._replace(kinds=kinds, random=merge_parts(values, manifest.random, parts))
    return Staged(path, manifest, plans, flags, values, modules)


def _check_keys(path: AnyPath, saved: dict[str, str], ours: dict[str, str]) -> None:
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


def open_file(path: AnyPath, manifest: Manifest) -> reader.Saved:
    """One of a checkpoint's files. Raises `CorruptFileError` if it is absent or another's."""
    try:
        saved = reader.open_path(path)
    except FileNotFoundError:
        raise CorruptFileError(f"{path} is missing.") from None
    extra = saved.notes.extra
    if not isinstance(extra, dict) or extra.get("save") != manifest.save:
        raise CorruptFileError(f"{path} is not the file that was saved with this checkpoint.")
    return saved


def commit(staged: Staged, state: CheckpointState) -> None:
    """Change everything, as one moment. What can refuse goes first, and is undone if any does."""
    kinds = staged.manifest.kinds
    with exclusive(), uninterrupted(), ExitStack() as undo:
        undo.callback(write_streams, read_streams())
        for key, (request, saved) in staged.modules.items():
            undo.callback(backup(state.values[key]))
            with _noting(request.source.label):
                load_state(state.values[key], saved)
            staged.plans[key] = stages.prepare(request)
        for plan in staged.plans.values():
            plan.move.commit_lazy(undo)  # an optimizer's state is compared with their shapes
        names = TensorNames(state.stores())
        # Optimizers lead, since a schedule expects to find the groups that it was saved with.
        for key in sorted(staged.values, key=lambda key: kinds[key] != "optimizer"):
            value, saved = state.values[key], staged.values[key]
            label = str(staged.path / file_name(key))
            if kinds[key] == "dict":
                undo.callback(refill, value, dict(value))
                refill(value, saved)
                continue
            if kinds[key] == "optimizer":
                present = names.of_groups(key, value)
                kept = max(len(saved["param_groups"]), state.first_groups.get(key, len(present)))
                saved = with_frozen(saved, present, _frozen(staged.flags), label)
                saved, added = by_number(saved, present[:kept], names, label)
                undo.callback(optimizers.backup(value))
                if optimizers.saves_itself(value):
                    undo.callback(_backup(value))
                _drop_groups(value, kept)
                for group in added:
                    value.add_param_group(group)
            else:
                undo.callback(_backup(value))
            with _noting(label):
                value.load_state_dict(saved)
        if state.resumes or kinds.keys() == state.values.keys():
            write_streams(staged.manifest.random)
        stages.commit(list(staged.plans.values()))
        for key, plan in staged.plans.items():
            write_flags(plan.request.store, staged.flags[key])
            for tensor in all_tensors(plan.request.store).values():
                tensor.grad = None  # as in a new process; it may be the NaN that is being undone
            state.trained.update(f"{key}.{name}" for name in plan.report.loaded)
        undo.pop_all()


def _frozen(flags: dict[str, Flags]) -> set[str]:
    """The parameters that needed no gradient at the save, as `TensorNames` calls them."""
    needs = {key: own["requires_grad"].items() for key, own in flags.items()}
    return {f"{key}.{name}" for key, own in needs.items() for name, trained in own if not trained}


def _drop_groups(optimizer: Optimizer, kept: int) -> None:
    """Remove the groups after the first `kept`, also from the optimizers that it wraps."""
    dropped = [set(group["params"]) for group in optimizer.param_groups[kept:]]
    del optimizer.param_groups[kept:]
    for inner in optimizers.with_wrapped(optimizer)[1:]:
        inner.param_groups[:] = [g for g in inner.param_groups if set(g["params"]) not in dropped]


@contextmanager
def _noting(label: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"While restoring {label}. Nothing was restored.")
        raise


def _backup(value: Any) -> Callable[[], None]:
    """A function that undoes a load into `value`."""
    attributes = dict(getattr(value, "__dict__", {}))  # first, as `state_dict` may change them
    state = copy.deepcopy(plain(Ranks().own_state_dict(value), Tensor.detach))
    groups = list(value.param_groups) if isinstance(value, Optimizer) else None

    def undo() -> None:
        # Loading undoes what was changed in place, and the attributes what loading itself sets.
        if groups is not None:
            value.param_groups[:] = groups
        with suppress(Exception):  # it may be the one that refuses every state
            value.load_state_dict(state)
        refill(getattr(value, "__dict__", {}), attributes)

    return undo
