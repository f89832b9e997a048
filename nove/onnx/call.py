"""`Call`: a model with its example arguments, and the tensors that go in and come out."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nove.autograd.tensor import Tensor, map_tensors
from nove.backend.trees import leaves
from nove.errors import ArgumentError, ExportError
from nove.nn.module import Module
from nove.nn.wrapper import Wrapper
from nove.ops.creation import tensor
from nove.store.tree import registries, transient_names


def _parts(tree: Any, path: str) -> Iterator[tuple[str, Any]]:
    """The leaves, each named by its keys and positions."""
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        tree = {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    if isinstance(tree, Mapping) or hasattr(tree, "_asdict"):
        for key, item in (tree if isinstance(tree, Mapping) else tree._asdict()).items():
            yield from _parts(item, f"{path}_{key}" if path else str(key))
    elif isinstance(tree, list | tuple):
        for at, item in enumerate(tree):
            yield from _parts(item, f"{path or 'output'}_{at}")
    elif tree is not None:
        yield path or "output", tree


class Call:
    """`arguments` has the positional ones first, and all by their parameters' names."""

    def __init__(self, model: Any, args: Any, kwargs: Mapping[str, Any] | None) -> None:
        if not callable(model):
            raise ArgumentError(f"export takes a Module, not a {type(model).__name__}.")
        while isinstance(model, Wrapper):  # one that compiles, or that talks to other ranks
            model = model.module
        self.model: Callable[..., Any] = model
        self.modules = [*model.modules()] if isinstance(model, Module) else []
        parameters = inspect.signature(getattr(model, "forward", model)).parameters
        args = [*args] if isinstance(args, tuple | list) else [args]
        if args and not kwargs and isinstance(args[-1], Mapping):
            takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
            needed = [x for x in parameters.values() if x.kind is x.POSITIONAL_OR_KEYWORD]
            has_place = len(args) <= len(needed) or "args" in parameters
            if args[-1].keys() <= parameters.keys() or (takes_any and not has_place):
                kwargs = args.pop()  # PyTorch's older way to give keywords
        given, self._positional = dict(kwargs or {}), len(args)
        names = [x.name for x in parameters.values() if x.kind <= x.POSITIONAL_OR_KEYWORD]
        names = [*names, *(f"input_{at}" for at in range(len(names), len(args)))][: len(args)]
        if twice := [name for name in names if name in given]:
            raise ArgumentError(f"{twice[0]} is in both args and kwargs.")
        self.arguments = dict(zip(names, args, strict=True))
        self.arguments |= {name: given[name] for name in parameters if name in given} | given
        for name, leaf in _parts(self.arguments, ""):
            if isinstance(leaf, np.ndarray):
                raise ArgumentError(f"{name} is a NumPy array. Give it as a tensor.")
        found = [(name, x) for name, x in _parts(self.arguments, "") if isinstance(x, Tensor)]
        self.names, self.inputs = [name for name, _ in found], [x for _, x in found]
        if len(found) != sum(isinstance(leaf, Tensor) for leaf in leaves(self.arguments)):
            raise ArgumentError("Give input tensors in tuples, lists and dicts, not a dataclass.")
        self.ordered = sum(isinstance(leaf, Tensor) for leaf in leaves(args))
        """How many of the inputs are positional."""
        if not found:
            raise ArgumentError("export needs an example with a tensor: export(model, (x,), f).")

    def stored(self) -> dict[str, Tensor]:
        """The parameters and buffers, by their dotted names."""
        if not isinstance(self.model, Module):
            return {}
        return dict([*self.model.named_parameters(), *self.model.named_buffers()])

    def __call__(self, inputs: Sequence[Tensor]) -> list[tuple[str, Tensor]]:
        """The outputs for these inputs, with the names that they have by default."""
        remaining = iter(inputs)
        items = [*map_tensors(lambda _: next(remaining), self.arguments).items()]
        args, kwargs = items[: self._positional], dict(items[self._positional :])
        with self._undoing_assignments():
            outputs = [*_parts(self.model(*(value for _, value in args), **kwargs), "")]
        for name, value in outputs or [("output", None)]:
            if not isinstance(value, Tensor | int | float):
                raise ExportError(
                    f"The model's {name} is a {type(value).__name__}. Return tensors, alone or "
                    "in tuples, lists, dicts and dataclasses."
                )
        return [(name, x if isinstance(x, Tensor) else tensor(x)) for name, x in outputs]

    @contextmanager
    def _undoing_assignments(self) -> Iterator[None]:
        """What a forward pass keeps, such as a cached mask, must not reach the next one."""
        holders: list[Any] = []
        for module in self.modules:
            holders += [vars(module), *registries(module.store), transient_names(module.store)]
            holders += [x for x in vars(module).values() if type(x) in (list, dict)]
        saved = [*map(copy.copy, holders)]
        try:
            yield
        finally:
            for holder, before in zip(holders, saved, strict=True):
                _put_back(holder, before)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """A block in evaluation mode, after which each module has its own mode again."""
        modes = [module.training for module in self.modules]
        try:
            for root in self.modules[:1]:
                root.eval()
            yield
        finally:
            for module, training in zip(self.modules, modes, strict=True):
                if module.training != training:
                    module.train(training)


def _put_back(holder: Any, before: Any) -> None:
    if type(holder) is list:
        holder[:] = before
    elif type(holder) is set:
        holder &= before
    else:  # never emptied, since another thread may be running the model
        for key in holder.keys() - before.keys():
            del holder[key]
        holder.update(before)
