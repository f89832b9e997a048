"""`CompiledModule`: a Module's call, compiled."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

from nove.compiler.function import CompiledFunction
from nove.nn.module import Module
from nove.nn.wrapper import Wrapper, hold


class CompiledModule(Wrapper):
    """What `nove.compile` makes of a Module. It has the module's store, names and attributes."""

    _compiled: CompiledFunction

    def __setstate__(self, state: Any) -> None:
        hold(self, state[0], _compiled=CompiledFunction(*state))

    def __getstate__(self) -> Any:
        return self.module, self._compiled.fullgraph

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The module's output."""
        return self._compiled(*args, **kwargs)

    @property
    def _orig_mod(self) -> Module:
        """PyTorch's name for the module."""
        return self.module

    def __iter__(self) -> Iterator[Any]:
        return iter(cast("Any", self.module))

    def __len__(self) -> int:
        return len(cast("Any", self.module))

    def __bool__(self) -> bool:
        return bool(self.module)


def function_of(compiled: object) -> CompiledFunction | None:
    """The compiled function in a result of `nove.compile`."""
    while isinstance(compiled, Wrapper) and not isinstance(compiled, CompiledModule):
        compiled = compiled.module
    if isinstance(compiled, Module) and not isinstance(compiled, Wrapper):
        compiled = compiled.forward
    found = getattr(compiled, "__func__", compiled)
    found = found._compiled if isinstance(found, CompiledModule) else found
    return found if isinstance(found, CompiledFunction) else None
