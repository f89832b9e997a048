"""Linear layers whose weights take 8 or 4 bits each."""

from __future__ import annotations

from typing import Any

import numpy as np

from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor, array_of, wrap
from nove.backend.arguments import whole_number
from nove.backend.devices import DeviceLike, move, to_host
from nove.backend.dtypes import FLOAT32, Array, uint8
from nove.backend.lock import exclusive
from nove.backend.signals import uninterrupted
from nove.errors import ArgumentError, DTypeError
from nove.kernels.quantized import BITS, LEVELS, pack, row_bytes
from nove.nn import parametrize
from nove.nn.calibration import input_importance
from nove.nn.module import Module
from nove.nn.modules.lazy import check_initialized
from nove.nn.modules.linear import Linear
from nove.nn.modules.weights import DTypeLike
from nove.nn.random_init import is_skipping_random
from nove.ops.creation import zeros
from nove.ops.quantized import check_packed, quantized_linear, unpack


class QuantizedLinear(Module):
    """A `Linear` with a fixed weight of `kind` "int8", "nf4" or "sf4". `quantize` makes them.

    The scales and codes are one uint8 buffer, `weight_<kind>`. The input and the bias get
    gradients. A layer that is built directly holds zeros, for a load to fill. `dtype` is that of
    its bias.
    """

    bias: Parameter | None
    _parametrization: Quantization

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
        *,
        kind: str,
    ) -> None:
        super().__init__()
        _check_kind(kind)
        self.in_features, self.out_features = in_features, out_features
        added = Parameter(zeros(out_features, device=device, dtype=dtype)) if bias else None
        self.register_parameter("bias", added)
        buffers = _zero_buffers(out_features, in_features, kind, device)
        parametrize.register(self, Quantization(kind), *buffers)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_kind" in state:  # an older pickle
            self._parametrization = Quantization(state["_kind"])
            del vars(self)["_kind"], vars(self)["_entry"]

    @property
    def kind(self) -> str:
        """How the weight is stored."""
        return self._parametrization.kind

    def dequantize(self) -> Tensor:
        """A new `(out_features, in_features)` float32 tensor of the weights that the layer uses."""
        return self._parametrization.weight(self)

    def forward(self, input: Tensor) -> Tensor:
        form = self._parametrization
        packed = getattr(self, form.names[0])
        return quantized_linear(input, packed, form.kind, self.in_features, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, kind={self.kind!r}"


class Quantization(parametrize.WeightParametrization):
    """A weight stored as scales and codes, beside an empty tensor whose shape has its width."""

    plain_class, layer_class = Linear, QuantizedLinear

    def __init__(self, kind: str) -> None:
        self.kind, self.names = kind, (f"weight_{kind}", "columns")

    def weight(self, layer: QuantizedLinear) -> Tensor:
        packed = getattr(layer, self.names[0])
        check_packed(packed, self.kind, layer.in_features)
        return unpack(packed, self.kind, layer.in_features).contiguous()


def quantize(
    model: Module, kind: str, layers: int | None = None, *, scales: str = "search"
) -> list[str]:
    """Turn each `Linear` into a `QuantizedLinear` of `kind` "int8", "nf4" or "sf4", in place.

    With `layers=N`, only those in blocks 0 to N - 1; a layer's block is the first number in its
    path. Layers keep their bias, hooks and LoRA adapter. A head that is tied to an embedding gets a
    quantised copy, and the embedding stays. Subclasses of `Linear` are left alone.
    4-bit `scales` come from a "search" for the least error, for which a text model first runs once
    on made-up tokens, or are each block's "absmax", which gives the same bytes on every machine.
    Returns the layers' paths. After an error, such as for a NaN weight, nothing has changed.
    """
    if not isinstance(model, Module):
        raise DTypeError(f"quantize takes an nn.Module, not {type(model).__name__}.")
    _check_kind(kind)
    if scales not in ("search", "absmax"):
        raise ArgumentError(f'scales must be "search" or "absmax", not {scales!r}.')
    check_initialized(model, "quantize")
    search = scales == "search"
    layers = None if layers is None else whole_number("layers", layers, 0)
    with exclusive():
        chosen = _choose(model, layers)
        weighs = search and kind in LEVELS and not is_skipping_random()
        importance = input_importance(model, chosen.values()) if weighs else {}
        entries: dict[int, tuple[Tensor, Tensor]] = {}  # by array, so that tied layers stay tied
        for path, layer in chosen.items():
            if (key := id(array_of(layer.weight))) not in entries:
                entries[key] = _buffers(path, layer.weight, kind, importance.get(layer), search)
        staged = [(layer, entries[id(array_of(layer.weight))]) for layer in chosen.values()]
        with uninterrupted():
            for layer, tensors in staged:
                parametrize.register(layer, Quantization(kind), *tensors)
    return list(chosen)


def _check_kind(kind: object) -> None:
    if not isinstance(kind, str) or kind not in BITS:
        raise ArgumentError(f"The kind of quantisation is one of {', '.join(BITS)}, not {kind!r}.")


def _choose(model: Module, layers: int | None) -> dict[str, Linear]:
    found = {path: layer for path, layer in model.named_modules() if type(layer) is Linear}
    if layers is not None:
        found = {path: layer for path, layer in found.items() if _in_first(path, layers)}
    if not found and layers != 0:
        place = "" if layers is None else f" in a block numbered below {layers}"
        raise ArgumentError(f"The model has no nn.Linear{place} that is not quantised already.")
    for path, layer in found.items():
        if "weight" not in layer.store.params:
            raise ArgumentError(f"Cannot quantise {path!r}: its weight is not a parameter.")
    return found


def _in_first(path: str, blocks: int) -> bool:
    numbers = (int(segment) for segment in path.split(".") if segment.isdecimal())
    return next(numbers, blocks) < blocks


def _zero_buffers(rows: int, width: int, kind: str, device: DeviceLike) -> tuple[Tensor, Tensor]:
    # Rows are padded to whole blocks. The empty tensor's shape lets a load compare the true width.
    shapes = (rows, row_bytes(width, kind)), (0, width)
    packed, columns = (zeros(shape, device=device, dtype=uint8) for shape in shapes)
    return packed, columns


def _buffers(
    path: str, weight: Tensor, kind: str, importance: Array | None, search: bool
) -> tuple[Tensor, Tensor]:
    """The buffers that stand for `weight`; zeros while a model is built only to be loaded."""
    rows, width = weight.shape
    empty, columns = _zero_buffers(rows, width, kind, weight.device)
    if is_skipping_random():
        return empty, columns
    with np.errstate(over="ignore"):
        values = to_host(array_of(weight)).astype(FLOAT32, copy=False)
    if not np.isfinite(values).all():
        raise ArgumentError(
            f"Cannot quantise {path or 'the layer'!r}: its weight has values that are NaN or "
            "infinite in float32. Nothing was changed."
        )
    return wrap(move(pack(values, kind, importance, search), weight.device)), columns
