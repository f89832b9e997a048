"""The ONNX form of each primitive: `form(graph, *arguments)`, with a `Value` for each tensor.

It gives a value, or a list with None for a result that has no form. Any number among its
arguments, and any size in a shape, may be `Varying`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from nove.autograd.primitive import PRIMITIVES
from nove.onnx.forms import formulas, indexing, layers, layout, recurrent, reduction, windows
from nove.ops.pointwise import Pointwise

_FORMS: dict[str, Callable[..., Any]] = {
    name: form
    for family in (formulas, indexing, layers, layout, recurrent, reduction, windows)
    for name, form in family.FORMS.items()
}


def form_of(name: str) -> Callable[..., Any] | None:
    """The form of the step with this name. An elementwise primitive's comes from its formula."""
    if isinstance(primitive := PRIMITIVES.get(name), Pointwise):
        return partial(formulas.pointwise, primitive)
    return _FORMS.get(name)
