"""`Snapshot`: all the Python state that a function can have read, as a key for its traces.

It starts from the function, its arguments and the globals that it named, and follows the items of
containers and the attributes that its lines named. Two calls with equal keys take the same path
through Python. Tensors count by their form and not by their identity, so they are a trace's inputs.
"""

from __future__ import annotations

import builtins
import functools
import re
import sys
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from itertools import chain
from operator import attrgetter, getitem, is_, methodcaller
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nove.autograd.hooks import GLOBAL_HOOKS
from nove.autograd.primitive import Primitive
from nove.autograd.tensor import Size, Tensor, array_of, history_of, leaf_of
from nove.backend.devices import device
from nove.backend.dtypes import dtype
from nove.compiler.bytecode import ANY_ATTRIBUTE, ATTRIBUTE, METHOD, TEXT, VARIABLE
from nove.compiler.reads import Obstacle, Reads, is_ours, is_own, is_traceable, is_trusted
from nove.nn.module import Module
from nove.ops.random import Generator
from nove.optim.optimizer import Optimizer
from nove.optim.schedule import LRScheduler
from nove.store.paramstore import ParamStore
from nove.store.tree import registries

T = TypeVar("T")

MOST_OBJECTS = 200_000
MOST_ARRAY_BYTES = 1 << 20
_TOO_MANY = f"it reaches over {MOST_OBJECTS:,} objects, as in {{}}"

ATOMS = frozenset(
    [type(None), bool, int, float, complex, str, bytes, range, Size, dtype, type(...)]
)
"""Types whose values never change, and are all that there is to know of them."""

_VALUES = np.generic, np.dtype, np.finfo, np.iinfo, Enum, PurePath, re.Pattern, device
_FIXED = (
    Primitive, Generator, np.ufunc, types.GetSetDescriptorType, types.MemberDescriptorType,
    types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType,
    types.GenericAlias, types.UnionType, types.CodeType, type(NotImplemented),
    type(Obstacle.why),  # a named tuple's field
)  # fmt: skip
"""What is guarded by its identity alone."""

