"""The backward pass: visit nodes from youngest to oldest, summing the gradients that meet."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import lru_cache
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from nove.autograd.autocast import casting
from nove.autograd.graph import OpNode, Partial
from nove.autograd.modes import GradMode, mode
from nove.autograd.node import Leaf, Node
from nove.autograd.observers import Observer, observe_backward, unobserved
from nove.autograd.primitive import Primitive, Spec, allow_complex, no_results
from nove.autograd.tensor import Storage, Tensor, methods, wrap
from nove.autograd.views import accumulate
from nove.backend.devices import CPU, backend_on, device
from nove.backend.dtypes import BY_NUMPY, FLOAT32, LOW_PRECISION, Array, NumpyDType
from nove.errors import ArgumentError, AutogradError, DeviceError, ShapeError
from nove.kernels import elementwise
from nove.kernels.reduction import fold

Port: TypeAlias = tuple[Node, int]
"""One output of a node."""

Tensors: TypeAlias = Tensor | Iterable[Tensor]
Seeds: TypeAlias = Tensor | Iterable[Tensor | None] | None

_AS_IT_IS = nullcontext(())
_MOST_WAITING_BYTES = 1 << 28


def _ones(shape: tuple[int, ...], dtype: NumpyDType, where: device) -> Array:
    if where is not CPU:
        return backend_on(where).full(where, shape, dtype.type(1))
    (result := np.empty(shape, dtype)).fill(1)  # several times as fast as np.full
    return result


@lru_cache(maxsize=1024)
def _dense_order(shape: tuple[int, ...], strides: tuple[int, ...], step: int) -> list[int] | None:
    """The axes from the innermost in memory outwards, if the elements lie `step` apart."""
    axes = sorted((axis for axis, n in enumerate(shape) if n > 1), key=strides.__getitem__)
    for axis in axes:
        if strides[axis] != step:
            return None
        step *= shape[axis]
    return axes


def _order_of(x: Array) -> list[int] | None:
    return _dense_order(x.shape, x.strides, x.itemsize)


def _lie_alike(a: Array, b: Array) -> bool:
    """Whether two arrays of one shape are dense, and in the same memory order."""
    if a.flags.c_contiguous:
        return bool(b.flags.c_contiguous)
    return (order := _order_of(a)) is not None and order == _order_of(b)


@lru_cache(maxsize=1024)
def _broadcast_axes(given: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    padded = (1,) * (len(given) - len(shape)) + shape
    if len(padded) != len(given) or any(
        n not in (1, m) for n, m in zip(padded, given, strict=True)
    ):
        raise ShapeError(f"A tensor of shape {shape} cannot have a gradient of shape {given}.")
    return tuple(axis for axis, n in enumerate(padded) if n != given[axis])


def _summed_to(x: Array, shape: tuple[int, ...]) -> Array:
    return fold(x, _broadcast_axes(x.shape, shape), True, "add", None).reshape(shape)


_copy_like = Primitive("copy_like", elementwise.copy_like)
_unit_seed = Primitive("unit_seed", _ones, lambda shape, dtype, _: Spec(shape, dtype))
_sum_to = Primitive(
    "sum_to",
    _summed_to,
    lambda x, shape: Spec(shape, x.dtype),
    {"x": lambda g, x_shape: g.expand(x_shape)},
)
_add_all = Primitive("add_all_into", elementwise.add_all_into, no_results, writes=("targets",))
allow_complex(_copy_like, _sum_to)


def _schedule(roots: Iterable[Node], oldest: int) -> list[Node]:
    """The nodes behind `roots` that are no older than `oldest`, with the first to run last.

    A leaf runs straight after the last op that feeds it, so its hooks fire as early as they can.
    """
    rank: dict[Node, float] = {root: root.age for root in roots}
    stack = list(rank)
    while stack:
        node = stack.pop()
        for edge in node.edges:
            source = edge[0]
            if source.age < oldest:
                continue
            if type(source) is Leaf:
                if source not in rank or node.age - 0.5 < rank[source]:
                    rank[source] = node.age - 0.5
            elif source not in rank:
                rank[source] = source.age
                stack.append(source)
    return sorted(rank, key=rank.__getitem__)


def _fit(grad: Tensor, shape: tuple[int, ...], dtype: NumpyDType) -> Tensor:
    """Undo the forward op's broadcasting and promotion."""
    if grad._array.shape != shape:
        grad = _sum_to(grad, shape)
    if grad._array.dtype.kind == "c" != dtype.kind:
        grad = grad.real
    return grad if grad._array.dtype == dtype else grad.to(BY_NUMPY[dtype])


