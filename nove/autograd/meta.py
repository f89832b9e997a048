"""Primitives on the meta device, where the shape and dtype rule stands in for the kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nove.autograd.modes import mode
from nove.autograd.tensor import tensors_in
from nove.backend.meta import NO_VALUES, MetaArray
from nove.errors import DeviceError

if TYPE_CHECKING:
    from nove.autograd.primitive import Primitive


def results_by_rule(primitive: Primitive, args: Sequence[Any], arrays: Sequence[Any]) -> Any:
    """Meta arrays in place of what the kernel would give. It refuses tensors that have values."""
    written = tensors_in([args[position] for position in primitive.writes])
    # As on any device, a 0-d tensor on the CPU may be an operand.
    for tensor in (*written, *(tensor for tensor in tensors_in(args) if tensor.ndim)):
        if not tensor.is_meta:
            raise DeviceError(
                f"{primitive.name} got tensors on both {tensor.device} and meta. {NO_VALUES}"
            ) from None

    if mode.tracer is not None:
        mode.tracer.stop("it computes on the meta device")

    def array(spec: Any) -> MetaArray | None:
        if spec is not None and None in spec.shape:
            raise DeviceError(
                f"The shape that {primitive.name} gives depends on values. {NO_VALUES}"
            ) from None
        return None if spec is None else MetaArray(spec.shape, spec.dtype)

    specs = primitive.result(*arrays)
    return [array(spec) for spec in specs] if type(specs) is list else array(specs)
