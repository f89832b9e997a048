"""Bilinear forms of two batches of vectors."""

from __future__ import annotations

from nove.autograd.autocast import Cast
from nove.autograd.tensor import Tensor, shape_of
from nove.errors import ShapeError
from nove.ops.arguments import check_same_dtype
from nove.ops.conversion import upcast
from nove.ops.op import op_in


@op_in(Cast.HALF)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each k of an `(out, in1, in2)` weight."""
    check_same_dtype("bilinear", input1, input2, weight, bias)
    first, second, form = map(shape_of, (input1, input2, weight))
    if len(form) != 3 or first[:-1] != second[:-1] or first[-1:] + second[-1:] != form[1:]:
        raise ShapeError(
            "bilinear needs inputs (..., in1) and (..., in2) and a weight (out, in1, in2), "
            f"not {first}, {second} and {form}."
        )
    if bias is not None and bias.shape != form[:1]:
        raise ShapeError(f"bilinear needs a bias of shape {form[:1]}, not {shape_of(bias)}.")
    halves = (upcast(input2) @ upcast(weight).flatten(0, 1).T).unflatten(-1, form[:2])
    result = (halves * input1[..., None, :]).sum(-1)
    return (result if bias is None else result + bias).to(weight.dtype)
