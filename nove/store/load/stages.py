"""The one path by which a store is filled: open, rename, match, verify, commit, hooks.

`load`, `transfer`, `load_state_dict` and a restore differ only in their `LoadRequest`.
`prepare` does all that can fail and changes nothing; `commit` takes any number of prepared loads
as one change.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from nove.autograd.modes import no_grad
from nove.autograd.parameter import is_lazy
from nove.autograd.tensor import Tensor, array_of, array_to_write, wrap
from nove.autograd.views import overlaps_itself
from nove.backend import devices
from nove.backend.dtypes import Array
from nove.backend.lock import exclusive
from nove.backend.signals import uninterrupted
from nove.errors import ArgumentError, DTypeError
from nove.store.files.format import checksum
from nove.store.load.advice import mismatch_error
from nove.store.load.match import Match, Misfit, fit, lazy_target, match_names, same_values
from nove.store.load.regroup import is_rule, regroup
from nove.store.load.rename import Renaming, rename_keys
from nove.store.load.report import LoadReport
from nove.store.load.source import Source, read_array
from nove.store.moves import Move
from nove.store.patterns import Patterns, as_list, join, matches, select
from nove.store.tree import Store, all_tensors, walk


class LoadRequest(NamedTuple):
    """What to load into which store. The options are those of `load` and `transfer`."""

    store: Store
    source: Source
    prefix: str = ""
    rename: Renaming | None = None
    convert: Mapping[Patterns, Callable[..., Any]] | None = None
    skip: Patterns = ()
    strict: bool = True
    device: devices.DeviceLike = None
    hook: Callable[..., object] | None = None
    may_be_empty: bool = True
    """Whether a store with no tensors may be filled with nothing."""


class Write(NamedTuple):
    """Values that fit the array which these tensors all held when the load was prepared."""

    tensors: list[Tensor]
    target: Array
    value: Array


class Plan(NamedTuple):
    """A load that has been checked and staged, and has yet to change anything."""

    request: LoadRequest
    writes: list[Write]
    move: Move
    report: LoadReport


def run(request: LoadRequest) -> LoadReport:
    """Carry out one load."""
    # A move also copies gradients and unsaved buffers, which must not change before the commit.
    with nullcontext() if request.device is None else exclusive():
        (plan,) = commit([prepare(request)])
    run_hooks(plan.request)
    return plan.report


def prepare(request: LoadRequest) -> Plan:
    """Rename, match, verify and stage. A file is read with the lock released."""
    if request.hook is not None and not callable(request.hook):
        raise ArgumentError(f"hook must be a function of (path, store), not {request.hook!r}.")
    device = None if request.device is None else devices.as_device(request.device)
    source, keys = _renamed(request)
    with exclusive() if source._live else nullcontext():
        with exclusive():  # halfway through a move, tied tensors would look untied
            tensors = all_tensors(request.store)
            match = match_names(keys, tensors, request.skip)
        wanted = [keys[name] for group in match.filled for name in group if name in keys]
        source.verify(key for key in wanted if key not in source.omitted)
        values = _Values(request, source, keys, tensors)
        for group in match.filled:
            values.add(group)
    _refuse_mismatch(request, match, values.misfits, (len(keys), len(tensors)))
    writes, move = _stage(request.store, values.writes, device)
    skipped = match.skipped + values.held
    report = LoadReport(values.loaded, skipped, match.missing, match.unexpected, values.cast)
    return Plan(request, writes, move, report)


def _renamed(request: LoadRequest) -> tuple[Source, dict[str, str]]:
    """The source with what `convert` splits and joins, and its key for each new name."""
    rules = {} if request.convert is None else request.convert
    if not isinstance(rules, Mapping) or not all(map(callable, rules.values())):
        raise ArgumentError("convert must be {pattern: function from tensor to tensor}.")
    source, keys = request.source, rename_keys(request.source, request.prefix, request.rename)
    for rule in filter(is_rule, rules):
        source, keys = regroup(source, keys, str(rule), rules[rule])
    return source, keys


class _Values:
    """Reads, converts and casts the values for each tensor, and notes those that do not fit."""

    def __init__(
        self, request: LoadRequest, source: Source, keys: dict[str, str], tensors: dict[str, Tensor]
    ) -> None:
        self._source, self._keys, self._tensors = source, keys, tensors
        rules = (request.convert or {}).items()
        self._conversions = [(select(key, keys), f) for key, f in rules if not is_rule(key)]
        self.writes: list[Write] = []
        self.misfits: list[Misfit] = []
        self.loaded: list[str] = []
        self.cast: list[str] = []
        self.held: list[str] = []  # left out of the source, and the same in the store

    def add(self, group: list[str]) -> None:
        """Find the values for the tensor that has these names."""
        source, target = self._source, array_of(self._tensors[group[0]])
        values: dict[str, Array] = {}
        was_cast = False
        for name in filter(self._keys.__contains__, group):
            if self._keys[name] in source.omitted:
                self._check_held(name, target)
                continue
            offered, tensor = self._read(name), self._tensors[name]
            like = lazy_target(tensor, offered.shape) if is_lazy(tensor) else target
            value = fit(name, offered, like, source._kind)
            if isinstance(value, Misfit):
                self.misfits.append(value)
            else:
                was_cast |= value is not offered
                values[name] = value.copy() if source._live and value is offered else value
        if values:
            value = self._agreed(values)
            self.writes.append(Write([self._tensors[name] for name in group], target, value))
            self.loaded += group
            self.cast += group if was_cast else ()

    def _read(self, name: str) -> Array:
        value = read_array(self._source, self._keys[name])
        for names, function in self._conversions:
            if name in names:
                with no_grad():
                    result = function(wrap(value.copy()))
                if not isinstance(result, Tensor):
                    raise DTypeError(f"convert gave {name!r} a {type(result).__name__}, no tensor.")
                value = array_of(result).copy()  # the function may have returned a live tensor
        return value

    def _check_held(self, name: str, target: Array) -> None:
        key = self._keys[name]
        if checksum(key, target) == self._source.omitted[key]:
            self.held.append(name)
        else:
            detail = "was saved as frozen, without its values, and the store has others"
            if name.endswith(("weight_nf4", "weight_sf4")):
                detail += '; if nove 0.1 saved it, quantize with scales="absmax"'
            self.misfits.append(Misfit(name, "changed", detail))

    def _agreed(self, values: dict[str, Array]) -> Array:
        (first, value), *others = values.items()
        for name, other in others:
            if not same_values(value, other):
                detail = (
                    f"to {first} in the store, but has other values in the {self._source._kind}"
                )
                self.misfits.append(Misfit(name, "tied", detail))
        return value


def _refuse_mismatch(
    request: LoadRequest, match: Match, misfits: list[Misfit], counts: tuple[int, int]
) -> None:
    loads_nothing = not match.filled and (counts[1] > 0 or not request.may_be_empty)
    if misfits or loads_nothing or (request.strict and (match.missing or match.unexpected)):
        raise mismatch_error(request.source, request.prefix, counts, match, misfits)


def _stage(
    store: Store, writes: list[Write], device: devices.device | None
) -> tuple[list[Write], Move]:
    """Split the writes into those made in place and those that need new memory."""
    in_place, move = [], Move()
    for write in writes:
        home = devices.device_of(write.target)
        if device in (None, home) and _writable(write.target) and not is_lazy(write.tensors[0]):
            in_place.append(write)
            continue
        array = devices.move(write.value, device or home)
        array = array.copy() if array is write.value else array
        for tensor in write.tensors:
            move.assign(tensor, array)
    if device is not None:
        move.convert(all_tensors(store, transient=True).values(), lambda tensor: tensor.to(device))
    return in_place, move


def _writable(array: Array) -> bool:
    return getattr(array.flags, "writeable", True) and not overlaps_itself(array)


def commit(plans: Sequence[Plan]) -> list[Plan]:
    """Make prepared loads happen as one moment, and return them as they were carried out."""
    with exclusive():
        current = [plan if _is_current(plan) else prepare(plan.request) for plan in plans]
        with uninterrupted():
            for plan in current:
                for tensors, target, value in plan.writes:
                    for tensor in tensors:
                        array_to_write(tensor)
                    target[...] = devices.move(value, devices.device_of(target))
                plan.move.commit()
                mark_loaded(plan.request.store, plan.report.loaded)
    return current


def mark_loaded(root: Store, names: Iterable[str]) -> None:
    """Note which stores hold loaded values, and not those that they were initialised with."""
    paths = {name.rpartition(".")[0] for name in names}
    for path, store in walk(root):
        if path in paths:
            store._loaded = True


def _is_current(plan: Plan) -> bool:
    """Whether no other thread has given the tensors other memory since `prepare`."""
    in_place = all(array_of(t) is write.target for write in plan.writes for t in write.tensors)
    return in_place and plan.move.is_current()


def run_hooks(request: LoadRequest) -> None:
    """After the commit: each store's registered hooks and then the request's, parents first."""
    root, skip = request.store, as_list(request.skip)
    for path, store in list(walk(root, once=True)):
        hooks = list(store._load_hooks)
        if hooks and path and any(matches(pattern, path) for pattern in skip):
            hooks = []
        for hook in hooks if request.hook is None else [*hooks, request.hook]:
            hook(join(root.name, path), store)