_CACHED = type(functools.cache(len))
_PARTS: dict[type, tuple[str, ...]] = {
    slice: ("start", "stop", "step"),
    types.MethodType: ("__func__", "__self__"),
    types.MethodWrapperType: ("__name__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    _CACHED: ("__wrapped__",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
"""The types that never change, with what they hold."""

_METHODS = property, staticmethod, classmethod, types.MethodType
_MAPPINGS = dict, types.MappingProxyType
_COLLECTIONS = list, tuple, set, frozenset, deque
_LISTING = "__iter__", "__len__"
_TRANSPARENT = frozenset(
    [object, int, float, str, OrderedDict, defaultdict, types.SimpleNamespace]
).union(_MAPPINGS, _COLLECTIONS)
_PURE_MODULES = {
    "_abc", "_bisect", "_collections", "_functools", "_heapq", "_operator", "_typing", "_warnings",
    "_weakref", "builtins", "cmath", "collections", "functools", "itertools", "math", "ml_dtypes",
    "numpy", "operator", "types", "typing", "weakref",
}  # fmt: skip
_IMPURE = {
    "__import__", "breakpoint", "eval", "exec", "fromfile", "globals", "id", "input", "open",
    "print",
}  # fmt: skip
_IMPURE_MODULES = "numpy.random", "random", "time"
_NOT_A_SCHEDULES = {"optimizer", "state_dict", "step"}  # names that other objects have too
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_ABSENT = object()


class Place(NamedTuple):
    """How a value is reached, as an expression, and the user's line that reaches it."""

    path: str
    where: str = ""

    def obstacle(self, why: str) -> Obstacle:
        """`why` has `{}` for the path."""
        return Obstacle(why.format(self.path or "its arguments"), self.where)


def _per_class(function: Callable[[type], T]) -> Callable[[type], T]:
    return functools.lru_cache(maxsize=1024)(function)


@_per_class
def _native_bases(kind: type) -> list[type]:
    """The classes in its MRO that are written in C, and so may hide state."""
    return [
        base
        for base in kind.__mro__
        if base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE
        or type(vars(base).get("__new__")) is types.BuiltinFunctionType
    ]


@_per_class
def plain_base(kind: type) -> Any:
    """The built-in class behind it, if all its instances' state is in attributes and items."""
    bases = [base for base in _native_bases(kind) if base.__module__ != "typing"]
    return bases[0] if _TRANSPARENT.issuperset(bases) else None


@_per_class
def _reads_itself_unwatched(kind: type) -> bool:
    """Whether a trusted library's class, such as `UserDict`, keeps state in its attributes."""
    bases = (base for base in kind.__mro__ if base not in _native_bases(kind))
    modules = (base.__module__ for base in bases if "__init__" in vars(base))
    return any(is_trusted(module) and not is_ours(module) for module in modules)


@_per_class
def is_record(kind: type) -> bool:
    """Whether all that a call can read of its instances is the attributes that its lines name."""
    if plain_base(kind) not in (object, types.SimpleNamespace) or slots_of(kind):
        return False
    is_special = _reads_itself_unwatched(kind) or any(is_ours(x.__module__) for x in kind.__mro__)
    return bool(kind.__dictoffset__) and not is_special


def is_value(value: object) -> bool:
    """Whether it never changes, and equal ones cannot be told apart."""
    return type(value) in ATOMS or isinstance(value, _VALUES)


def token_of(value: Any) -> Any:
    """A key for such a value. It tells 1 from 1.0 and 0.0 from -0.0, and NaN equals itself."""
    kind = type(value)
    return kind, repr(value) if issubclass(kind, (float, complex, np.inexact)) else value


def _is_pure(function: Any) -> bool:
    """Whether a function or a class that is written in C reads and changes only its arguments."""
    module = getattr(function, "__module__", None) or ""
    is_listed = module.partition(".")[0] in _PURE_MODULES and not module.startswith("numpy.random")
    return is_listed and getattr(function, "__name__", None) not in _IMPURE


def _is_same(old: Any, new: Any) -> bool:
    if type(old) is tuple and type(new) is tuple:
        return len(old) == len(new) and all(map(_is_same, old, new))
    return old is new or (is_value(old) and is_value(new) and token_of(old) == token_of(new))


def _nested_codes(code: types.CodeType) -> Iterable[types.CodeType]:
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from (constant, *_nested_codes(constant))


class _Probes:
    """Calls of one function of two arguments, each with the object that it gave."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self._function = function
        self._holders: list[Any] = []
        self._keys: list[Any] = []
        self._found: list[Any] = []
        self._places: list[Place] = []

    def add(self, holder: Any, key: Any, place: Place) -> Any:
        found = self._function(holder, key)
        self._holders.append(holder)
        self._keys.append(key)
        self._found.append(found)
        self._places.append(place)
        return found

    def hold(self) -> bool:
        return all(map(is_, map(self._function, self._holders, self._keys), self._found))

    def changed(self) -> Iterable[Place]:
        for holder, key, old, place in zip(
            self._holders, self._keys, self._found, self._places, strict=True
        ):
            try:
                if not _is_same(old, self._function(holder, key)):
                    yield place
            except (KeyError, AttributeError, ValueError):
                yield place


class Snapshot:
    """What can be reached from `roots`, and from the globals that `reads` has.

    With `whole` it goes on past an obstacle, which only some calls may meet.
    """

    def __init__(
        self, roots: Iterable[tuple[Any, Place]], reads: Reads, whole: bool = True
    ) -> None:
        self.tokens: list[Any] = []
        """The key. Each has its place in `places`."""
        self.places: list[Place] = []
        self.tensors: list[Tensor] = []
        self.tensor_places: list[Place] = []
        self.holders: list[Any] = []
        """The parameter groups and the schedules, which a replay reads and steps."""
        self.optimizers: dict[int, type] = {}
        """By a parameter group's identity, its optimizer's class."""
        self.settings: list[tuple[dict[str, Any], str]] = []
        """The options that are inputs of a trace. Only their truth is part of its key."""
        self.obstacle: Obstacle | None = None
        """Something that was reached and cannot be guarded."""

        self._reads, self._any = reads, reads.names.get((ANY_ATTRIBUTE, ""))
        self._seen: dict[int, tuple[int, Any]] = {}
        self._codes: set[types.CodeType] = set()
        self._items, self._attributes = _Probes(getitem), _Probes(getattr)
        self._unset: list[tuple[Any, str, Place]] = []  # slots
        self._sized: list[tuple[Any, Place]] = []
        self._listed: list[tuple[Any, list[Any], Place]] = []
        self._arrays: list[tuple[np.ndarray[Any, Any], bytes, Place]] = []
        self._queue = deque(roots)
        self._queue.append((GLOBAL_HOOKS, Place("a global hook")))
        self._add_globals()
        while 0 < len(self._queue) <= MOST_OBJECTS - len(self.tokens):
            self._visit(*self._queue.popleft())
            if self.obstacle and not whole:
                self._queue.clear()
        self.overflow = self._queue[-1][1].obstacle(_TOO_MANY) if self._queue else None
        """Why the key is incomplete, if it is."""
        self._containers = [container for container, items, _ in self._listed if items]
        self._contents = [item for _, items, _ in self._listed for item in items]
        self._counted = [entry[0] for entry in (*self._listed, *self._sized)]
        self._lengths = [*map(len, self._counted)]
        self._tensor_arrays = [*map(array_of, self.tensors)]
        self._histories = [*map(history_of, self.tensors)]

    def holds(self) -> bool:
        """Whether the very same objects are in all their places. This is quick."""
        try:
            return (
                [*map(len, self._counted)] == self._lengths
                and all(map(is_, chain.from_iterable(self._containers), self._contents))
                and self._items.hold()
                and self._attributes.hold()
                and all(map(is_, map(array_of, self.tensors), self._tensor_arrays))
                and all(map(is_, map(history_of, self.tensors), self._histories))
                and not (self._arrays and any(x.tobytes() != old for x, old, _ in self._arrays))
                and not (self._unset and any(hasattr(x, name) for x, name, _ in self._unset))
            )
        except (KeyError, AttributeError, ValueError, RuntimeError):
            return False

    def changed(self) -> Place | None:
        """A place whose value is not what it was, apart from the tensors' own state."""
        for place in chain(self._items.changed(), self._attributes.changed()):
            return place
        for container, items, place in self._listed:
            if not _is_same(tuple(items), tuple(container)):
                return place
        lengths = self._lengths[len(self._listed) :]
        for (holder, place), length in zip(self._sized, lengths, strict=True):
            if len(holder) != length:
                return place
        arrays = (place for x, old, place in self._arrays if x.tobytes() != old)
        return next(chain(arrays, (at for x, name, at in self._unset if hasattr(x, name))), None)

    def has(self, value: object) -> bool:
        """Whether this very object was reached."""
        return id(value) in self._seen

    def unreached_closure(self) -> Obstacle | None:
        """A function that ran, but whose closure is not guarded."""
        nested = {inner for code in self._reads.codes for inner in _nested_codes(code)}
        for code, where in self._reads.codes.items():
            if set(code.co_freevars) - {"__class__"} and not (
                code in self._codes or code in nested
            ):
                return Obstacle(f"it calls {code.co_name}, whose closure cannot be reached", where)
        return None

    def _refuse(self, place: Place, why: str) -> None:
        self.obstacle = self.obstacle or place.obstacle(why)

    def _note(self, token: Any, place: Place) -> None:
        self.tokens.append(token)
        self.places.append(place)

    def _list(self, container: Any, place: Place) -> list[Any]:
        self._listed.append((container, items := list(container), place))
        return items

    def _add_globals(self) -> None:
        for (_, name), (namespace, where) in self._reads.globals.items():
            place = Place(name, where)
            if name not in namespace:
                self._sized.append((namespace, place))
                namespace = vars(builtins)
            found = self._items.add(namespace, name, place) if name in namespace else _ABSENT
            self._queue.append((found, place))

    def _visit(self, value: Any, place: Place) -> None:
        kind = type(value)
        if kind in ATOMS or issubclass(kind, _VALUES):
            self._note(token_of(value), place)
        elif kind is tuple:
            self._note((tuple, len(value)), place)
            self._add_items(enumerate(value), place)
        elif kind in _PARTS:
            self._note(kind, place)
            self._queue.extend((getattr(value, name), place) for name in _PARTS[kind])
            if kind is _CACHED and _is_own_module(sys.modules.get(value.__module__)):
                self._refuse(place, "it calls {}, whose cache cannot be guarded")
        elif id(value) in self._seen:
            self._note(("again", self._seen[id(value)][0]), place)
        else:
            self._seen[id(value)] = len(self._seen), value
            self._visit_object(value, kind, place)

    def _visit_object(self, value: Any, kind: type, place: Place) -> None:
        if kind is object or issubclass(kind, _FIXED) or kind.__module__ == "typing":
            self._note(value, place)
        elif kind is types.FunctionType:
            self._visit_function(value, place)
        elif issubclass(kind, type):
            self._visit_class(value, place)
        elif issubclass(kind, types.ModuleType):
            self._visit_module(value, place)
        elif kind is np.ndarray:
            self._visit_array(value, place)
        elif issubclass(kind, weakref.ref):
            self._note(kind, place)
            self._queue.append((value(), place))
        elif plain_base(kind):
            self._visit_instance(value, kind, place)
        elif not callable(value) or (kind in (attrgetter, methodcaller) and self._any is None):
            self._note(kind, place)
            self._refuse(place, f"it uses {{}}, of type {kind.__name__}, which cannot be guarded")
        else:
            self._visit_native(value, place)

    def _visit_module(self, module: types.ModuleType, place: Place) -> None:
        self._note(module, place)
        self._sized.append((vars(module), place))
        wanted = self._is_setting if _is_own_module(module) else self._is_named_statically
        self._add_named(vars(module), place, wanted)
        if self._any is not None and vars(module).get("__name__") in _IMPURE_MODULES:
            self._refuse(place, "it uses {}, and looks up attributes by computed names")

    def _visit_native(self, function: Any, place: Place) -> None:
        owner = getattr(function, "__self__", None)
        if owner is not None and not isinstance(owner, types.ModuleType):
            self._note(getattr(function, "__name__", ""), place)
            self._queue.append((owner, place))
            return
        self._note(function if (is_pure := _is_pure(function)) else type(function), place)
        if not is_pure:
            self._refuse(place, "it calls {}, which a replay would not do")

    def _visit_array(self, array: np.ndarray[Any, Any], place: Place) -> None:
        if array.nbytes > MOST_ARRAY_BYTES or array.dtype.hasobject:
            self._note(np.ndarray, place)
            self._refuse(place, "it uses the large NumPy array {}, and not a tensor")
        else:
            self._arrays.append((array, contents := array.tobytes(), place))
            self._note((array.shape, array.dtype, contents), place)

    def _visit_function(self, function: types.FunctionType, place: Place) -> None:
        code, names = function.__code__, self._reads.names
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        if is_trusted(str(function.__globals__.get("__name__"))):
            # Only a decorator's or a transform's result can hold something of the user's.
            if is_trusted(str(function.__module__)) and "<locals>" not in function.__qualname__:
                self._note(function, place)
                return
            self._note(code, place)
            wanted = [(cell, place) for _, cell in cells]
        else:
            self._note((code, id(function.__globals__)), place)
            self._attributes.add(function, "__code__", place)
            self._sized.append((vars(function), place))
            self._add_named(vars(function), place, self._is_named)
            if code not in self._reads.codes:
                return
            self._codes.add(code)
            for name in "__defaults__", "__kwdefaults__":
                self._queue.append((self._attributes.add(function, name, place), place))
            wanted = [
                (cell, Place(name, names[VARIABLE, name]))
                for name, cell in cells
                if (VARIABLE, name) in names
            ]
        for cell, own in wanted:
            try:
                self._queue.append((self._attributes.add(cell, "cell_contents", own), own))
            except ValueError:  # the variable has no value yet
                self._queue.append((_ABSENT, own))

    def _visit_class(self, kind: type, place: Place) -> None:
        self._note(kind, place)
        self._queue.extend((base, place) for base in kind.__bases__ if base is not object)
        if _native_bases(kind)[0] is kind:
            if not _is_pure(kind):
                self._refuse(
                    place, f"it uses the class {kind.__name__} ({{}}), which cannot be guarded"
                )
        elif is_ours(kind.__module__):
            self._sized.append((vars(kind), place))
            self._add_named(vars(kind), place, self._is_read_from_our_class)
        elif not is_trusted(kind.__module__):
            self._sized.append((vars(kind), place))
            self._add_named(vars(kind), place, self._is_read_from_class)

    def _visit_instance(self, value: Any, kind: type, place: Place) -> None:
        self._note(kind, place)
        if kind not in _TRANSPARENT:
            self._queue.append((self._attributes.add(value, "__class__", place), place))
        base = plain_base(kind)  # a subclass's own methods might hide items, or have effects
        if issubclass(kind, _MAPPINGS + _COLLECTIONS) and base.__len__(value) > MOST_OBJECTS:
            self._sized.append((value, place))
            self._refuse(place, _TOO_MANY)
        elif issubclass(kind, _MAPPINGS):
            keys = self._list(value if kind is dict else base.keys(value), place)
            values = self._list(base.values(value), place) if keys else []
            self._note(len(keys), place)
            self._queue.extend((key, place) for key in keys)
            self._add_items(zip(keys, values, strict=True), place)
        elif base in _COLLECTIONS and any(getattr(kind, x) != getattr(base, x) for x in _LISTING):
            self._refuse(place, "it uses {}, which lists its items in a way of its own")
        elif base in _COLLECTIONS:
            self._note(len(value), place)
            self._add_items(enumerate(self._list(value, place)), place)
        elif issubclass(kind, (int, float, str)):
            self._note(repr(value), place)
        if issubclass(kind, Tensor):
            self._visit_tensor(value, place)
        elif issubclass(kind, ParamStore):
            self._note(value.frozen, place)
            self._attributes.add(value, "frozen", place)
            self._queue.extend((entries, place) for entries in registries(value))
        elif hasattr(value, "__dict__") or hasattr(kind, "__slots__"):
            self._add_attributes(value, kind, place)

    def _visit_tensor(self, tensor: Tensor, place: Place) -> None:
        self.tensors.append(tensor)
        self.tensor_places.append(place)
        self._list(vars(tensor), place)
        self._add_named(vars(tensor), place, self._is_named)
        if self._reads.gradients and (leaf := leaf_of(tensor)) is not None:
            for name in "hooks", "accumulated":
                self._queue.append((self._attributes.add(leaf, name, place), place))

    def _add_attributes(self, value: Any, kind: type, place: Place) -> None:
        ours = next((base for base in kind.__mro__ if is_ours(base.__module__)), None)
        wanted: Callable[[str, Any], bool] = self._is_named
        if ours is kind and hasattr(value, "__wrapped__"):  # a compiled function
            self._queue.append((value.__wrapped__, place))
            wanted = lambda name, x: name[0] != "_" and self._is_named(name, x)  # noqa: E731
        elif issubclass(kind, LRScheduler):
            self.holders.append(value)
            names = {name for name in dir(value) if name[:2] != "__"} - _NOT_A_SCHEDULES
            is_read = any(map(self._is_spelt_out, names))
            wanted = lambda name, _: is_read or self._is_spelt_out(name)  # noqa: E731
        elif ours is Module:
            wanted = self._is_read_from_module
        elif (
            (ours is not None and is_traceable(ours.__module__))
            or issubclass(kind, Module)
            or _reads_itself_unwatched(kind)
        ):
            wanted = _any_name
        for name, slot in slots_of(kind):
            if wanted(name, len) or name == "store":
                own = self._place(place, name)
                try:
                    slot.__get__(value)
                    self._queue.append((self._attributes.add(value, name, own), own))
                except AttributeError:
                    self._unset.append((value, name, own))
                    self._queue.append((_ABSENT, own))
        if (attributes := getattr(value, "__dict__", None)) is None:
            return
        self._attributes.add(value, "__dict__", place)
        self._list(attributes, place)
        if issubclass(kind, Optimizer) and not self._is_spelt_out("param_groups"):
            groups = self._items.add(attributes, "param_groups", place)
            for number, group in enumerate(self._list(groups, place)):
                self._add_group(group, kind, Place(f"{place.path}.param_groups[{number}]"))
            wanted = lambda name, _: name != "param_groups"  # noqa: E731
        elif issubclass(kind, Optimizer):
            self.holders += value.param_groups
        self._add_named(attributes, place, wanted)

    def _add_group(self, group: dict[str, Any], kind: type, place: Place) -> None:
        self.holders.append(group)
        self.optimizers[id(group)] = kind
        for key in self._list(group, place):
            own = Place(f"{place.path}[{key!r}]")
            self._note(key, own)
            if (kind, key) in self._reads.settings:
                self.settings.append((group, key))
            else:
                self._queue.append((self._items.add(group, key, own), own))

    def _add_items(self, items: Iterable[tuple[Any, Any]], place: Place) -> None:
        path, where = place
        self._queue.extend(
            (item, Place(f"{path}[{key!r}]" if type(key) in ATOMS else f"{path}[...]", where))
            for key, item in items
        )

    def _place(self, owner: Place, name: str) -> Place:
        names = self._reads.names
        where = names.get((ATTRIBUTE, name)) or names.get((METHOD, name)) or owner.where
        return Place(f"{owner.path}.{name}", where)

    def _add_named(
        self, attributes: Mapping[str, Any], place: Place, wanted: Callable[[str, Any], bool]
    ) -> None:
        for name, value in list(attributes.items()):
            if wanted(name, value):
                own = self._place(place, name)
                self._note(name, own)
                self._queue.append((self._items.add(attributes, name, own), own))

    def _is_named_outright(self, name: str, value: Any) -> bool:
        names = self._reads.names
        return (ATTRIBUTE, name) in names or ((METHOD, name) in names and not _is_data(value))

    def _is_named(self, name: str, value: Any) -> bool:
        return self._any is not None or self._is_named_outright(name, value)

    def _is_spelt_out(self, name: str) -> bool:
        """For the state of optimizers and schedules, which would be a new key at each step."""
        is_text = self._any is not None and (TEXT, name) in self._reads.names
        return is_text or self._is_named_outright(name, len)

    def _is_setting(self, name: str, value: Any) -> bool:
        """For the user's own module, in which a computed name may pick any object."""
        is_object = not (callable(value) or type(value) is types.ModuleType or name[:2] == "__")
        return (is_object and self._any is not None) or self._is_named_statically(name, value)

    def _is_named_statically(self, name: str, value: Any) -> bool:
        """For a module or a class. A computed name is taken to be for data, or to be spelt out."""
        may_be_computed = self._any is not None and not name.startswith("__")
        if may_be_computed and (_is_data(value) or (TEXT, name) in self._reads.names):
            return True
        return self._is_named_outright(name, value)

    def _is_read_from_our_class(self, name: str, value: Any) -> bool:
        is_option = type(value) in ATOMS and not name.startswith("__")
        return is_option or name in ("forward", "__call__") or self._is_named_outright(name, value)

    def _is_read_from_class(self, name: str, value: Any) -> bool:
        function = getattr(value, _PARTS[type(value)][0]) if type(value) in _METHODS else value
        has_run = type(function) is types.FunctionType and (
            function.__code__ in self._reads.codes or name.startswith("__") or name == "forward"
        )
        is_read_by_nove = hasattr(Module, name) and not name.startswith("__")
        return has_run or is_read_by_nove or self._is_named_statically(name, value)

    def _is_read_from_module(self, name: str, value: Any) -> bool:
        is_child = issubclass(type(value), Module)
        return is_child or hasattr(Module, name) or self._is_named(name, value)


def _any_name(name: str, value: Any) -> bool:
    return True


def _is_data(value: Any) -> bool:
    is_container = issubclass(type(value), (Tensor, *_MAPPINGS, *_COLLECTIONS))
    return type(value) in ATOMS or (is_container and not callable(value))


def _is_own_module(module: object) -> bool:
    names = getattr(module, "__dict__", {})
    file = names.get("__file__") or ("" if names.get("__spec__") is None else None)
    return file is not None and is_own(file, names.get("__name__"))


@_per_class
def slots_of(kind: type) -> Sequence[tuple[str, Any]]:
    """The names and descriptors of its instances' `__slots__`."""
    return [
        (name, slot)
        for base in kind.__mro__
        if base not in _native_bases(kind)
        for name, slot in vars(base).items()
        if type(slot) is types.MemberDescriptorType
    ]
