"""The calls that all ranks make together. Autograd does not record them."""

from __future__ import annotations

import enum
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nove.autograd.modes import no_grad
from nove.autograd.tensor import Tensor, array_of, shape_of, wrap
from nove.backend.arguments import is_whole
from nove.backend.dtypes import Array, upcast_array
from nove.backend.lock import updating
from nove.distributed.flat import describe, flat_copy, from_bytes
from nove.distributed.world import current, get_rank, get_world_size
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.store.files.nested import load, save


class ReduceOp(enum.Enum):
    """How `all_reduce` combines values. On booleans SUM and MAX mean "any", the others "all"."""

    SUM = "SUM"
    AVG = "AVG"
    PRODUCT = "PROD"
    MIN = "MIN"
    MAX = "MAX"


class Work:
    """What a call with `async_op=True` returns. The call has already finished."""

    def wait(self) -> bool:
        """Return True."""
        return True

    def is_completed(self) -> bool:
        """True."""
        return True


def _checked(caller: str, tensor: object) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise DTypeError(f"{caller} takes a Tensor, not {type(tensor).__name__}.")
    return tensor


def checked_rank(name: str, rank: Any, size: int) -> int:
    """`rank` as an int, or an error that names the argument."""
    if not is_whole(rank, 0, size - 1):
        raise ArgumentError(f"{name} must be a rank from 0 to {size - 1}, not {rank!r}.")
    return int(rank)


def _check_length(caller: str, outputs: Sequence[object], size: int) -> None:
    if len(outputs) != size:
        raise ArgumentError(f"{caller} needs a list of {size}, one a rank, not of {len(outputs)}.")


@no_grad
def _write(tensor: Tensor, values: Array) -> None:
    with updating([tensor]):
        tensor.copy_(wrap(values.reshape(shape_of(tensor))))


def barrier(
    group: None = None, async_op: bool = False, device_ids: Sequence[int] | None = None
) -> Work | None:
    """Wait until every rank has called this. It needs no GPU, so `device_ids` changes nothing."""
    if world := current(group):
        world.calls.agree("barrier")
    return Work() if async_op else None


def broadcast(tensor: Tensor, src: int, group: None = None, async_op: bool = False) -> Work | None:
    """Give `tensor` the values that it has on rank `src`."""
    _checked("broadcast", tensor)
    src = checked_rank("src", src, get_world_size())
    if world := current(group):
        world.calls.agree(f"broadcast from rank {src} of {describe(tensor)}")
        flat = flat_copy(array_of(tensor))
        world.calls.broadcast(flat.view(np.uint8), src).wait()
        if world.rank != src:
            _write(tensor, flat)
    return Work() if async_op else None


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: None = None, async_op: bool = False
) -> Work | None:
    """Replace `tensor` by its sum, or another `ReduceOp`, over the ranks."""
    _checked("all_reduce", tensor)
    if not isinstance(op, ReduceOp):
        raise ArgumentError(f"op must be a ReduceOp, such as ReduceOp.SUM, not {op!r}.")
    if op is ReduceOp.AVG and not (tensor.is_floating_point() or tensor.is_complex()):
        raise DTypeError(f"ReduceOp.AVG needs floats, not {tensor.dtype}.")
    if world := current(group):
        world.calls.agree(f"all_reduce {op.name} of {describe(tensor)}")
        flat = upcast_array(flat_copy(array_of(tensor)))
        name = "SUM" if op is ReduceOp.AVG else op.value
        if flat.dtype == np.bool_:
            flat, name = flat.view(np.uint8), "MAX" if name in ("SUM", "MAX") else "MIN"
        if name in ("MIN", "MAX") and tensor.is_floating_point():
            # MPI would leave a NaN on some ranks and a number on others.
            nans = (flat != flat).view(np.uint8)
            world.calls.all_reduce(nans, "MAX").wait()
            flat[nans.view(np.bool_)] = np.nan
        world.calls.all_reduce(flat, name).wait()
        _write(tensor, flat / world.size if op is ReduceOp.AVG else flat)
    return Work() if async_op else None


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: None = None, async_op: bool = False
) -> Work | None:
    """Fill `tensor_list[r]` with rank r's `tensor`. All have the same shape and dtype."""
    _checked("all_gather", tensor)
    _check_length("all_gather", tensor_list, get_world_size(group))
    for output in tensor_list:
        if _checked("all_gather", output).shape != tensor.shape or output.dtype != tensor.dtype:
            raise ShapeError(
                f"all_gather cannot put {describe(tensor)} into {describe(output)}. For shapes "
                "that differ between ranks, use all_gather_object."
            )
    rows = [flat_copy(array_of(tensor)).view(np.uint8)]
    if world := current():
        world.calls.agree(f"all_gather of {describe(tensor)}")
        rows = world.calls.all_gather(rows[0])
    for output, row in zip(tensor_list, rows, strict=True):
        _write(output, from_bytes(row, array_of(tensor)))
    return Work() if async_op else None


