"""`Tensor`: an array with a history. Its methods are added by the op families in `nove.ops`."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, TypeVar, overload

import numpy as np

from nove.autograd.hooks import Hooks, RemovableHandle
from nove.autograd.modes import mode
from nove.autograd.node import GradHook, Leaf, Node
from nove.backend import devices, dtypes
from nove.backend.dtypes import Array, NumpyDType
from nove.backend.trees import map_leaves
from nove.errors import AutogradError, DTypeError, ShapeError

if TYPE_CHECKING:
    from nove.autograd.graph import Saved
    from nove.autograd.views import Origin
    from nove.ops import AllMethods
else:
    AllMethods = object

C = TypeVar("C", bound=type)
_new, _SCALAR = object.__new__, np.generic


class Size(tuple[int, ...]):
    """A tensor's shape: a tuple of ints."""

    __slots__ = ()

    def numel(self) -> int:
        """The product of the sizes."""
        return math.prod(self)

    @overload
    def __getitem__(self, index: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> Size: ...
    def __getitem__(self, index: SupportsIndex | slice) -> int | Size:
        if isinstance(index, slice):
            return Size(tuple.__getitem__(self, index))
        return tuple.__getitem__(self, index)

    def __add__(self, other: tuple[Any, ...]) -> Size:
        return Size(tuple.__add__(self, other)) if isinstance(other, tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"nove.Size({list(self)})"


class Storage:
    """What a tensor and its views have in common. `array_to_write` counts `version` up."""

    version = 0
    shared = False
    """Whether anything but one tensor has ever been able to see it."""
    data_reads = 0
    """How often `data` has handed it out, to writers who leave `version` alone."""
    overwritten = False
    """Whether an in-place op is about to overwrite it, so that saving it needs a copy."""
    view_copies: weakref.WeakValueDictionary[int, Tensor | Storage] | None = None
    """Copies that `view` or `reshape` had to make of it, and what it is such a copy of."""
    before_write: Sequence[weakref.ref[Saved]] = ()
    """What must take a copy before it is next changed."""
    owner: Storage | None = None
    """The same bytes as their owner knows them, if `data` handed them out."""
    writes: list[int] | None = None
    """One count for all the storages that `data` has given the same bytes, if there are others."""
    cast_before: weakref.ref[Tensor] | None = None
    """If it is a weight's: the weight that autocast last needed after this one."""

    def alias(self) -> Storage:
        """Another for the same bytes, with a `version` of its own."""
        other, self.shared = Storage(), True
        other.writes = self.writes = self.writes or [0]
        return other


class Tensor(AllMethods):
    """A multi-dimensional array that can record how it was computed, to find gradients.

    Make one with `nove.tensor`, `nove.zeros` and the like. As in PyTorch, `Tensor(data)` and
    `Tensor(*sizes)` give float32.

    >>> x = nove.tensor([1.0, 2.0, 3.0], requires_grad=True)
    >>> (x * x).sum().backward()
    >>> x.grad.tolist()
    [2.0, 4.0, 6.0]
    """

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_array",
        "_grad",
        "_leaf",
        "_node",
        "_origin",
        "_slot",
        "_storage",
    )
    _array: Array
    _storage: Storage
    _node: Node | None  # read it through _history(), which brings a view up to date
    _slot: int
    _origin: Origin | None
    _grad: Tensor | None
    _leaf: Leaf  # outlives requires_grad_(False), so that hooks do

    __array_priority__ = 1000  # makes `ndarray + tensor` call Tensor.__radd__

    def _history(self) -> Node | None:
        """The node that receives this tensor's gradient, if it needs one."""
        if self._origin is not None:
            self._origin.refresh(self)
        return self._node

    @property
    def shape(self) -> Size:
        """The size of each dimension."""
        return Size(self._array.shape)

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return self._array.ndim

    @property
    def dtype(self) -> dtypes.dtype:
        """The type of the elements."""
        return dtypes.BY_NUMPY[self._array.dtype]

    @property
    def device(self) -> devices.device:
        """Where the memory is."""
        return devices.device_of(self._array)

    @property
    def requires_grad(self) -> bool:
        """Whether ops on this tensor record history."""
        return self._history() is not None

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        self.requires_grad_(required)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Say whether this leaf needs a gradient."""
        if not self.is_leaf:
            if not requires_grad:
                raise AutogradError("Only a leaf can stop requiring a gradient; use detach().")
        elif not requires_grad:
            self._node = None
        elif not dtypes.is_inexact(self._array.dtype):
            raise DTypeError(
                f"Only floating-point and complex tensors can require gradients, not {self.dtype}."
            )
        else:
            if not hasattr(self, "_leaf"):
                self._leaf = Leaf(self)
            self._node, self._slot, self._origin = self._leaf, 0, None
        return self

    @property
    def grad_fn(self) -> Node | None:
        """The op that made this tensor, if it was recorded."""
        node = self._history()
        return None if isinstance(node, Leaf) else node

    @property
    def is_leaf(self) -> bool:
        """Whether this tensor has no recorded op behind it."""
        return self.grad_fn is None

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has found for this leaf."""
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None:
            if grad._array.shape != self._array.shape:
                raise ShapeError(
                    f"A tensor of shape {self._array.shape} cannot have a gradient "
                    f"of shape {grad._array.shape}."
                )
            if (grad.dtype, grad.device) != (self.dtype, self.device):
                raise DTypeError(
                    f"A {self.dtype} tensor on {self.device} cannot have a {grad.dtype} "
                    f"gradient on {grad.device}."
                )
            if any(n > 1 and not step for n, step in zip(grad.shape, grad.stride(), strict=True)):
                grad = grad.clone()  # backward adds to it in place
        self._grad = grad

    @property
    def data(self) -> Tensor:
        """The same memory with no history. Autograd does not notice writes made through it."""
        self._storage.data_reads += 1
        alias = self._storage.alias()
        alias.owner = self._storage.owner or self._storage
        return wrap(self._array, alias)

    @data.setter
    def data(self, value: Tensor) -> None:
        if self.requires_grad and not dtypes.is_inexact(value._array.dtype):
            raise DTypeError(f"A tensor that requires a gradient cannot hold {value.dtype}.")
        if value._array is not self._array:
            self._array, self._storage, self._origin = value._array, value._storage.alias(), None
            self._storage.shared = True

    def detach(self) -> Tensor:
        """The same memory with no history."""
        return wrap(self._array, self._storage)

    def detach_(self) -> Self:
        """Forget this tensor's history."""
        self._node = self._origin = None
        return self

    def register_hook(self, hook: GradHook) -> RemovableHandle:
        """Call `hook(grad)` when this tensor's gradient is found. It may return a replacement."""
        node = self._require_gradient("register_hook")
        if node.hooks is None:
            node.hooks = {}
        return node.hooks.setdefault(self._slot, Hooks()).add(hook)

    def retain_grad(self) -> None:
        """Fill in `grad` for this tensor even though it is not a leaf."""
        node = self._require_gradient("retain_grad")
        if not isinstance(node, Leaf):
            node.retained = {**(node.retained or {}), self._slot: weakref.ref(self)}

    def _require_history(self, caller: str) -> Node:
        node = self._history()
        if node is None:
            raise AutogradError(
                f"{caller} needs a tensor that requires a gradient. This one was made under "
                "no_grad, detached, or computed only from tensors that require none."
            )
        return node

    def _require_gradient(self, caller: str) -> Node:
        """`_require_history`, for a caller that wants this tensor's whole gradient."""
        node = self._require_history(caller)
        if self._slot in getattr(node, "bypassed", ()):
            raise AutogradError(
                f"{caller} needs the gradient of a tensor that nove.compile has fused with later "
                "ops. Register a hook before the tensor is used, or call the uncompiled function."
            )
        return node

    def __hash__(self) -> int:
        return id(self)


def wrap(array: Array, storage: Storage | None = None) -> Tensor:
    """A tensor with no history around a new `array`, or around a view of `storage`."""
    tensor = _new(Tensor)
    if storage is None:
        tensor._storage = Storage()
    else:
        tensor._storage, storage.shared = storage, True
    # NumPy returns a scalar where a result has no dimensions.
    tensor._array = np.asarray(array) if isinstance(array, _SCALAR) else array
    tensor._node = tensor._origin = tensor._grad = None
    tensor._slot = 0
    return tensor


def adopt(tensor: Tensor, source: Tensor, shared: bool = True) -> None:
    """Initialise a new `tensor` of any class around the memory of `source`, with no history."""
    source._storage.shared |= shared
    tensor._array, tensor._storage, tensor._slot = source._array, source._storage, 0
    tensor._node = tensor._origin = tensor._grad = None


# With `wrap` and `adopt`, the rest of nove reaches into a tensor only through the names below.

array_of: Callable[[Tensor], Array] = attrgetter("_array")
"""The array, to read. What is computed from it is outside any trace and any gradient."""

shape_of: Callable[[Tensor], tuple[int, ...]] = attrgetter("_array.shape")
"""The shape as a plain tuple, which is quicker to get than a `Size`, and prints shorter."""

dtype_of: Callable[[Tensor], NumpyDType] = attrgetter("_array.dtype")
"""The dtype as NumPy's."""

form_of: Callable[[Tensor], tuple[Any, ...]] = attrgetter(
    "_array.__class__", "_array.shape", "_array.dtype"
)
"""The kind of array, which tells the device, and its shape and dtype."""

history_of: Callable[[Tensor], Node | None] = Tensor._history
"""The node that receives the tensor's gradient, if it needs one."""

storage_of: Callable[[Tensor], Storage] = attrgetter("_storage")
"""What the tensor has in common with its views."""

grad_of: Callable[[Tensor], Tensor | None] = attrgetter("_grad")
"""`tensor.grad`, which is quicker to get this way."""


def begin_write(tensors: Sequence[Tensor]) -> None:
    """Every write starts here, so that backward notices it."""
    for listener in mode.on_write:
        for tensor in tensors:
            listener(tensor)
    for tensor in tensors:
        storage = tensor._storage
        if storage.before_write:
            references, storage.before_write = storage.before_write, ()
            for saved in filter(None, (reference() for reference in references)):
                saved.take_copy()
        storage.version += 1
        if storage.writes:
            storage.writes[0] += 1


def array_to_write(tensor: Tensor) -> Array:
    """The array, to change in place."""
    begin_write((tensor,))
    return tensor._array


def array_to_share(tensor: Tensor) -> Array:
    """The array, for code that keeps it, and expects it to stay the tensor's."""
    tensor._storage.shared = True
    return tensor._array


def stamp_of(tensor: Tensor) -> tuple[Storage, int, int]:
    """A value that changes whenever the tensor is written to, or may have been through `data`."""
    return tensor._storage, tensor._storage.version, tensor._storage.data_reads


def leaf_of(tensor: Tensor) -> Leaf | None:
    """The node at which the tensor's gradients accumulate, if it has ever required one."""
    return getattr(tensor, "_leaf", None)


def set_grad(tensor: Tensor, grad: Tensor | None) -> None:
    """`tensor.grad = grad` without its checks, for putting back a gradient that it had."""
    tensor._grad = grad


def shares_memory(a: Tensor, b: Tensor) -> bool:
    """Whether these are views of one tensor."""
    return a._storage is b._storage


def tensors_in(arguments: Sequence[object]) -> Iterator[Tensor]:
    """The tensors among `arguments`, and in the lists and tuples among them."""
    for argument in arguments:
        items = argument if isinstance(argument, (list, tuple)) else (argument,)
        yield from (item for item in items if isinstance(item, Tensor))


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    """`tree` with `function` applied to each tensor in its mappings, lists and tuples."""
    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, Tensor) else leaf, tree)


def methods(family: C) -> C:
    """Class decorator: give `Tensor` this class's members. Type checkers see it as a base."""
    for name, member in vars(family).items():
        if callable(member) or isinstance(member, (property, staticmethod)):
            setattr(Tensor, name, member)
    return family
