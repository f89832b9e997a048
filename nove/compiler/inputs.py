"""The tensors that a call is given, and the key under which its trace is kept."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from nove.autograd.modes import mode
from nove.autograd.node import Leaf
from nove.autograd.tensor import Tensor, array_of, grad_of, history_of, leaf_of
from nove.backend.determinism import are_deterministic_algorithms_enabled
from nove.backend.devices import chosen_device, namespace
from nove.backend.dtypes import get_default_dtype
from nove.backend.matmul_precision import get_float32_matmul_precision
from nove.backend.threads import get_num_threads
from nove.compiler.bytecode import ANY_ATTRIBUTE, ATTRIBUTE, METHOD
from nove.compiler.guards import ATOMS, Place, Snapshot, is_record, token_of
from nove.compiler.reads import Reads
from nove.compiler.trace import owner_of

# What lies beyond these is left to a snapshot, which notices cycles.
_DEEPEST, _MOST_TOKENS = 16, 100_000


def switches() -> dict[str, Any]:
    """All that changes what ops do, apart from their arguments."""
    return {
        "whether gradients are on": mode.grad,
        "autocast": (*mode.autocast.items(),),
        "the default dtype": get_default_dtype(),
        "the default device": chosen_device(),
        "whether algorithms are deterministic": are_deterministic_algorithms_enabled(),
        "the number of threads": get_num_threads(),
        "the precision of matrix products": get_float32_matmul_precision(),
    }


class Forms:
    """For each of some tensors, all that a trace depends on but its values."""

    def __init__(self, earlier: Forms | None = None) -> None:
        self.tokens: list[Any] = []
        self.tensors: list[Any] = [] if earlier is None else earlier.tensors.copy()
        self._earlier = {} if earlier is None else earlier._by_owner
        self._by_owner: dict[int, tuple[int, ...]] = {}

    def add(self, tensors: Iterable[Tensor | None]) -> None:
        """Describe more tensors. None stands for a gradient that is absent."""
        add, known, by_owner = self.tokens.append, self.tensors, self._by_owner
        for at, tensor in enumerate(tensors, len(known)):
            known.append(tensor)
            if tensor is None:
                add(None)
                continue
            x, history, aliases = array_of(tensor), history_of(tensor), None
            owner = id(x if type(x) is np.ndarray and x.base is None else owner_of(x))
            if owner in by_owner or owner in self._earlier:
                aliases = self._aliases(tensor, owner)
            by_owner[owner] = (*by_owner[owner], at) if owner in by_owner else (at,)
            where = x.flags.writeable if type(x) is np.ndarray else tensor.device
            add((x.dtype, x.shape, x.strides, where, history and type(history) is Leaf, aliases))

    def _aliases(self, tensor: Tensor, owner: int) -> tuple[tuple[int, bool, bool], ...] | None:
        """The earlier tensors that may overlap it; whether each is it, and has its array."""
        x, found = array_of(tensor), []
        for at in *self._earlier.get(owner, ()), *self._by_owner.get(owner, ()):
            other = self.tensors[at]
            if array_of(other) is x or namespace(x).may_share_memory(x, array_of(other)):
                found.append((at, other is tensor, array_of(other) is x))
        return tuple(found) or None


class State:
    """A snapshot of the function and of the objects among its arguments, which seldom changes."""

    def __init__(self, objects: list[Any], places: list[Place], reads: Reads) -> None:
        self.objects, self.reads = objects, reads
        self.snapshot = Snapshot(zip(objects, places, strict=True), reads)
        self.forms = Forms()
        self.forms.add(self.snapshot.tensors)
        self.key = frozenset([(*self.snapshot.tokens, *self.forms.tokens)])  # it keeps its hash


class Arguments:
    """A call's arguments, taken apart into tensors, plain values and other objects."""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: Any, reads: Reads) -> None:
        self.tokens: list[Any] = []
        self.tensors: list[Tensor] = []
        self.objects: list[Any] = [function]
        self._ignores_hooks = not reads.gradients
        self._names = reads.names
        self._kinds: dict[type, None] = {}  # of what has been taken apart, which may have methods
        self._add(args, 0)
        if kwargs:
            self._add([kwargs], 0)
            self.tokens.append("keywords")
        self.objects += self._kinds

    def _add(self, values: Iterable[Any], depth: int) -> None:
        tokens = self.tokens
        for value in values:
            kind = type(value)
            if kind is Tensor and not vars(value) and (self._ignores_hooks or _is_bare(value)):
                tokens.append(Tensor)
                self.tensors.append(value)
            elif kind in ATOMS:
                tokens.append(token_of(value))
            elif (kind in (list, dict) or _is_plain_tuple(value)) and (
                depth < _DEEPEST and len(tokens) + len(value) < _MOST_TOKENS
            ):
                tokens.append((kind, len(value)))
                self._add([*value, *value.values()] if kind is dict else value, depth + 1)
                if kind not in (list, dict, tuple):
                    self._kinds[kind] = None
            elif is_record(kind) and (fields := self._fields(vars(value))):
                tokens.append((kind, *fields))
                self._add(fields.values(), depth + 1)
                self._kinds[kind] = None
            else:
                tokens.append(object)
                self.objects.append(value)

    def _fields(self, attributes: dict[str, Any]) -> dict[str, Any] | None:
        """Those that are read, if it is a batch. A new object would need a new snapshot."""
        names, fields = self._names, {}
        for name, value in attributes.items():
            if (
                (ATTRIBUTE, name) in names
                or (METHOD, name) in names
                or (ANY_ATTRIBUTE, "") in names
            ):
                if type(value) is not Tensor and type(value) not in ATOMS:
                    return None
                fields[name] = value
        return fields if Tensor in map(type, fields.values()) else None


