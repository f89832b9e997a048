"""Modules that hold parameters, by position or by key. A plain tensor becomes a Parameter."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, KeysView, Mapping
from typing import Any, Self

from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor
from nove.errors import DTypeError
from nove.nn.module import Module
from nove.nn.modules.containers import position


class _Parameters(Module):
    def _set(self, key: str, value: Tensor | None) -> None:
        if isinstance(value, Tensor) and not isinstance(value, Parameter):
            value = Parameter(value)
        self.register_parameter(key, value)

    def __len__(self) -> int:
        return len(self.store.params)

    def extra_repr(self) -> str:
        lines = [f"({key}): {_describe(param)}" for key, param in self.store.params.items()]
        return "\n".join(lines)


def _describe(param: Parameter | None) -> str:
    if param is None:
        return "None"
    return f"Parameter containing: [{param.dtype} of size {'x'.join(map(str, param.shape))}]"


class ParameterList(_Parameters):
    """A list whose parameters are registered."""

    def __init__(self, values: Iterable[Tensor | None] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return ParameterList(list(self)[index])
        return self.store.params[str(position(index, len(self)))]

    def __setitem__(self, index: int, value: Tensor | None) -> None:
        self._set(str(position(index, len(self))), value)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.store.params.values())

    def __iadd__(self, values: Iterable[Tensor | None]) -> Self:
        return self.extend(values)

    def append(self, value: Tensor | None) -> Self:
        """Add a parameter at the end."""
        self._set(str(len(self)), value)
        return self

    def extend(self, values: Iterable[Tensor | None]) -> Self:
        """Add parameters at the end."""
        if isinstance(values, Tensor):
            raise DTypeError("ParameterList takes a list of tensors, not one tensor.")
        for value in list(values):
            self.append(value)
        return self


class ParameterDict(_Parameters):
    """A dict whose parameters are registered. As in PyTorch, a plain dict's keys are sorted."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def __getitem__(self, key: str) -> Any:
        return self.store.params[key]

    def __setitem__(self, key: str, value: Tensor | None) -> None:
        self._set(key, value)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self.store.params)

    def __contains__(self, key: object) -> bool:
        return key in self.store.params

    def keys(self) -> KeysView[str]:
        """The keys."""
        return self.store.params.keys()

    def values(self) -> Iterable[Any]:
        """The parameters."""
        return self.store.params.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """The keys with their parameters."""
        return self.store.params.items()

    def get(self, key: str, default: Any = None) -> Any:
        """The parameter under `key`, or `default`."""
        return self.store.params.get(key, default)

    def setdefault(self, key: str, default: Tensor | None = None) -> Any:
        """The parameter under `key`, which is first set to `default` if there is none."""
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: str) -> Any:
        """Take out and return the parameter under `key`."""
        param = self[key]
        self.store.remove(key)
        return param

    def clear(self) -> None:
        """Take out all the parameters."""
        for key in self:
            self.store.remove(key)

    def copy(self) -> ParameterDict:
        """Another ParameterDict with the same parameters."""
        return ParameterDict(self)

    def update(self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]]) -> None:
        """Add or replace parameters, from a mapping or from pairs."""
        values = dict(parameters)
        for key in sorted(values) if type(parameters) is dict else values:
            self[key] = values[key]
