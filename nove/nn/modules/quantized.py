"""Linear layers whose weights take 8 or 4 bits each."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import numpy as np

from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor, array_of, wrap
from nove.backend.arguments import whole_number
from nove.backend.devices import META, DeviceLike, move, to_host
from nove.backend.dtypes import FLOAT32, Array, uint8
from nove.backend.lock import exclusive
from nove.backend.signals import uninterrupted
from nove.errors import ArgumentError, DTypeError
from nove.kernels.quantized import BITS, LEVELS, pack, row_bytes
from nove.nn import parametrize
from nove.nn.calibration import Filling, input_importance
from nove.nn.module import Module
from nove.nn.modules.lazy import check_initialized
from nove.nn.modules.linear import Linear
from nove.nn.modules.weights import DTypeLike
from nove.ops.creation import zeros, zeros_like
from nove.ops.quantized import check_packed, quantized_linear, unpack
from nove.store.load.pieces import cast, pieces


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
    check_initialized(model, "quantize")
    return Quantizer(kind, layers, scales).apply(model)


class Quantizer:
    """The checked options of `quantize`."""

    def __init__(self, kind: str, layers: int | None, scales: str) -> None:
        _check_kind(kind)
        if scales not in ("search", "absmax"):
            raise ArgumentError(f'scales must be "search" or "absmax", not {scales!r}.')
        self._kind, self._search = kind, scales == "search"
        self._blocks = None if layers is None else whole_number("layers", layers, 0)

    def layers(self, model: Module) -> dict[str, Linear]:
        """The layers that it quantises, by path."""
        return _choose(model, self._blocks)

    def apply(self, model: Module, filled: Filling | None = None) -> list[str]:
        """Quantise them. With `filled`, each has its weight only within `filled(its path)`."""
        with exclusive():
            chosen = self.layers(model)
            has_values = filled or not all(layer.weight.is_meta for layer in chosen.values())
            weighs = self._search and self._kind in LEVELS and has_values
            filled = filled or nullcontext
            importance = input_importance(model, chosen, filled) if weighs else {}
            keys = {layer: id(array_of(layer.weight)) for layer in chosen.values()}
            entries: dict[int, tuple[Tensor, Tensor]] = {}  # by array, so that ties are kept
            # The largest go first, while the others' codes take no memory yet.
            for path, layer in sorted(chosen.items(), key=lambda item: -item[1].weight.numel()):
                if keys[layer] not in entries:
                    with filled(path):
                        entries[keys[layer]] = self._buffers(path, layer, importance.get(layer))
            with uninterrupted():
                for layer, key in keys.items():
                    parametrize.register(layer, Quantization(self._kind), *entries[key])
        return list(chosen)

    def _buffers(self, path: str, layer: Linear, importance: Array | None) -> tuple[Tensor, Tensor]:
        """The buffers that stand for the layer's weight."""
        (rows, width), where = layer.weight.shape, layer.weight.device
        blank, columns = _zero_buffers(rows, width, self._kind, META)
        if where == META:
            return blank, columns
        values = to_host(array_of(layer.weight))
        if not all(np.isfinite(cast(piece, FLOAT32)).all() for _, piece in pieces(values)):
            raise ArgumentError(
                f"Cannot quantise {path or 'the layer'!r}: its weight has values that are NaN or "
                "infinite in float32. Nothing was changed."
            )
        packed = pack(values, self._kind, importance, self._search)
        return wrap(move(packed, where)), zeros_like(columns, device=where)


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