def _check_parts(caller: str, whole: Tensor, part: Tensor, group: None) -> int:
    """The number of ranks, if `whole` is that many of `part`, joined or stacked."""
    size, shape = get_world_size(group), _checked(caller, part).shape
    joined = (size * math.prod(shape[:1]), *shape[1:])
    if _checked(caller, whole).shape not in (joined, (size, *shape)) or whole.dtype != part.dtype:
        raise ShapeError(f"{caller}: {describe(whole)} is not {size} times {describe(part)}.")
    return size


@no_grad
def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: None = None, async_op: bool = False
) -> Work | None:
    """Fill `output_tensor` with the ranks' inputs, joined or stacked along its first dimension."""
    size = _check_parts("all_gather_into_tensor", output_tensor, input_tensor, group)
    rows = input_tensor.new_empty(size, *input_tensor.shape)
    all_gather(rows.unbind(), input_tensor)
    _write(output_tensor, array_of(rows))
    return Work() if async_op else None


@no_grad
def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: None = None,
    async_op: bool = False,
) -> Work | None:
    """Give rank r part r of what `all_reduce` would make of `input`, which stays as it is."""
    size = _check_parts("reduce_scatter_tensor", input, output, group)
    all_reduce(total := input.clone(), op)
    _write(output, array_of(total.reshape(size, *output.shape)[get_rank()]))
    return Work() if async_op else None


@no_grad
def reduce(
    tensor: Tensor,
    dst: int,
    op: ReduceOp = ReduceOp.SUM,
    group: None = None,
    async_op: bool = False,
) -> Work | None:
    """`all_reduce` that changes `tensor` only on rank `dst`."""
    receives = checked_rank("dst", dst, get_world_size(group)) == get_rank()
    return all_reduce(
        tensor if receives else _checked("reduce", tensor).clone(), op, None, async_op
    )


def _gather(what: str, value: object, group: None) -> list[Any]:
    if world := current(group):
        world.calls.agree(what)
        return world.calls.gather_values(value)
    # A script that works as one process must not be refused as several.
    save(value, file := io.BytesIO())
    return [load(io.BytesIO(file.getvalue()))]


def all_gather_object(object_list: list[Any], obj: object, group: None = None) -> None:
    """Set `object_list[r]` to rank r's `obj`: anything that `nove.save` takes, put on the CPU."""
    _check_length("all_gather_object", object_list, get_world_size(group))
    object_list[:] = _gather("all_gather_object", obj, group)


def broadcast_object_list(object_list: list[Any], src: int = 0, group: None = None) -> None:
    """Give `object_list` the items it has on rank `src`, of the kinds that `nove.save` takes."""
    src = checked_rank("src", src, get_world_size(group))
    sends = (world := current()) is None or world.rank == src
    what = f"broadcast_object_list of {len(object_list)} from rank {src}"
    items = _gather(what, object_list if sends else None, group)[src]
    if not sends:
        object_list[:] = items
