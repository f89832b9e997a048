"""Which axes of the inputs are dynamic, in either of PyTorch's two spellings."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from math import inf
from typing import Any, ClassVar, NamedTuple

from nove.autograd.tensor import Tensor
from nove.backend.arguments import is_whole, whole_number
from nove.backend.trees import leaves
from nove.errors import ArgumentError


class Dim:
    """A dynamic size for `dynamic_shapes`, from `min` to `max`. Axes of one name are equal.

    `Dim.DYNAMIC` is one with no name, and `Dim.AUTO` stays fixed if it cannot be dynamic.
    """

    AUTO: ClassVar[Dim]
    DYNAMIC: ClassVar[Dim]
    STATIC: ClassVar[None] = None

    def __init__(self, name: str, *, min: int | None = None, max: int | None = None) -> None:
        if not isinstance(name, str):
            raise ArgumentError(f"A Dim's name must be a string, not {name!r}.")
        self.name = name
        self.min = 1 if min is None else whole_number("Dim: min", min, 0)
        self.max = inf if max is None else whole_number("Dim: max", max, self.min + 1)

    def __repr__(self) -> str:
        return f"Dim({self.name!r}, min={self.min}, max={self.max})"


Dim.AUTO, Dim.DYNAMIC = Dim(""), Dim("")


class Axis(NamedTuple):
    """One dynamic size, and the axes that have it."""

    name: str
    places: tuple[tuple[int, int], ...]
    """Each is the number of an input and one of its axes."""
    example: int
    least: int
    most: float
    optional: bool

    def joined(self, other: Axis) -> Axis:
        """The one size that this and `other` turn out to be."""
        return self._replace(
            places=self.places + other.places,
            least=max(self.least, other.least),
            most=min(self.most, other.most),
            optional=self.optional and other.optional,
        )


def dims_of(name: str, spec: Any, ndim: int) -> dict[int, Dim]:
    """The dynamic axes of one tensor, from a dict by axis or a list with an entry for each."""
    if spec is None:
        return {}
    if not isinstance(spec, Mapping | list | tuple):
        raise ArgumentError(f'Give the dynamic axes of "{name}" as {{0: "batch"}}, not {spec!r}.')
    found = {}
    for axis, dim in spec.items() if isinstance(spec, Mapping) else enumerate(spec):
        if not is_whole(axis, -ndim, ndim - 1):
            raise ArgumentError(f'"{name}" has {ndim} dimensions, so it has no axis {axis!r}.')
        if dim is not None and not is_whole(dim):
            found[axis % ndim] = dim if isinstance(dim, Dim) else Dim(dim)
    return found


def by_name(dynamic_axes: Any, names: Collection[str]) -> dict[str, Any]:
    """`dynamic_axes`, with a dict in place of each list of axes."""
    if not isinstance(dynamic_axes, Mapping):
        raise ArgumentError(f"dynamic_axes must be a dict by name, not {dynamic_axes!r}.")
    for name in dynamic_axes:
        if name not in names:
            raise ArgumentError(
                f"dynamic_axes has {name!r}, but the inputs and outputs are {list(names)}. "
                "Name them with input_names and output_names."
            )
    return {
        name: dict.fromkeys(spec, Dim.DYNAMIC) if isinstance(spec, list | tuple) else spec
        for name, spec in dynamic_axes.items()
    }


def by_argument(dynamic_shapes: Any, arguments: Mapping[str, Any]) -> list[Any]:
    """The entry of `dynamic_shapes` for each tensor among the named arguments."""
    is_named = isinstance(dynamic_shapes, Mapping)
    return _entries(dynamic_shapes, arguments if is_named else [*arguments.values()])


def _entries(spec: Any, tree: Any) -> list[Any]:
    if isinstance(tree, Tensor):
        return [spec]
    if spec is None or not isinstance(tree, Mapping | list | tuple):
        return [None for leaf in leaves(tree) if isinstance(leaf, Tensor)]
    if isinstance(tree, Mapping):
        if isinstance(spec, Mapping) and spec.keys() <= tree.keys():
            return [entry for key in tree for entry in _entries(spec.get(key), tree[key])]
        expected = f"a dict with keys among {list(tree)}"
    else:
        if isinstance(spec, list | tuple) and len(spec) == len(tree):
            return [entry for pair in zip(spec, tree, strict=True) for entry in _entries(*pair)]
        expected = f"a tuple of {len(tree)} entries"
    raise ArgumentError(f"dynamic_shapes must mirror the arguments: {spec!r} should be {expected}.")


def axes_of(names: Sequence[str], inputs: Sequence[Tensor], specs: Sequence[Any]) -> list[Axis]:
    """The distinct dynamic sizes."""
    axes: dict[str, Axis] = {}
    for number, (name, x, spec) in enumerate(zip(names, inputs, specs, strict=True)):
        for index, dim in dims_of(name, spec, x.ndim).items():
            label, size, least = dim.name or f"{name}_dim{index}", x.shape[index], max(dim.min, 1)
            if not least <= size <= dim.max:
                raise ArgumentError(
                    f'The example has {label} = {size} in "{name}". '
                    f"Give one in which it is from {least} to {dim.max}."
                )
            axis = Axis(label, ((number, index),), size, least, dim.max, dim is Dim.AUTO)
            if label in axes and axes[label].example != size:
                raise ArgumentError(
                    f'The example has {label} = {axes[label].example}, but {size} in "{name}". '
                    "Give sizes that differ different names."
                )
            axes[label] = axes[label].joined(axis) if label in axes else axis
    return [*axes.values()]
