"""`Wrapper`: a Module that changes how another is called, and nothing else about it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, MutableMapping
from textwrap import indent
from typing import Any, Self, TypeVar, cast

from nove.nn.module import Module


class Wrapper(Module):
    """It shares the module's store, so saved names stay. It has no members or mode of its own.

    A subclass's `__getstate__` gives a tuple from which its `__setstate__` sets a copy up.
    """

    module: Module
    _takes_global_hooks = False

    @property
    def training(self) -> bool:  # type: ignore[override]
        """Whether the module is in training mode."""
        return self.module.training

    def train(self, mode: bool = True) -> Self:
        """Set the module's mode."""
        self.module.train(mode)
        return self

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every submodule of the module, and then on the module."""
        self.module.apply(fn)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """The module's state, with no prefix of the wrapper's."""
        return self.module.state_dict(*args, **kwargs)

    @property
    def _modules(self) -> MutableMapping[str, Module]:
        return self.module._modules

    def named_modules(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, Module]]:
        """The module and all below it, under the names that they have without the wrapper."""
        return self.module.named_modules(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if "module" not in vars(self):
            raise AttributeError(name)
        return getattr(self.module, name)

    def __getitem__(self, key: Any) -> Any:
        return cast("Any", self.module)[key]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "module":
            raise AttributeError("The wrapped module cannot be replaced; make a new wrapper.")
        setattr(self.module, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return rewrap, (type(self), *self.__getstate__())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return rewrap(type(self), *copy.deepcopy(self.__getstate__(), memo))

    def __copy__(self) -> Self:
        return rewrap(type(self), *self.__getstate__())

    def __repr__(self) -> str:
        return f"{type(self).__name__}(\n{indent(f'(module): {self.module!r}', '  ')}\n)"


W = TypeVar("W", bound=Wrapper)


def rewrap(kind: type[W], *arguments: Any) -> W:
    """A wrapper that is made without its constructor, as a copy is. Pickles name this."""
    wrapper: Any = kind.__new__(kind)
    wrapper.__setstate__(arguments)
    return wrapper


def hold(wrapper: Wrapper, module: Module, **attributes: Any) -> None:
    """Give a new wrapper its module, and attributes of its own."""
    object.__setattr__(wrapper, "store", module.store)
    vars(wrapper).update(attributes, module=module)


def around(wrapper: W, module: Module) -> W:
    """A wrapper that shares all its state with this one, but calls `module`."""
    other = type(wrapper).__new__(type(wrapper))
    hold(other, **vars(wrapper) | {"module": module})
    return other
