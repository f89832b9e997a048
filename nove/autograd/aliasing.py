"""Views and in-place writes, and how each changes the history of the other.

A view remembers only its base. When one is written to, the base gets a new node that takes the
written part's gradient from the write, and the base's other views rebuild their nodes on next use.
Where a view lies in its base is read from the arrays' addresses and strides.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from nove.autograd.dispatch import op
from nove.autograd.graph import record, tracks
from nove.autograd.mode import GradMode, mode
from nove.autograd.node import Leaf
from nove.autograd.tensor import Tensor, wrap
from nove.backend.devices import backend_of
from nove.backend.dtypes import CATEGORY, Array
from nove.errors import AutogradError, DTypeError, NoveError, ShapeError


def overlaps_itself(array: Array) -> bool:
    """Whether two elements may be at one address, as after `expand` or `unfold`."""
    if array.flags.c_contiguous:
        return False
    reach = array.itemsize
    for stride, size in sorted(zip(array.strides, array.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False


class Placement:
    """Where a view lies in its base, and three linear maps that carry gradients between them."""

    def __init__(self, base: Array, view: Array) -> None:
        if overlaps_itself(base):
            raise AutogradError(
                "Gradients cannot follow an in-place change through views of a tensor whose "
                "elements share memory. Clone it first."
            )
        address, item = backend_of(base).address, base.itemsize
        self.base = base.shape, [stride // item for stride in base.strides], 0
        offset = (address(view) - address(base)) // item if view.size else 0
        self.view = view.shape, [stride // item for stride in view.strides], offset
        self.length = 1 + sum(max(n - 1, 0) * s for n, s in zip(*self.base[:2], strict=True))

    def _laid_out(self, flat: Array) -> list[Array]:
        """The base and the view, over the memory of `flat`."""
        as_strided = backend_of(flat).as_strided
        return [
            as_strided(flat[offset:], shape, tuple(s * flat.itemsize for s in strides))
            for shape, strides, offset in (self.base, self.view)
        ]

    def _zeros(self, like: Tensor) -> Array:
        return like.new_zeros(self.length)._array

    def read(self, whole: Tensor) -> Tensor:
        """The view's part of something shaped like the base."""
        base, view = self._laid_out(self._zeros(whole))
        base[...] = whole._array
        return record("view", view.copy(), (whole, self.spread))

    def spread(self, part: Tensor) -> Tensor:
        """Something shaped like the view, added into zeros shaped like the base."""
        flat = self._zeros(part)
        base, view = self._laid_out(flat)
        if overlaps_itself(view):
            backend = backend_of(flat)
            positions = self._laid_out(backend.xp.arange(self.length))[1]
            backend.scatter_add(flat, positions, part._array)
        else:
            view[...] = part._array
        return record("view", base, (part, self.read))

    def erase(self, whole: Tensor) -> Tensor:
        """Something shaped like the base, with zeros in the view's part."""
        base, view = self._laid_out(self._zeros(whole))
        base[...] = whole._array
        view[...] = 0
        return record("view", base, (whole, self.erase))


class Origin:
    """A view's base, and the base's node when the view's own was made."""

    __slots__ = ("base", "seen", "tracked")

    def __init__(self, base: Tensor, tracked: bool) -> None:
        self.base, self.seen = base, base._node
        self.tracked = tracked  # False for a view made under no_grad

    def refresh(self, view: Tensor) -> None:
        """Rebuild the view's node if the base's has changed."""
        base = self.base
        if base._memory is not view._memory:
            view._origin = None  # the base has been given other memory
        elif base._node is not self.seen and self.tracked:
            with GradMode(True):
                spread = Placement(base._array, view._array).spread
                _inherit(view, record("view", view._array, (base, spread)))
            self.seen = base._node


def as_view(result: Tensor, source: Tensor) -> Tensor:
    """Mark an op's result as sharing `source`'s memory."""
    result._memory = source._memory
    source._memory.shared = True
    origin = source._origin
    if origin is None or origin.base._memory is not source._memory:
        result._origin = Origin(source, mode.grad)
    else:
        result._origin = Origin(origin.base, mode.grad and origin.tracked)
    return result


def as_twin(copy: Tensor, source: Tensor) -> Tensor:
    """Mark a copy that stands in for a view. While both live, neither can be written to."""
    base = source if source._origin is None else source._origin.base
    for one, other in (copy, base), (base, copy):
        memory = one._memory.lender or one._memory
        if memory.twins is None:
            memory.twins = weakref.WeakValueDictionary()
        memory.twins[id(other)] = other._memory.lender or other
    return copy


def _inherit(tensor: Tensor, history: Tensor) -> None:
    old = tensor._node
    retained = old is not None and old.retained and old.retained.pop(tensor._slot, None)
    tensor._node, tensor._slot = history._node, history._slot
    if retained and history._node is not None:
        history._node.retained = {history._slot: retained}


def check_writable(name: str, target: Tensor, *sources: object) -> None:
    """Refuse a write whose effect on other tensors or on gradients could not be right."""
    if (target._memory.lender or target._memory).twins:
        raise NoveError(
            f"{name}: view, reshape or flatten had to copy this tensor, or the one it came from, "
            "because it was not row-major in memory, so a write would not reach both. "
            "Call contiguous() before changing the shape, or write to a clone()."
        )
    if overlaps_itself(target._array):
        raise NoveError(f"{name}: elements of this tensor share memory. Write to a clone.")
    for listener in mode.on_write:
        listener(target)
    if not mode.grad:
        return
    target._history()
    origin = target._origin
    base = target if origin is None else origin.base
    if type(base._node) is Leaf:
        raise AutogradError(
            f"{name} would change a leaf that requires a gradient, or a view of one. "
            "Do it under no_grad()."
        )
    if origin is not None and not origin.tracked and tracks(base, *sources):
        raise AutogradError(
            f"{name} would change a view that was made under no_grad(), with gradients on. "
            "Make the view and the change under one setting."
        )


def rewrite_history(target: Tensor, history: Tensor) -> None:
    """After a write: `history`, a result that nobody else holds, tells how `target` was made."""
    if history._node is None:
        return
    origin = target._origin
    if origin is not None:
        base = origin.base
        where = Placement(base._array, target._array)
        rules = (base, where.erase), (history, where.read)
        _inherit(base, record(history._node.name, base._array, *rules))
    else:
        _inherit(target, history)


def in_place(name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The method `name`, which stores `function(self, ...)` in `self`."""

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        check_writable(name, self, *args, *kwargs.values())
        before = wrap(self._array)
        before._memory.doomed = True
        before._node, before._slot = self._history(), self._slot
        result = function(before, *(before if arg is self else arg for arg in args), **kwargs)
        if result._memory is not before._memory:
            _store(name, self, result)
        return self

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"`{name.rstrip('_')}`, in place."
    return op(method)


def _store(name: str, target: Tensor, result: Tensor) -> None:
    old, new = target._array, result._array
    if new.shape != old.shape:
        raise ShapeError(f"{name}: a result of shape {new.shape} does not fit shape {old.shape}.")
    if CATEGORY[new.dtype] > CATEGORY[old.dtype]:
        raise DTypeError(f"{name}: a {result.dtype} result does not fit a {target.dtype} tensor.")
    result = result.to(target.dtype)
    memory = target._memory
    memory.version += 1
    if result._node is not None and not memory.shared and result._array.strides == old.strides:
        # Nothing else can see the old memory, so the new one can take its place with no copy.
        target._array, target._memory = result._array, result._memory
    else:
        old[...] = result._array
    rewrite_history(target, result)
