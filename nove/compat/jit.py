"""`nove.jit`. There is no TorchScript: code runs as Python, and `nove.compile` makes it faster."""

from __future__ import annotations

from typing import Any, NoReturn, TypeVar

from nove.errors import ArgumentError
from nove.nn.module import Module

T = TypeVar("T")


class ScriptModule(Module):
    """A plain Module."""


def script(obj: T, *args: Any, **kwargs: Any) -> T:
    """Give the function, class or module back."""
    return obj


def trace(func: T, example_inputs: Any = None, *args: Any, **kwargs: Any) -> T:
    """Give the function or module back. So its branches and its mode are not frozen."""
    return func


def annotate(the_type: Any, the_value: T) -> T:
    """Give the value back."""
    return the_value


def save(m: Any, f: Any, *args: Any, **kwargs: Any) -> NoReturn:
    """Refused: no file of nove's holds code."""
    raise ArgumentError(
        "nove writes no TorchScript. Use nove.save(model.state_dict(), file) for the weights, "
        "or nove.onnx.export(model, (x,), file) for another runtime."
    )


def load(f: Any, *args: Any, **kwargs: Any) -> NoReturn:
    """Refused: no file ever runs code."""
    raise ArgumentError(
        "nove reads no TorchScript, which is code. Build the model, and load its state_dict."
    )
