"""The tensor types that a Module registers when they are assigned to it."""

from nove.autograd.tensor import Tensor, adopt
from nove.errors import DTypeError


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