def _widens_in_a_sum(grad: Array, shape: tuple[int, ...], dtype: NumpyDType) -> bool:
    """Whether a GPU can add a half-precision gradient to one in float32, and save the cast."""
    is_half = dtype == FLOAT32 and grad.dtype in LOW_PRECISION and grad.shape == shape
    return is_half and type(grad) is not np.ndarray


def _kind(array: Array) -> tuple[object, ...]:
    return type(array), array.shape, array.dtype


def _deposit(tensor: Tensor | None, grad: Tensor, private: bool) -> None:
    """Add to `tensor.grad`, which never shares memory with anything else."""
    if tensor is None or tensor._node is None:
        return
    array = tensor._array
    if grad._array.shape != array.shape or grad._array.dtype is not array.dtype:
        grad = _fit(grad, array.shape, array.dtype)
    total = tensor._grad
    if total is not None and _kind(total._array) != _kind(grad._array):
        total = tensor._grad = _refitted(total, tensor)
    if mode.grad:
        tensor._grad = grad.clone() if total is None else total + grad
    elif total is not None:
        accumulate(total, grad)
    elif private and _lie_alike(grad._array, array):
        tensor._grad = wrap(grad._array)
    else:
        tensor._grad = _copy_like(tensor, grad)


def _refitted(total: Tensor, tensor: Tensor) -> Tensor:
    """A gradient from before `tensor.data` was replaced, in the tensor's present dtype."""
    if total.shape != tensor.shape:
        raise ShapeError(
            f"A tensor of shape {tensor._array.shape} still has a gradient of shape "
            f"{total._array.shape}, from before it was resized. Set its grad to None."
        )
    return total.to(tensor)


def _can_wait(leaf: Leaf, grad: Tensor) -> Tensor | None:
    """The `grad` of a GPU's leaf, if it is just to be added to, and nobody is to be told."""
    tensor, array = leaf.tensor(), grad._array
    if tensor is None or tensor._node is None or (total := tensor._grad) is None:
        return None
    fits = _kind(total._array) == _kind(array) == _kind(tensor._array) and array.dtype == FLOAT32
    is_plain = total._origin is None and leaf.accumulated is None and not mode.grad
    return total if fits and is_plain else None


def _is_ours(node: Node) -> bool:
    """Whether its turn runs only nove's own gradient."""
    if type(node) is Leaf:
        return node.accumulated is None
    return type(node) is OpNode


def _announce(leaf: Leaf) -> None:
    if leaf.accumulated is not None and mode.endings is not None:
        leaf.accumulated(mode.endings)


