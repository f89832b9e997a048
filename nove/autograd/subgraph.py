"""A part of the backward graph as one node, which is what a compiled call leaves in the graph."""

from __future__ import annotations

from collections.abc import Container, Sequence
from operator import attrgetter
from typing import Any

from nove.autograd.engine import Pass, Port
from nove.autograd.graph import Backward, OpNode, Saved, record
from nove.autograd.node import Edge, Leaf, Node
from nove.autograd.tensor import Tensor


def is_recorded_since(node: Node | None, start: int) -> bool:
    """Whether it is an op's node, and `clock` was past `start` when it was made."""
    return node is not None and node.age > start and type(node) is not Leaf


def _nodes_behind(outputs: Sequence[Tensor], start: int) -> list[Node]:
    """Those recorded since `start`, oldest first."""
    stack: list[Any] = [output._history() for output in outputs]
    found: set[Node] = set()
    while stack:
        if is_recorded_since(node := stack.pop(), start) and node not in found:
            found.add(node)
            stack += [edge[0] for edge in node.edges]
    return sorted(found, key=attrgetter("age"))


def _saved_by(node: Node) -> list[Saved]:
    return [item for item in getattr(node, "saved", None) or () if type(item) is Saved]


def allow_writes(output: Tensor, start: int) -> None:
    """Let what has been saved for it since `start` be changed, at the cost of a copy then."""
    for node in _nodes_behind([output], start):
        for item in _saved_by(node):
            if type(item.node) is not Leaf:
                item.copy_before_write()


def spent(outputs: Sequence[Tensor], start: int) -> list[bool]:
    """For each output, whether a backward pass has freed something that its gradient needs."""
    freed: set[Node | None] = set()
    for node in _nodes_behind(outputs, start):
        if getattr(node, "saved", ()) is None or any(edge[0] in freed for edge in node.edges):
            freed.add(node)
    return [output._history() in freed for output in outputs]


class _InnerPass(Pass):
    def arrive(self, leaf: Leaf) -> None:
        """A leaf's gradient is left for the outer pass."""


class Subgraph:
    """The nodes that have been recorded behind `outputs` since `start`."""

    def __init__(self, outputs: Sequence[Tensor], start: int) -> None:
        nodes = _nodes_behind(outputs, start)
        edges = {edge[:2]: edge for node in nodes for edge in node.edges}
        self._start = start
        self._ports: list[Any] = [(output._history(), output._slot) for output in outputs]
        self.edges = [edge for edge in edges.values() if not is_recorded_since(edge[0], start)]
        """Those that lead out of it."""
        self.inner = {at for at, port in enumerate(self._ports) if port in edges}
        """The outputs that others were computed from."""
        self.has_hooks = any(node.hooks or node.retained for node in nodes)
        self.functions = [node.name for node in nodes if not node.returns_new_gradients]
        """The names of its nodes that belong to a `Function`."""
        self.saves = any(map(_saved_by, nodes))

    def gradients(self, seeds: Sequence[Tensor | None]) -> list[Tensor | None]:
        """A new tensor or None for each edge, given the outputs' gradients. Nothing is freed."""
        traversal = _InnerPass(None, keep_graph=True)
        traversal.oldest = self._start
        pairs = zip(self._ports, seeds, strict=True)
        traversal.run([(port, seed) for port, seed in pairs if seed is not None], ())
        ports: list[Port] = [edge[:2] for edge in self.edges]
        found = (traversal.pending.get(port, (None, True)) for port in ports)
        return [grad if private or grad is None else grad.clone() for grad, private in found]


class _Compiled(OpNode):
    """It needs `retain_graph` only if some node that it stands for would."""

    __slots__ = ("frees",)
    frees: bool
    makes_zeros = False

    def finish(self, keep: bool) -> None:
        super().finish(keep)
        if self.frees and not keep:
            self.saved = None


def attach(
    outputs: Sequence[Tensor],
    edges: Sequence[Edge],
    backward: Backward,
    saved: list[Any] | None,
    inner: Container[int] = (),
    frees: bool = True,
) -> None:
    """Give `outputs` one node in place of their histories. With no `saved`, it is spent."""
    record("compiled function", edges, backward, outputs, [], _Compiled)
    node: Any = outputs[0]._node
    node.saved, node.bypassed, node.frees = saved, inner, frees
