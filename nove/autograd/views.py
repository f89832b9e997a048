"""Views and in-place writes, and how each changes the history of the other.

A view remembers only its base. When one is written to, the base gets a new node that takes the
written part's gradient from the write, and the base's other views rebuild their nodes on next use.
Where a view lies in its base is read from the arrays' addresses and strides.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from nove.autograd.graph import edge_to, record, tracks
from nove.autograd.modes import enable_grad, mode
from nove.autograd.node import Leaf
from nove.autograd.primitive import Primitive, Spec, allow_complex, no_results
from nove.autograd.tensor import Tensor, array_to_write, wrap
from nove.backend.devices import backend_of, namespace
from nove.backend.dtypes import CATEGORY, Array, NumpyDType, complex_type, real_type
from nove.errors import AutogradError, DTypeError, NoveError, ShapeError
from nove.kernels.elementwise import add_into, assign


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


class Placement(NamedTuple):
    """Where a view lies in its base. Strides and the offset count elements of their own dtype.

    The dtypes differ where complex numbers are viewed as pairs of floats, or the reverse.
    """

    base_shape: tuple[int, ...]
    base_strides: tuple[int, ...]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    base_dtype: NumpyDType
    dtype: NumpyDType

    def zeros(self, like: Array) -> tuple[Array, Array]:
        """A base of zeros on the device of `like`, and its memory in the view's dtype."""
        spans = zip(self.base_shape, self.base_strides, strict=True)
        size = 1 + sum(max(size - 1, 0) * stride for size, stride in spans)
        flat = namespace(like).zeros(size + size % 2, self.base_dtype)
        return _strided(flat, self.base_shape, self.base_strides), flat.view(self.dtype)

    def view(self, flat: Array) -> Array:
        """The view, over the memory of `flat`."""
        return _strided(flat[self.offset :], self.shape, self.strides)


