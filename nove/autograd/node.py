"""The vertices of the backward graph. Edges point from an op to the makers of its inputs."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Container, Sequence
from typing import TYPE_CHECKING, TypeAlias

from nove.autograd.hooks import Hooks
from nove.backend.dtypes import NumpyDType

if TYPE_CHECKING:
    from nove.autograd.observers import Call
    from nove.autograd.tensor import Tensor

Edge: TypeAlias = "tuple[Node, int, tuple[int, ...], NumpyDType]"
"""An input's node, which of that node's outputs it is, and its shape and dtype."""

GradHook: TypeAlias = "Callable[[Tensor], Tensor | None]"

Endings: TypeAlias = dict[object, Callable[[], None]]
"""What to call once a backward pass has ended, under keys that the callers choose."""

clock = itertools.count()


class Node:
    """One recorded op. A node is younger than all it points to, so age is a topological order."""

    __slots__ = ("age", "bypassed", "call", "edges", "hooks", "name", "retained")
    call: Call  # set only if the op was observed
    bypassed: Container[int]  # outputs past which a compiled function sends some of the gradient

    outputs = 1
    returns_new_gradients = True
    """Whether each gradient it returns is a new tensor, or a view of the one it was given."""

    def __init__(self, name: str, edges: Sequence[Edge]) -> None:
        self.name = name
        self.edges = edges
        self.age = next(clock)
        self.hooks: dict[int, Hooks[GradHook]] | None = None
        self.retained: dict[int, weakref.ref[Tensor]] | None = None

    def backward(
        self, grads: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        """One gradient for each edge, from one for each output. Unwanted ones may be None."""
        raise NotImplementedError

    def finish(self, keep: bool) -> None:
        """After `backward`: let go of the tensors that were saved for it, unless `keep`."""

    def __repr__(self) -> str:
        return f"<{self.name}>"


class Leaf(Node):
    """Where gradients end: a tensor that the user made. The reference is weak to avoid a cycle."""

    __slots__ = ("accumulated", "lock", "tensor")

    def __init__(self, tensor: Tensor) -> None:
        super().__init__("leaf", ())
        self.tensor = weakref.ref(tensor)
        self.lock = threading.Lock()
        # Called once a pass has added to the tensor's `grad`. It may add to the pass's endings.
        self.accumulated: Callable[[Endings], None] | None = None
