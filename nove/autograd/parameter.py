"""The tensor types that a Module registers when they are assigned to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeGuard

from nove.autograd.tensor import Tensor, adopt, array_of, shape_of, wrap
from nove.backend import dtypes
from nove.backend.devices import DeviceLike
from nove.errors import ArgumentError, DTypeError


class _Entry(Tensor):
    __slots__ = ()

    def __init__(self, data: Tensor | None) -> None:
        if data is None:
            data = Tensor()
        if not isinstance(data, Tensor):
            raise DTypeError(f"{type(self).__name__} needs a Tensor, not {type(data).__name__}.")
        adopt(self, data)


class Parameter(_Entry):
    """A tensor that a Module trains. It shares `data`'s memory."""

    __slots__ = ()

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        super().__init__(data)
        self.requires_grad_(requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(_Entry):
    """A tensor that a Module keeps but does not train. It is saved if `persistent`."""

    __slots__ = ()

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        super().__init__(data)
        self.persistent = persistent


_NEEDS_NO_SHAPE = frozenset([
    "data", "detach", "device", "dtype", "get_device", "grad", "grad_fn", "register_hook",
    "requires_grad", "requires_grad_",
])  # fmt: skip


class Uninitialized(Tensor):
    """A tensor that has no shape yet. It holds, and is saved as, an empty vector.

    Giving it `data` of any other shape turns it into a `cls_to_become`.
    """

    __slots__ = ()
    cls_to_become: ClassVar[type[Tensor]]
    _sizes: tuple[int | None, ...]
    """If it is set: the shape that it must take, with None for a size that is open."""

    def __getattribute__(self, name: str) -> Any:
        if name in _NEEDS_NO_SHAPE or name.startswith(("_", "is_")) or not hasattr(Tensor, name):
            return super().__getattribute__(name)
        raise ArgumentError(
            f"An {type(self).__name__} has no {name} yet. Call the model once, or load its weights."
        )

    def _assign(self, value: Tensor) -> None:
        vars(Tensor)["data"].fset(self, value)
        if shape_of(value) != (0,):
            vars(self).pop("_sizes", None)
            self.__class__ = self.cls_to_become  # type: ignore[assignment]

    data = vars(Tensor)["data"].setter(_assign)

    def materialize(
        self, shape: Sequence[int], device: DeviceLike = None, dtype: dtypes.dtype | None = None
    ) -> None:
        """Give it a shape, and memory for an initialiser to fill. It stays the same object."""
        kind = self.cls_to_become
        self.data = self.data.new_empty(shape, device=device, dtype=dtype)
        self.__class__ = kind  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(Uninitialized, Parameter):
    """A Parameter whose shape a lazy layer's first call, or a load, will set."""

    __slots__ = ()
    cls_to_become = Parameter

    def __init__(
        self,
        requires_grad: bool = True,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__(Tensor().to(device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(Uninitialized, Buffer):
    """A Buffer whose shape a lazy layer's first call, or a load, will set."""

    __slots__ = ()
    cls_to_become = Buffer

    def __init__(
        self,
        requires_grad: bool = False,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
        persistent: bool = True,
    ) -> None:
        super().__init__(Tensor().to(device=device, dtype=dtype), persistent=persistent)
        self.requires_grad_(requires_grad)


def is_lazy(param: object) -> TypeGuard[Uninitialized]:
    """Whether it is a parameter or a buffer that has no shape yet."""
    return isinstance(param, Uninitialized)


def uninitialized_like(tensor: Tensor) -> Uninitialized:
    """A stand-in for a parameter or a buffer, in which its sizes of 0 are open."""
    kind = UninitializedParameter if isinstance(tensor, Parameter) else UninitializedBuffer
    lazy = kind(tensor.requires_grad, tensor.device, tensor.dtype)
    lazy._sizes = tuple(size or None for size in shape_of(tensor))
    return lazy


def open_sizes(tensor: Uninitialized) -> tuple[int | None, ...] | None:
    """The shape that it must take, with None for a size that is open; or None if any will do."""
    return getattr(tensor, "_sizes", None)


def backup_lazy(tensor: Tensor) -> Callable[[], None]:
    """A function that makes it uninitialised again."""
    kind, array, attributes = type(tensor), array_of(tensor), dict(vars(tensor))

    def undo() -> None:
        tensor.data, tensor.__class__ = wrap(array), kind
        vars(tensor).update(attributes)

    return undo
