"""The one path by which a store is filled: open, rename, match, verify, commit, hooks.

`load`, `transfer`, `load_state_dict` and a restore differ only in their `LoadRequest`.
`prepare` does all that can fail and changes nothing; `commit` takes any number of prepared loads
as one change.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from nove.autograd.modes import no_grad
from nove.autograd.parameter import is_lazy
from nove.autograd.tensor import Tensor, array_of, array_to_write, dtype_of, wrap
from nove.autograd.views import overlaps_itself
from nove.backend import devices
from nove.backend.dtypes import Array, is_inexact
from nove.backend.lock import exclusive
from nove.backend.meta import MetaArray, is_meta
from nove.backend.signals import uninterrupted
from nove.errors import ArgumentError, CorruptFileError, DTypeError
from nove.store.files.format import checksum
from nove.store.files.system import mapping_of, release_pages
from nove.store.load.advice import mismatch_error
from nove.store.load.match import Match, Misfit, lazy_target, match_names, misfit, same_values
from nove.store.load.pieces import cast, copy_into, copy_of
from nove.store.load.regroup import is_rule, regroup
from nove.store.load.rename import Renaming, rename_keys
from nove.store.load.report import LoadReport
from nove.store.load.source import Source, read_array
from nove.store.load.unfilled import warn_of_unfilled
from nove.store.moves import Move
from nove.store.patterns import Patterns, as_list, join, matches, select
from nove.store.tree import Store, all_tensors, walk

_BATCHES = 32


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
    assign: bool = False
    """Whether the tensors take the source's own memory, with its dtype and device."""
    postponed: Collection[str] = ()
    """Meta tensors that are checked like the others, but left for `on_demand` to fill."""


class Write(NamedTuple):
    """Values that, once cast, fit the array which these tensors held when the load was prepared."""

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
        values, staging = _Values(request, source, keys, tensors), _Staging(request, source, device)
        fails = request.strict and (match.missing or match.unexpected)
        for group, value in values.for_groups(match.filled):
            if not (fails or values.misfits or all(name in request.postponed for name in group)):
                staging.add([tensors[name] for name in group], value)
    _refuse_mismatch(request, match, values.misfits, (len(keys), len(tensors)))
    staging.move_the_rest()
    skipped = match.skipped + values.held
    report = LoadReport(values.loaded, skipped, match.missing, match.unexpected, values.cast)
    return Plan(request, staging.writes, staging.move, report)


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
    """Verifies, reads and converts the values for each tensor, and notes those that do not fit."""

    def __init__(
        self, request: LoadRequest, source: Source, keys: dict[str, str], tensors: dict[str, Tensor]
    ) -> None:
        self._request, self._source, self._keys, self._tensors = request, source, keys, tensors
        rules = (request.convert or {}).items()
        self._conversions = [(select(key, keys), f) for key, f in rules if not is_rule(key)]
        self.misfits: list[Misfit] = []
        self.loaded: list[str] = []
        self.cast: list[str] = []
        self.held: list[str] = []  # left out of the source, and the same in the store

    def for_groups(self, groups: list[list[str]]) -> Iterator[tuple[list[str], Array]]:
        """The names of each tensor that fits, with its values, which are not yet cast.

        A load that allocates or casts goes batch by batch, so that little of a file is resident.
        """
        frugal = not self._source._live and not all(map(self._is_plain_copy, groups))
        for batch in self._batches(groups) if frugal else [groups]:
            try:
                self._verify(batch)
            except CorruptFileError:
                self._verify(groups)  # for an error that names all the damage
                raise
            for group in batch:
                if (value := self._find(group)) is not None:
                    yield group, value
                    if frugal:
                        release_pages(value)

    def _stored_keys(self, group: list[str]) -> list[str]:
        keys = (self._keys[name] for name in group if name in self._keys)
        return [key for key in keys if key not in self._source.omitted]

    def _verify(self, groups: list[list[str]]) -> None:
        self._source.verify(key for group in groups for key in self._stored_keys(group))

    def _is_plain_copy(self, group: list[str]) -> bool:
        tensor, opened = self._tensors[group[0]], self._request.source
        keys = (key for key in self._stored_keys(group) if key in opened)
        return not tensor.is_meta and all(opened.info(key).dtype is tensor.dtype for key in keys)

    def _batches(self, groups: list[list[str]]) -> list[list[list[str]]]:
        sizes = [array_of(self._tensors[group[0]]).nbytes for group in groups]
        batches: list[list[list[str]]] = []
        room, capacity = -1, sum(sizes) // _BATCHES
        for group, size in zip(groups, sizes, strict=True):
            if size > room:
                batches.append([])
                room = capacity
            batches[-1].append(group)
            room -= size
        return batches

    def _find(self, group: list[str]) -> Array | None:
        """The values for the tensor that has these names."""
        tensor = self._tensors[group[0]]
        target, side = array_of(tensor), self._source._kind
        values: dict[str, Array] = {}
        for name in filter(self._keys.__contains__, group):
            if self._keys[name] in self._source.omitted:
                self._check_held(name, target)
                continue
            value = self.read(name)
            if is_lazy(tensor):
                target = lazy_target(tensor, value.shape)
            if self._request.assign and (is_inexact(value.dtype) or not tensor.requires_grad):
                target = MetaArray(target.shape, value.dtype)
            if is_meta(value):
                self.misfits.append(Misfit(name, "no values", f"on the meta device in the {side}"))
            elif problem := misfit(name, value, target, side):
                self.misfits.append(problem)
            else:
                values[name] = value
        if not values:
            return None
        self.loaded += group
        self.cast += group if any(x.dtype != target.dtype for x in values.values()) else ()
        return self._agreed(values, target)

    def read(self, name: str) -> Array:
        """What the source has for this name, converted."""
        value = read_array(self._source, self._keys[name])
        for names, function in self._conversions:
            if name in names:
                with no_grad():
                    result = function(wrap(copy_of(value, value.dtype, devices.device_of(value))))
                if not isinstance(result, Tensor):
                    raise DTypeError(f"convert gave {name!r} a {type(result).__name__}, no tensor.")
                value = array_of(result).copy()  # the function may have returned a live tensor
        return value

    def _check_held(self, name: str, target: Array) -> None:
        key = self._keys[name]
        if is_meta(target):
            detail = "was saved as frozen, without its values; load the base model first"
            self.misfits.append(Misfit(name, "no values", detail))
        elif checksum(key, target) == self._source.omitted[key]:
            self.held.append(name)
        else:
            detail = "was saved as frozen, without its values, and the store has others"
            if name.endswith(("weight_nf4", "weight_sf4")):
                detail += '; if nove 0.1 saved it, quantize with scales="absmax"'
            self.misfits.append(Misfit(name, "changed", detail))

    def _agreed(self, values: dict[str, Array], target: Array) -> Array:
        (first, value), *others = values.items()
        for name, other in others:
            identical = value.dtype == other.dtype and same_values(value, other)
            if not (identical or same_values(cast(value, target.dtype), cast(other, target.dtype))):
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