def _strided(flat: Array, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    return backend_of(flat).as_strided(flat, shape, tuple(s * flat.itemsize for s in strides))


def _placement(base: Tensor, view: Tensor) -> Placement:
    whole, part = base._array, view._array
    if overlaps_itself(whole):
        raise AutogradError(
            "Gradients cannot follow an in-place change through views of a tensor whose "
            "elements share memory. Clone it first."
        )
    address = backend_of(whole).address
    offset = (address(part) - address(whole)) // part.itemsize if part.size else 0
    return Placement(
        whole.shape, base.stride(), part.shape, view.stride(), offset, whole.dtype, part.dtype
    )


def _cut(whole: Array, place: Placement) -> tuple[Array, Array]:
    base, flat = place.zeros(whole)
    view = place.view(flat)
    base[...] = whole
    part = view.copy()
    view[...] = 0
    return base, part


def _placed(part: Array, place: Placement) -> Array:
    backend = backend_of(part)
    base, flat = place.zeros(part)
    if overlaps_itself(view := place.view(flat)):
        backend.scatter_add(flat, place.view(backend.xp.arange(len(flat))), part)
    else:
        view[...] = part
    return base


# Two linear maps carry gradients between a base and a view. The first gives the base with zeros in
# the view's place, and the view's part. The second adds a part into zeros.
_cut_view: Primitive = Primitive(
    "cut_view",
    _cut,
    lambda whole, place: [whole, Spec(place.shape, place.dtype)],
    lambda rest, part, place: [_cut_view(rest, place)[0] + _place_view(part, place)],
    differentiable=2,
)
_place_view: Primitive = Primitive(
    "place_view",
    _placed,
    lambda part, place: Spec(place.base_shape, place.base_dtype),
    {"part": lambda g, place: _cut_view(g, place)[1]},
)


class Origin:
    """A view's base, and the base's node when the view's own was made."""

    __slots__ = ("base", "seen", "tracked")

    def __init__(self, base: Tensor, tracked: bool) -> None:
        self.base, self.seen = base, base._node
        self.tracked = tracked  # False for a view made under no_grad

    def refresh(self, view: Tensor) -> None:
        """Rebuild the view's node if the base's has changed."""
        base = self.base
        if base._storage is not view._storage:
            view._origin = None  # the base has been given other memory
        elif base._node is not self.seen and self.tracked:
            history, place = wrap(view._array), _placement(base, view)
            if edge := edge_to(base):
                record("view", [edge], lambda g, *_: [_place_view(g[0], place)], [history], [])
            _inherit(view, history)
            self.seen = base._node


class View(Primitive):
    """A primitive whose results share the memory of its first argument."""

    takes_complex = True

    def __call__(self, *args: Any) -> Any:
        results, source = Primitive.__call__(self, *args), args[0]
        storage, origin = source._storage, source._origin
        storage.shared = True
        if origin is None or origin.base._storage is not storage:
            base, tracked = source, mode.grad
        else:
            base, tracked = origin.base, mode.grad and origin.tracked
        for result in results if type(results) is list else (results,):
            result._storage, result._origin = storage, Origin(base, tracked)
        return results


def _paired(x: Array) -> Array:
    return x.view(complex_type(x.dtype))[..., 0]


complex_view: View = View(
    "view_as_complex",
    _paired,
    lambda x: Spec(x.shape[:-1], complex_type(x.dtype)),
    {"x": lambda g: _real_view(g)},
)
"""Floats whose last dimension is two neighbours in memory, as complex numbers."""

_real_view: View = View(
    "view_as_real",
    lambda z: z[..., None].view(real_type(z.dtype)),
    lambda z: Spec((*z.shape, 2), real_type(z.dtype)),
    {"z": lambda g: complex_view(g if holds_pairs(g) else g.new_empty(g.shape).copy_(g))},
)


def holds_pairs(x: Tensor) -> bool:
    """Whether floats lie in memory as complex numbers do, with the parts in the last dimension."""
    array, size = x._array, x._array.itemsize
    starts = backend_of(array).address(array), *array.strides[:-1]
    return array.strides[-1] == size and not any(start % (2 * size) for start in starts)


def as_floats(x: Tensor) -> Tensor:
    """A view of a complex tensor with its parts in a new last dimension. Any other is itself."""
    return _real_view(x) if x._array.dtype.kind == "c" else x


def base_of(tensor: Tensor) -> Tensor:
    """The tensor that this one is a view of, or else itself."""
    return tensor if tensor._origin is None else tensor._origin.base


def offset_in_base(view: Tensor) -> int:
    """How many elements after its base's first a view's first is."""
    part, address = view._array, backend_of(view._array).address
    return (address(part) - address(base_of(view)._array)) // part.itemsize if part.size else 0


def _viewed(x: Array, place: Placement) -> Array:
    reach = sum(max(size - 1, 0) * step for size, step in zip(x.shape, x.strides, strict=True))
    return place.view(_strided(x, (min(x.size, 1) + reach // x.itemsize,), (1,)))


_view_of_memory = View(
    "as_strided",
    _viewed,
    lambda x, place: Spec(place.shape, x.dtype),
    {"x": lambda g, place: _place_view(g, place)},
)


def view_of_memory(x: Tensor, shape: tuple[int, ...], strides: tuple[int, ...], at: int) -> Tensor:
    """Any view within the memory from the first element of `x` to its last."""
    if tracks(x):
        _placement(x, x)  # which refuses elements that share memory
    dtype = x._array.dtype
    return _view_of_memory(
        x, Placement(x._array.shape, x.stride(), shape, strides, at, dtype, dtype)
    )


def reshape_in_place(name: str, target: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    """Make `target` into `view(target)`, which has each of its elements once."""
    node = target._history()
    if mode.grad and type(node) is Leaf:
        raise AutogradError(
            f"{name} would change a leaf that requires a gradient. Do it under no_grad()."
        )
    with enable_grad():
        result = view(target)
    array_to_write(target)
    target._array = result._array
    if type(node) is not Leaf:
        _inherit(target, result)
    if target._grad is not None:
        target._grad = view(target._grad).detach()
    return target


def as_view_copy(copy: Tensor, source: Tensor) -> Tensor:
    """Mark a copy that stands in for a view. While both live, neither can be written to."""
    base = base_of(source)
    for one, other in (copy, base), (base, copy):
        storage = one._storage.owner or one._storage
        if storage.view_copies is None:
            storage.view_copies = weakref.WeakValueDictionary()
        storage.view_copies[id(other)] = other._storage.owner or other
    return copy


def _inherit(tensor: Tensor, history: Tensor) -> None:
    old = tensor._node
    retained = old is not None and old.retained and old.retained.pop(tensor._slot, None)
    tensor._node, tensor._slot = history._node, history._slot
    if retained and history._node is not None:
        history._node.retained = {history._slot: retained}


def check_writable(name: str, target: Tensor, *sources: object) -> None:
    """Refuse a write whose effect on other tensors or on gradients could not be right."""
    if (target._storage.owner or target._storage).view_copies:
        raise NoveError(
            f"{name}: view, reshape or flatten had to copy this tensor, or the one it came from, "
            "because it was not row-major in memory, so a write would not reach both. "
            "Call contiguous() before changing the shape, or write to a clone()."
        )
    if overlaps_itself(target._array):
        raise NoveError(f"{name}: elements of this tensor share memory. Write to a clone.")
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
        place, rewritten = _placement(base, target), wrap(base._array)
        edges = [edge for edge in map(edge_to, (base, history)) if edge]

        def backward(grads: Any, *_: Any) -> list[Tensor]:
            return _cut_view(grads[0], place)[-len(edges) :]

        record(history._node.name, edges, backward, [rewritten], [])
        _inherit(base, rewritten)
    else:
        _inherit(target, history)


overwrite = Primitive("overwrite", assign, no_results, writes=("target",))
"""Write to a tensor and leave its history alone."""

accumulate = Primitive("add_into", add_into, no_results, writes=("target",))
"""Add a tensor of the same shape and dtype, in separate memory, in the same way."""

allow_complex(_cut_view, _place_view, overwrite, accumulate)


def apply_in_place(
    name: str, function: Callable[..., Tensor], target: Tensor, /, *args: Any, **kwargs: Any
) -> Tensor:
    """Store `function(target, ...)` in `target`."""
    check_writable(name, target, *args, *kwargs.values())
    before = wrap(target._array)
    before._storage.overwritten = True
    before._node, before._slot = target._history(), target._slot
    result = function(before, *(before if arg is target else arg for arg in args), **kwargs)
    if result._storage is not before._storage:
        _store(name, target, result)
    return target


def _store(name: str, target: Tensor, result: Tensor) -> None:
    old, new = target._array, result._array
    if new.shape != old.shape:
        raise ShapeError(f"{name}: a result of shape {new.shape} does not fit shape {old.shape}.")
    if CATEGORY[new.dtype] > CATEGORY[old.dtype]:
        raise DTypeError(f"{name}: a {result.dtype} result does not fit a {target.dtype} tensor.")
    result = result if new.dtype is old.dtype else result.to(target.dtype)
    unseen = not target._storage.shared
    if result._node is not None and unseen and result._array.strides == old.strides:
        # Nothing else can see the old memory, so the new one can take its place with no copy.
        array_to_write(target)
        target._array, target._storage = result._array, result._storage
    else:
        overwrite(target, result)
    rewrite_history(target, result)