def _is_bare(tensor: Tensor) -> bool:
    """Whether a backward pass that ends at it would call no hook."""
    leaf = None if history_of(tensor) is None else leaf_of(tensor)
    return leaf is None or not (leaf.hooks or leaf.accumulated)


def _argument_of(token: Any) -> str:
    if type(token) is not tuple:
        return "an argument"
    return f"an argument of type {token[0].__name__}"


def _is_plain_tuple(value: Any) -> bool:
    return issubclass(type(value), tuple) and not hasattr(value, "__dict__")


class Inputs:
    """Of one call: the state's tensors, the arguments' and, if it uses them, their gradients."""

    def __init__(self, state: State, arguments: Arguments) -> None:
        self.state, self.forms = state, Forms(state.forms)
        self.forms.add(arguments.tensors)
        self.tensors = self.forms.tensors
        self.count = len(self.tensors)
        """Of those that are not gradients."""
        if state.reads.gradients:
            self.forms.add([*map(grad_of, self.tensors)])
        truths = [bool(group[key]) for group, key in state.snapshot.settings]
        parts = arguments.tokens, self.forms.tokens, truths, switches().values()
        self.key: tuple[Any, ...] = state.key, *map(tuple, parts)

    def place(self, index: int) -> Place:
        """Where one of the tensors comes from."""
        if index >= self.count:
            path, where = self.place(index - self.count)
            return Place(f"{path}.grad", where)
        places = self.state.snapshot.tensor_places
        return places[index] if index < len(places) else Place("a tensor among its arguments")

    def overlapping(self) -> set[int]:
        """The tensors that may share memory with another, which has another array."""
        tokens = *self.state.forms.tokens, *self.forms.tokens
        pairs = [
            (at, alias) for at, token in enumerate(tokens) if token for alias in token[-1] or ()
        ]
        return {each for at, (other, _, same) in pairs if not same for each in (at, other)}

    def difference(self, key: tuple[Any, ...]) -> str:
        """The first thing that was different in the call that had another key."""
        (ours,), (theirs,) = self.key[0], key[0]
        snapshot, known = self.state.snapshot, len(self.state.forms.tokens)
        tensors = [f"the shape or form of {self.place(at).path}" for at in range(len(self.tensors))]
        names = (
            [*(place.path for place in snapshot.places), *tensors[:known]],
            [*map(_argument_of, self.key[1])],
            tensors[known:],
            [f"the optimizer's {name}" for _, name in snapshot.settings],
            switches(),
        )
        for part in zip(names, (ours, *self.key[1:]), (theirs, *key[1:]), strict=True):
            for name, new, old in zip(*part, strict=False):
                if new != old:
                    return name
        return "the number of arguments"
