"""Running a closed trace again, on other inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nove.autograd.autocast import casting
from nove.autograd.modes import no_grad
from nove.autograd.tensor import Tensor, array_of, wrap
from nove.autograd.views import View, overwrite
from nove.backend.devices import backend_of
from nove.compiler.trace import Trace, Value
from nove.errors import NoveError, ShapeError


def _as_traced(tensor: Tensor, value: Value) -> Tensor:
    """`tensor` in the memory order that it had in the trace, on which later views rely."""
    array = array_of(tensor)
    if array.strides == value.strides or not array.size:
        return tensor
    spans = zip(value.shape, value.strides, strict=True)
    flat = tensor.new_empty(1 + sum((size - 1) * step for size, step in spans) // array.itemsize)
    laid_out = wrap(backend_of(array).as_strided(array_of(flat), value.shape, value.strides))
    overwrite(laid_out, tensor)
    return laid_out


def replay(trace: Trace, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The trace's outputs for `inputs`. It reads and writes the stored tensors as they are now."""
    if trace.holes:
        raise NoveError(f"This trace cannot be replayed, because {trace.holes[0]}.")
    tensors: dict[Value, Tensor] = {}

    def bind(value: Value, tensor: Tensor, what: str) -> None:
        array = array_of(tensor)
        if (array.shape, array.dtype) != (value.shape, value.dtype):
            raise ShapeError(
                f"{what} was {value.dtype} {value.shape} in the trace, "
                f"and is {array.dtype} {array.shape} now."
            )
        tensors[value] = tensor

    def given(argument: Any) -> Any:
        if type(argument) is list:
            return [tensors[value] for value in argument]
        return tensors[argument] if isinstance(argument, Value) else argument

    for value, tensor in *trace.stored.items(), *zip(trace.inputs, inputs, strict=True):
        bind(value, tensor, "An input or a stored tensor")
    with no_grad(), casting({}):
        for primitive, arguments, values in trace.steps:
            found = primitive(*map(given, arguments))
            results = [found] if isinstance(found, Tensor) else found or ()
            for new, result in zip(values, results, strict=True):
                if new is not None and new not in tensors:
                    bind(new, result, f"A result of {primitive.name}")
                    if not isinstance(primitive, View):
                        tensors[new] = _as_traced(result, new)
    return [tensors[value] for value in trace.outputs]