class Pass:
    """One traversal. With `targets` it collects their gradients; without, it fills in leaves'."""

    def __init__(self, targets: set[Port] | None, keep_graph: bool) -> None:
        self.targets = targets
        self.keep_graph = keep_graph
        self.oldest = min(node.age for node, _ in targets) if targets else 0
        self.found: dict[Port, Tensor] = {}
        self.useful: set[Node] = set()
        # A gradient is private if only this pass can see it, so that it may be written to.
        self.pending: dict[Port, tuple[Tensor, bool]] = {}
        # On a GPU, one launch adds to many leaves' `grad`, before any of the user's code runs.
        self.sums: dict[Storage, tuple[Tensor, Tensor]] = {}
        self.waiting_bytes = 0

    def run(self, seeds: Sequence[tuple[Port, Tensor]], observers: Sequence[Observer]) -> None:
        self.observers = observers
        for port, seed in seeds:
            self.send(port, seed, False)
        schedule = _schedule((port[0] for port, _ in seeds), self.oldest)
        if self.targets is not None:
            for node in sorted(schedule, key=attrgetter("age")):
                if any(self.wanted(node)):
                    self.useful.add(node)
        try:
            while schedule:
                node = schedule.pop()
                if self.sums and (node.hooks or node.retained or not _is_ours(node)):
                    self.add_sums()
                if type(node) is not Leaf:
                    self.visit(node)
                else:
                    self.arrive(node)
        finally:
            if self.sums:
                self.add_sums()

    def add_sums(self) -> None:
        """Make the additions that have waited."""
        pairs, self.sums, self.waiting_bytes = self.sums.values(), {}, 0
        _add_all(*map(list, zip(*pairs, strict=True)))

    def wanted(self, node: Node) -> list[bool]:
        """For each of the node's edges, whether it leads to a gradient that was asked for."""
        if self.targets is None:
            return [True] * len(node.edges)
        return [edge[0] in self.useful or edge[:2] in self.targets for edge in node.edges]

    def send(self, port: Port, grad: Tensor, private: bool) -> None:
        if port in self.pending:
            total, writable = self.pending[port]
            if private and not writable:
                total, grad, writable = grad, total, True
            if writable:
                accumulate(total, grad)
                grad, private = total, True
            else:
                grad, private = total + grad, not mode.grad
        self.pending[port] = grad, private

    def receive(self, node: Node, slot: int) -> tuple[Tensor | None, bool]:
        """An output's whole gradient, after its hooks."""
        port = node, slot
        if (entry := self.pending.pop(port, None)) is None:
            return None, False
        grad, private = entry
        for hook in node.hooks.get(slot, ()) if node.hooks else ():
            replacement, private = hook(grad), False
            if replacement is not None:
                if replacement.shape != grad.shape or replacement.dtype != grad.dtype:
                    raise AutogradError(
                        f"A hook changed a gradient from {grad.dtype} {tuple(grad.shape)} "
                        f"to {replacement.dtype} {tuple(replacement.shape)}."
                    )
                grad = replacement
        if self.targets is None:
            if node.retained and slot in node.retained:
                _deposit(node.retained[slot](), grad, False)
        elif port in self.targets:
            self.found[port], private = grad, False
        return grad, private

    def arrive(self, leaf: Leaf) -> None:
        if leaf.hooks or self.targets:
            grad, private = self.receive(leaf, 0)
        else:
            grad, private = self.pending.pop((leaf, 0), (None, False))
        if grad is None or self.targets is not None:
            return
        total = _can_wait(leaf, grad) if private and type(grad._array) is not np.ndarray else None
        if total is not None and total._storage not in self.sums:
            self.sums[total._storage] = total, grad
            self.waiting_bytes += grad._array.nbytes
            if self.waiting_bytes > _MOST_WAITING_BYTES:
                self.add_sums()
            return
        with leaf.lock:
            _deposit(leaf.tensor(), grad, private)
        _announce(leaf)

    def visit(self, node: Node) -> None:
        pending = self.pending
        grad: Any
        if node.outputs == 1 and not (self.targets or node.hooks or node.retained):
            if (entry := pending.pop((node, 0), None)) is None:
                return
            grad, inherits = entry
            grads, given, wanted = [grad], [grad._storage], [True] * len(node.edges)
        else:
            entries = [self.receive(node, slot) for slot in range(node.outputs)]
            grads, inherits = [grad for grad, _ in entries], len(entries) == 1 and entries[0][1]
            given = [grad._storage for grad in grads if grad is not None]
            if not given or (self.targets is not None and node not in self.useful):
                return
            wanted = self.wanted(node)
        if self.observers:
            results = observe_backward(self.observers, node, grads, wanted)
        else:
            results = node.backward(grads, wanted)
        node.finish(self.keep_graph)
        may_own = node.returns_new_gradients and not mode.grad
        inherits, index = inherits and len(wanted) == 1, -1
        for source, slot, shape, dtype in node.edges:
            index += 1
            if not wanted[index] or (grad := results[index]) is None:
                continue
            port = source, slot
            if type(grad) is Partial:
                if port in pending and pending[port][1]:
                    grad.add_to(pending[port][0])
                    continue
                grad = grad.whole()
            if grad._array.shape != shape or grad._array.dtype is not dtype:
                if port in pending and _widens_in_a_sum(grad._array, shape, dtype):
                    self.send(port, grad, False)
                    continue
                grad = _fit(grad, shape, dtype)
            private = may_own and (inherits or grad._storage not in given)
            private = private and 0 not in grad._array.strides
            if port in pending:
                self.send(port, grad, private)
            else:
                pending[port] = grad, private


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _port(tensor: Tensor, caller: str) -> Port:
    return tensor._require_history(caller), tensor._slot


