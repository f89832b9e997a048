"""Products with a quantised weight, which is a constant: each is the other's gradient."""

from __future__ import annotations

from nove.autograd.autocast import Cast
from nove.autograd.primitive import Primitive, Spec
from nove.autograd.tensor import Tensor, array_of, shape_of
from nove.backend.dtypes import FLOAT32, Array, uint8
from nove.errors import DTypeError, ShapeError
from nove.kernels import quantized as kernels
from nove.ops.arguments import check_floating, one_dtype
from nove.ops.linalg import as_rows, with_width
from nove.ops.op import op

_NAME = "quantized_linear"


def _product(x: Array, packed: Array, kind: str, bias: Array | None) -> Array:
    one_dtype(_NAME, x, bias)
    y = kernels.quantized_linear(as_rows(x), packed, kind, bias)
    return y.reshape(*x.shape[:-1], len(packed))


def _transposed_product(grad: Array, packed: Array, kind: str, width: int) -> Array:
    x_grad = kernels.quantized_linear_backward(as_rows(grad), packed, kind, width)
    return x_grad.reshape(*grad.shape[:-1], width)


_forward: Primitive = Primitive(
    _NAME,
    _product,
    lambda x, packed, kind, bias: with_width(x, packed.shape[0]),
    {
        "x": lambda g, x_shape, packed, kind: _backward(g, packed, kind, x_shape[-1]),
        "bias": lambda g: g,
    },
    autocast=Cast.HALF,
    launch_only=True,
)
_backward: Primitive = Primitive(
    f"{_NAME}_backward",
    _transposed_product,
    lambda grad, packed, kind, width: with_width(grad, width),
    {"grad": lambda g, packed, kind: _forward(g, packed, kind, None)},
    launch_only=True,
)
unpack = Primitive(
    "dequantize",
    kernels.unpack,
    lambda packed, kind, width: Spec((packed.shape[0], width), FLOAT32),
)
"""The float32 weight that a packed one stands for."""


@op
def quantized_linear(
    input: Tensor, packed: Tensor, kind: str, width: int, bias: Tensor | None = None
) -> Tensor:
    """`input @ weight.T + bias`, for the `(out, width)` weight that `packed` stands for."""
    check_floating(_NAME, input)
    if (shape := shape_of(input))[-1:] != (width,):
        raise ShapeError(f"{_NAME}: an input of shape {shape} does not end in {width} features.")
    check_packed(packed, kind, width)
    if bias is not None and shape_of(bias) != (len(packed),):
        raise ShapeError(f"{_NAME}: the bias has shape {shape_of(bias)}, not ({len(packed)},).")
    return _forward(input, packed, kind, bias)


def check_packed(packed: Tensor, kind: str, width: int) -> None:
    """Refuse a tensor that cannot be a packed weight. Tuned kernels would read past its end."""
    codes = array_of(packed)
    if packed.dtype is not uint8:
        raise DTypeError(
            f"An {kind} weight must stay in uint8, and has been cast to {packed.dtype}. "
            "Cast a quantised model with to(), not type()."
        )
    if codes.shape[1:] != (size := kernels.row_bytes(width, kind),):
        raise ShapeError(
            f"An {kind} weight for {width} features has rows of {size} bytes, "
            f"not shape {codes.shape}."
        )
