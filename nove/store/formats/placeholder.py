"""What stands for an object that only its own code could build."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NoReturn

from nove.store.outline import printable


class Placeholder:
    """Stands for an object in a PyTorch file that is not plain data. `name` is its class's.

    Loading runs no code, so the object is not built. If it was a whole model, the placeholder
    has one method, `state_dict()`, which gives the model's tensors.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"<Placeholder for {printable(self.name)}>"

    def __getattr__(self, attribute: str) -> NoReturn:
        name = printable(vars(self).get("name", "object"))
        advice = " Build the model, and load this one's state_dict() into it."
        raise AttributeError(
            f"This stands for a {name} in a file, and has no {attribute!r}: nove runs no code from "
            f"a file, so it did not build the object.{advice * isinstance(self, ModulePlaceholder)}"
        )


class ModulePlaceholder(Placeholder):
    """Stands for a model that was pickled whole."""

    def __init__(self, name: str, tensors: Mapping[str, Any]) -> None:
        super().__init__(name)
        self._tensors = tensors

    def state_dict(self) -> OrderedDict[str, Any]:
        """Its parameters and persistent buffers, by dotted name."""
        return OrderedDict(self._tensors)