def _seed(output: Tensor, seed: Tensor | None, caller: str) -> Tensor:
    if seed is None:
        if output._array.size != 1:
            raise AutogradError(
                f"{caller} needs a single value or an explicit gradient, but this tensor has "
                f"shape {output._array.shape}. Reduce it first, with sum() or mean()."
            )
        if output._array.dtype.kind == "c":
            raise AutogradError(f"{caller} needs a real loss or an explicit gradient; use abs().")
        return _unit_seed(output._array.shape, output._array.dtype, output.device)
    given, array = seed._array, output._array
    if given.shape != array.shape:
        raise ShapeError(
            f"{caller}: the gradient has shape {given.shape}, "
            f"but the tensor has shape {array.shape}."
        )
    if seed.device != output.device:
        raise DeviceError(f"{caller}: the gradient is on {seed.device}, not on {output.device}.")
    if given.dtype is not array.dtype:
        seed = seed.to(output.dtype)
    # Each op behind would otherwise bring the seed into the order of what it saved.
    reorders = given.flags.c_contiguous and not array.flags.c_contiguous and _order_of(array)
    return _copy_like(output, seed) if reorders and not mode.grad else seed


def _differentiate(
    caller: str,
    outputs: Tensors,
    seeds: Seeds,
    inputs: list[Tensor] | None,
    retain_graph: bool | None,
    create_graph: bool,
) -> list[Tensor | None]:
    """Run a pass, and give the gradient of each of `inputs`."""
    outputs = _listed(outputs)
    if seeds is None:
        seeds = [None] * len(outputs)
    seeds = [seeds] if isinstance(seeds, Tensor) else list(seeds)
    if len(seeds) != len(outputs):
        raise ArgumentError(f"{caller} got {len(seeds)} gradients for {len(outputs)} tensors.")
    if inputs is not None and not inputs:
        raise ArgumentError(f"{caller} needs at least one tensor in `inputs`.")
    ports = [(tensor._require_gradient(caller), tensor._slot) for tensor in inputs or ()]
    traversal = Pass(set(ports) or None, create_graph if retain_graph is None else retain_graph)
    with (
        GradMode(create_graph),
        casting({}) if mode.autocast else _AS_IT_IS,
        unobserved() if mode.observers else _AS_IT_IS as observers,
    ):
        pairs = zip(outputs, seeds, strict=True)
        seeded = [(_port(out, caller), _seed(out, seed, caller)) for out, seed in pairs]
        traversal.run(seeded, observers)
    return [traversal.found.get(port) for port in ports]


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradients of `tensors` to the `grad` of every leaf behind them, or of `inputs`."""
    chosen = None if inputs is None else list(dict.fromkeys(_listed(inputs)))
    outer = mode.endings
    endings = mode.endings = {} if outer is None else outer
    try:
        grads = _differentiate(
            "backward", tensors, grad_tensors, chosen, retain_graph, create_graph
        )
        if chosen is not None:
            _deposit_chosen(chosen, grads, create_graph)
    finally:
        mode.endings = outer
    if outer is None:
        for ending in endings.values():
            ending()


def _deposit_chosen(chosen: list[Tensor], grads: list[Tensor | None], create_graph: bool) -> None:
    with GradMode(create_graph):
        for tensor, found in zip(chosen, grads, strict=True):
            if found is not None:
                _deposit(tensor, found, False)
                if type(tensor._node) is Leaf:
                    _announce(tensor._node)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    *,
    materialize_grads: bool = False,
) -> tuple[Tensor, ...]:
    """The gradients of `outputs` for `inputs`, leaving every `.grad` alone.

    With `create_graph` they can be differentiated again. An input that the outputs do not depend
    on raises, or gives None with `allow_unused`, or zeros with `materialize_grads`.
    """
    if not only_inputs:
        raise ArgumentError("grad does not support only_inputs=False; use backward.")
    inputs = _listed(inputs)
    grads = _differentiate("grad", outputs, grad_outputs, inputs, retain_graph, create_graph)
    for position, tensor in enumerate(inputs):
        if grads[position] is None and materialize_grads:
            grads[position] = tensor.new_zeros(tensor.shape, requires_grad=create_graph)
        elif grads[position] is None and not allow_unused:
            raise AutogradError(
                f"grad: the outputs do not depend on input {position}. "
                "Pass allow_unused=True to get None for it."
            )
    return tuple(grads)  # type: ignore[arg-type]  # None only on request, as PyTorch types it


def _backward_method(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add this tensor's gradient to the `grad` of every leaf that it was computed from."""
    backward(self, gradient, retain_graph, create_graph, inputs=inputs)


@methods
class EngineMethods:
    """The way from a tensor into the engine."""

    backward = _backward_method
