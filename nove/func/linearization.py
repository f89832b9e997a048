"""`Linearization`: one call of a function, kept to multiply its Jacobian by vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nove.autograd import engine
from nove.autograd.graph import edge_to
from nove.autograd.modes import enable_grad, mode
from nove.autograd.node import Leaf, clock
from nove.autograd.tensor import Tensor, leaf_of, map_tensors, shape_of
from nove.backend.trees import leaves, matched, with_leaves
from nove.errors import ArgumentError, AutogradError, DTypeError, ShapeError
from nove.ops.creation import ones_like, zeros_like
from nove.ops.join import stack


class Linearization:
    """`function(*primals)`, recorded even under `no_grad`. Its arguments and result are trees.

    A result keeps its history only if `recording`, and only if that leads to something outside the
    call, such as a parameter or the argument of an enclosing transform. `strict` refuses a
    derivative that is zero for want of any connection.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        primals: tuple[Any, ...],
        has_aux: bool = False,
        recording: bool | None = None,
        strict: bool = False,
    ) -> None:
        self.name, self._strict = name, strict
        self._recording = mode.grad if recording is None else recording
        self._transposed: tuple[list[Tensor], list[Tensor | None]] | None = None
        self._own: set[Leaf | None] = set()
        self._start = next(clock)
        with enable_grad():
            self.inputs = [self._watched(x) for x in self._tensors(primals, "argument")]
            self.primals = with_leaves(primals, self.inputs)
            result = function(*self.primals)
        self._end = next(clock)
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise ArgumentError(f"{name} with has_aux=True needs a function that returns a pair.")
        self.output, *aux = result if has_aux else (result,)
        self.outputs = self._tensors(self.output, "result")
        self.aux = self.released(tuple(aux))
        """The function's second result, in a tuple that is empty without `has_aux`."""
        self._nested = self._recording and any(map(self._leads_outside, self.outputs))

    def _tensors(self, tree: Any, what: str) -> list[Tensor]:
        for leaf in (found := leaves(tree)):
            if not isinstance(leaf, Tensor):
                raise DTypeError(
                    f"{self.name}: each {what} must be a tensor, or tensors in dicts, lists and "
                    f"tuples, not {type(leaf).__name__}."
                )
        return found

    def _watched(self, x: Tensor) -> Tensor:
        """A tensor of its own, so that other uses of `x` count as constants."""
        return x[...] if self._recording and x.requires_grad else x.detach().requires_grad_()

    def _leads_outside(self, x: Tensor) -> bool:
        pending = [edge[0]] if (edge := edge_to(x)) else []
        seen = set(pending)
        while pending:
            node = pending.pop()
            later = node.age > self._end and type(node) is Leaf and node not in self._own
            if node.age < self._start or later:
                return True
            sources = {edge[0] for edge in node.edges} - seen
            seen |= sources
            pending += sources
        return False

    def released(self, tree: Any) -> Any:
        """`tree`, without the history that only this call needed."""
        return map_tensors(
            lambda x: x if self._recording and self._leads_outside(x) else x.detach(), tree
        )

    def vectors(self, tree: Any, like: Any) -> list[Tensor]:
        """The tensors of `tree`, which must have the structure and the shapes of `like`."""
        found = self._tensors(matched(f"{self.name}: the vector", tree, like), "vector")
        shapes = [[shape_of(x) for x in each] for each in (found, leaves(like))]
        if shapes[0] != shapes[1]:
            raise ShapeError(f"{self.name} needs vectors of shapes {shapes[1]}, not {shapes[0]}.")
        return found

    def _product(
        self,
        outputs: Sequence[Tensor | None],
        inputs: list[Tensor],
        vectors: Sequence[Tensor | None],
        retain: bool = True,
    ) -> list[Tensor]:
        given = [vector for vector in vectors if vector is not None]
        create = self._recording and (self._nested or any(v.requires_grad for v in given))
        found = _gradients(outputs, inputs, vectors, retain or create, create)
        if self._strict and any(each is None for each in found):
            raise AutogradError(
                f"{self.name}: a result does not depend on an input, which strict=True forbids."
            )
        return [zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)]

    def pull(self, cotangents: Sequence[Tensor | None], retain: bool = True) -> list[Tensor]:
        """A vector for each output times the Jacobian: a gradient for each input."""
        return self._product(self.outputs, self.inputs, cotangents, retain)

    def push(self, tangents: Sequence[Tensor | None]) -> list[Tensor]:
        """The Jacobian times a vector for each input: the gradient of `pull`, a linear map."""
        if self._transposed is None:
            seeds = [ones_like(y, requires_grad=y.requires_grad) for y in self.outputs]
            self._own.update(map(leaf_of, seeds))
            pulled = _gradients(self.outputs, self.inputs, seeds, True, True)
            if any(g is not None and not g.requires_grad and g.any() for g in pulled):
                raise AutogradError(
                    f"{self.name} differentiates the backward pass, and a Function's backward here "
                    "is not written with tensor ops. Use vjp or jacrev."
                )
            self._transposed = seeds, pulled
        seeds, pulled = self._transposed
        return self._product(pulled, seeds, tangents)

    def jacobian(self, forward: bool = False) -> list[tuple[Any, ...]]:
        """For each output, its Jacobians in a tree like the primals."""
        if any(x.is_complex() for x in (*self.inputs, *self.outputs)):
            raise DTypeError(f"{self.name} takes real tensors; use view_as_real.")
        blocks: list[Sequence[Tensor]]
        with enable_grad():
            if forward:
                columns = _blocks(self.push, self.inputs, self.outputs, -1)
                blocks = list(zip(*columns, strict=True))
            else:
                blocks = list(_blocks(self.pull, self.outputs, self.inputs, 0))
        return [with_leaves(self.primals, self.released(row)) for row in blocks]


def _gradients(
    outputs: Sequence[Tensor | None],
    inputs: list[Tensor],
    vectors: Sequence[Tensor | None],
    retain: bool,
    create: bool,
) -> list[Tensor | None]:
    """`engine.grad`, where anything may be without a history."""
    pairs = zip(outputs, vectors, strict=True)
    used = [(y, v) for y, v in pairs if y is not None and v is not None and y.requires_grad]
    tracked = [x for x in inputs if x.requires_grad]
    if not used or not tracked:
        return [None] * len(inputs)
    roots, seeds = zip(*used, strict=True)
    found = iter(engine.grad(roots, tracked, seeds, retain, create, allow_unused=True))
    return [next(found) if x.requires_grad else None for x in inputs]


def _blocks(
    product: Callable[[Sequence[Tensor | None]], list[Tensor]],
    sources: list[Tensor],
    targets: list[Tensor],
    dim: int,
) -> Iterator[list[Tensor]]:
    """For each source and target, the products with all unit vectors, stacked along `dim`."""
    for place, source in enumerate(sources):
        products, vectors = [], list[Tensor | None]([None] * len(sources))
        for index in range(source.numel()):
            unit = source.new_zeros(source.numel())
            unit[index] = 1
            vectors[place] = unit.view(source.shape)
            products.append(product(vectors))
        row = []
        for number, target in enumerate(targets):
            shape = target.shape + source.shape if dim else source.shape + target.shape
            parts = [each[number] for each in products]
            row.append(stack(parts, dim).reshape(shape) if parts else target.new_zeros(shape))
        yield row
