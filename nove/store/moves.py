"""Giving a store's tensors another dtype, device or layout, all of them or none."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import ExitStack

from nove.autograd.parameter import backup_lazy, is_lazy
from nove.autograd.tensor import Tensor, array_of, array_to_write, form_of, wrap
from nove.backend.dtypes import Array
from nove.backend.signals import uninterrupted
from nove.errors import DTypeError

Conversion = Callable[[Tensor], Tensor]


class Move:
    """New memory for tensors and their gradients. Nothing changes until `commit`."""

    def __init__(self) -> None:
        self._staged: dict[int, tuple[Tensor, Array, Array]] = {}  # with its old and new array

    def assign(self, tensor: Tensor, array: Array) -> None:
        """Plan to give `tensor` this memory."""
        self._staged[id(tensor)] = tensor, array_of(tensor), array

    def convert(self, tensors: Iterable[Tensor], conversion: Conversion) -> None:
        """Plan to convert those of `tensors` that have no new memory yet, and all gradients."""
        done: dict[int, Array] = {}  # by old array, so that tensors which share one still do
        for owner in tensors:
            for tensor in (owner,) if owner.grad is None else (owner, owner.grad):
                if id(tensor) in self._staged:
                    continue
                old = array_of(tensor)
                if id(old) not in done:
                    done[id(old)] = array_of(conversion(wrap(old)))
                new = wrap(done[id(old)])
                if tensor.requires_grad and not (new.is_floating_point() or new.is_complex()):
                    raise DTypeError(f"A tensor that requires a gradient cannot hold {new.dtype}.")
                if array_of(new) is not old:
                    self.assign(tensor, array_of(new))

    def commit_lazy(self, undo: ExitStack) -> None:
        """Swap in now the memory of lazy and of meta tensors. `undo` can take it back."""
        for tensor, _, array in list(self._staged.values()):
            if is_lazy(tensor) or tensor.is_meta:
                undo.callback(backup_lazy(tensor))
                del self._staged[id(tensor)]
                tensor.data = wrap(array)

    def is_current(self) -> bool:
        """Whether each tensor still has the memory that it had when its move was planned."""
        return all(array_of(tensor) is old for tensor, old, _ in self._staged.values())

    def commit(self) -> None:
        """Swap the memory in. The tensors stay the same objects, so optimizers and ties hold."""
        with uninterrupted():
            for tensor, _, array in self._staged.values():
                array_to_write(tensor)  # what backward has saved of it is out of date
                tensor.data = wrap(array)
            for tensor, _, _ in self._staged.values():
                if tensor.grad is not None and form_of(tensor.grad) != form_of(tensor):
                    tensor.grad = None  # a load has given the tensor another dtype or device