class _Staging:
    """The writes that will be made in place, and new memory for the tensors that need it."""

    def __init__(self, request: LoadRequest, source: Source, device: devices.device | None) -> None:
        self._request, self._live, self._device = request, source._live, device
        self.writes: list[Write] = []
        self.move = Move()

    def add(self, tensors: list[Tensor], value: Array) -> None:
        """Plan to give these values to tensors that share one array."""
        target, origin = array_of(tensors[0]), devices.device_of(value)
        home = devices.device_of(target)
        where = _destination(self._request, home)
        if self._request.assign:
            array = value if _writable(value) else copy_of(value, value.dtype, origin)
        elif where != home or is_meta(target) or is_lazy(tensors[0]) or not _writable(target):
            array = copy_of(value, target.dtype, where)
        else:
            # The cast waits for the commit, unless making it now leaves less memory in use.
            if self._live or (value.itemsize > target.itemsize and mapping_of(value) is None):
                value = copy_of(value, target.dtype, origin)
            self.writes.append(Write(tensors, target, value))
            return
        for tensor in tensors:
            self.move.assign(tensor, array)

    def move_the_rest(self) -> None:
        """Plan to take what the load does not fill to its device, unless that has no values."""
        if (device := self._device) is not None:
            tensors = all_tensors(self._request.store, transient=True).values()
            self.move.convert(tensors, lambda x: x if x.is_meta else x.to(device))


def _destination(request: LoadRequest, home: devices.device) -> devices.device:
    """Where a tensor on `home` is after the load. From meta: the default device, or the CPU."""
    if request.device is not None:
        return devices.as_device(request.device)
    choices = home, devices.get_default_device(), devices.CPU
    return next(where for where in choices if where != devices.META)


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
                    if value.dtype == target.dtype:
                        target[...] = devices.move(value, devices.device_of(target))
                    else:
                        copy_into(target, value)
                        release_pages(value)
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
    warn_of_unfilled(root)


def on_demand(request: LoadRequest) -> Callable[[str], AbstractContextManager[Tensor]]:
    """After a load: gives a block in which the `postponed` tensor of that name has its values."""
    (source, keys), tensors = _renamed(request), all_tensors(request.store)
    values = _Values(request, source, keys, tensors)
    where = _destination(request, devices.META)

    @contextmanager
    def filled(name: str) -> Iterator[Tensor]:
        tensor, value = tensors[name], values.read(name)
        blank, tensor.data = tensor.data, wrap(copy_of(value, dtype_of(tensor), where))
        release_pages(value)
        try:
            yield tensor
        finally:
            tensor.data = blank

    return filled
