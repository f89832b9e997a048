"""Recording an op in the backward graph, with what its gradient needs."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from operator import call
from typing import Any, NamedTuple, TypeAlias

from nove.autograd.modes import mode
from nove.autograd.node import Edge, Node
from nove.autograd.tensor import Storage, Tensor, wrap
from nove.backend.devices import device
from nove.backend.dtypes import dtype
from nove.errors import AutogradError

Backward: TypeAlias = Callable[[Any, Sequence[bool], list[Any]], Sequence[Tensor | None]]
"""`backward(grads, wanted, saved)` gives a gradient, or None, for each edge."""


class Saved:
    """A tensor kept for the backward pass, which refuses to come back if it has been changed.

    It holds the tensor's parts and not the tensor, which could lead back to the node that saved it.
    """

    __slots__ = (
        "__weakref__",
        "array",
        "is_output",
        "node",
        "restore",
        "shape",
        "slot",
        "storage",
        "version",
    )
    restore: Callable[[Node], None]  # brings the array back, if `checkpoint` has dropped it

    def __init__(self, tensor: Tensor, output: int | None = None, copies: bool = False) -> None:
        """`output` says which of the op's own results it is, if it is one.

        If it `copies`, it takes a copy when the tensor is about to be changed.
        """
        kept = tensor.detach().clone() if tensor._storage.overwritten else tensor
        self.array = array = kept._array
        self.storage = storage = kept._storage
        self.version, self.shape = storage.version, array.shape
        if output is None:
            self.node = tensor._node if tensor._origin is None else tensor._history()
            self.is_output, self.slot = False, tensor._slot
        else:
            self.node, self.is_output, self.slot = None, True, output
        if copies:
            self.copy_before_write()
        if mode.on_save is not None:
            mode.on_save(self)

    def copy_before_write(self) -> None:
        """Take a copy when the tensor is about to be changed."""
        waiting: Any = self.storage.before_write
        if len(waiting).bit_count() < 2:  # only at powers of two, so a loop stays linear
            waiting = self.storage.before_write = [*filter(call, waiting)]
        waiting.append(weakref.ref(self))

    def take_copy(self) -> None:
        """Stop depending on the tensor's memory."""
        self.storage, self.version = Storage(), 0
        if self.array is not None:
            self.array = wrap(self.array).clone()._array

    def check(self, owner: Node) -> None:
        """Raise if the tensor has been written to since it was saved."""
        if self.storage.version != self.version:
            raise AutogradError(
                f"The gradient of {owner.name} needs a tensor of shape {self.shape} that was "
                "changed after the forward pass, by an in-place op, an optimizer step or a load. "
                "Call backward before the change, or change a clone."
            )

    def unpack(self, owner: Node) -> Tensor:
        """The tensor, with the history that it had."""
        if self.storage.version != self.version:
            self.check(owner)
        if self.array is None:
            self.restore(owner)
        tensor = wrap(self.array, self.storage)
        tensor._node, tensor._slot = owner if self.is_output else self.node, self.slot
        return tensor


class Partial(NamedTuple):
    """A gradient, such as a slice's, that is quicker to add to a sum than to make whole."""

    whole: Callable[[], Tensor]
    add_to: Callable[[Tensor], object]


class OpNode(Node):
    """A recorded op: its backward function, and the values that were saved for it."""

    __slots__ = ("function", "outputs", "results", "saved")
    function: Backward
    saved: list[Any] | None
    results: list[tuple[tuple[int, ...], dtype, device]]
    """With several results, what the zeros for one that gets no gradient look like."""
    makes_zeros = True

    def backward(
        self, grads: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        if self.saved is None:
            raise AutogradError(
                f"Backward has already run through this {self.name} and freed what it needs. "
                "Pass retain_graph=True the first time, or detach() what is carried over."
            )
        if self.outputs > 1 and self.makes_zeros:
            given = next(grad for grad in grads if grad is not None)
            grads = [
                given.new_zeros(shape, dtype=kind, device=where) if grad is None else grad
                for grad, (shape, kind, where) in zip(grads, self.results, strict=True)
            ]
        saved = []
        for item in self.saved:
            saved.append(item.unpack(self) if type(item) is Saved else item)
        return self.function(grads, wanted, saved)

    def finish(self, keep: bool) -> None:
        # Checking after the gradients are computed also catches another thread's write that began
        # while they were being computed.
        for item in self.saved or ():
            if type(item) is Saved:
                if item.storage.version != item.version:
                    item.check(self)
                if not keep:
                    self.saved = None


def edge_to(source: object) -> Edge | None:
    """The edge for an op's input, if that is a tensor which requires a gradient."""
    if isinstance(source, Tensor) and (node := source._history()) is not None:
        return node, source._slot, source._array.shape, source._array.dtype
    return None


def tracks(*inputs: object) -> bool:
    """Whether an op on these inputs would be recorded."""
    return mode.grad and any(map(edge_to, inputs))


def record(
    name: str,
    edges: Sequence[Edge],
    backward: Backward,
    results: Sequence[Tensor],
    saved: list[Any],
    kind: type[OpNode] = OpNode,
) -> None:
    """Give `results` a node whose `backward` gets `saved`, with a tensor for each `Saved`."""
    node = kind(name, edges)
    node.function, node.saved, node.outputs = backward, saved, len(results)
    if node.outputs == 1:
        results[0]._node, results[0]._slot = node, 0
        return
    node.results = [(result.shape, result.dtype, result.device) for result in results]
    for slot, result in enumerate(results):
        result._node, result._slot = node, slot
