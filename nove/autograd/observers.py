"""Watching ops and their gradients as they run, for profiles and anomaly detection."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self, TypeVar

from nove.autograd.modes import mode
from nove.autograd.node import Node, clock
from nove.autograd.tensor import tensors_in

R = TypeVar("R")


class Call:
    """One observed call of an op. The nodes that it records refer to it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.where = ""
        self.nan_source = ""


class Observer:
    """Within a `with` block, sees this thread's outermost ops, and not the ops inside them."""

    def _forward(self, call: Call, arguments: Sequence[Any], run: Callable[[], R]) -> R:
        raise NotImplementedError

    def _backward(self, call: Call, run: Callable[[], R]) -> R:
        raise NotImplementedError

    def __enter__(self) -> Self:
        mode.observers += (self,)
        return self

    def __exit__(self, *exception: object) -> None:
        mode.observers = tuple(observer for observer in mode.observers if observer is not self)


@contextmanager
def unobserved() -> Iterator[tuple[Observer, ...]]:
    """A block that this thread's observers do not see. It gives them."""
    observers, mode.observers = mode.observers, ()
    try:
        yield observers
    finally:
        mode.observers = observers


def observe_forward(name: str, function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
    """`function(*args, **kwargs)`, shown to any observers as the op `name`."""
    if not mode.observers:
        return function(*args, **kwargs)
    call, arguments, start = Call(name), [*args, *kwargs.values()], next(clock)
    run = partial(function, *args, **kwargs)
    with unobserved() as observers:
        for observer in observers:
            run = partial(observer._forward, call, arguments, run)
        result = run()
    nodes = [tensor._history() for tensor in tensors_in([result, *args[:1]])]
    while nodes:
        node = nodes.pop()
        if node is not None and node.age > start and not hasattr(node, "call"):
            node.call = call
            nodes += [edge[0] for edge in node.edges]
    return result


def observe_backward(observers: Sequence[Observer], node: Node, *args: Any) -> Any:
    """`node.backward(*args)`, shown as the gradient of the op that made the node."""
    call, run = getattr(node, "call", None) or Call(node.name), partial(node.backward, *args)
    for observer in observers:
        run = partial(observer._backward, call, run)
    return run()
