"""A table of a model's layers, with their output shapes and parameter counts."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

from nove.autograd.modes import no_grad
from nove.autograd.parameter import is_lazy
from nove.autograd.tensor import Tensor
from nove.backend.random import Stream, using_stream
from nove.nn.module import Module
from nove.store.tree import all_tensors


def _shapes(output: Any) -> str:
    if isinstance(output, Tensor):
        return str(list(output.shape))
    items = output.values() if isinstance(output, Mapping) else output
    if isinstance(output, (tuple, list, Mapping)):
        return ", ".join(filter(None, map(_shapes, items)))
    return ""


def _output_shapes(model: Module, args: Any, kwargs: dict[str, Any]) -> dict[Module, str]:
    shapes: dict[Module, str] = {}

    def note(module: Module, _: Any, output: Any) -> None:
        shapes.setdefault(module, _shapes(output))

    with ExitStack() as undo, no_grad(), using_stream(Stream(0)):
        for module in model.modules():
            undo.enter_context(module.register_forward_hook(note))
            undo.callback(partial(setattr, module, "training", module.training))
            module.training = False
        model(*args, **kwargs)
    return shapes


def summary(model: Module, /, *args: Any, **kwargs: Any) -> str:
    """A table of each layer's output shape and parameters, from one call `model(*args, **kwargs)`.

    The call runs in evaluation mode, and leaves the model and nove's random stream as they were.
    """
    if any(map(is_lazy, all_tensors(model.store, transient=True).values())):
        model = copy.deepcopy(model)
    shapes = _output_shapes(model, args, kwargs)
    rows = [("layer", "output", "parameters")]
    for path, module in model.named_modules():
        label = "  " * path.count(".") + path.rpartition(".")[2]
        kind = type(module).__name__
        count = sum(param.numel() for param in module.parameters())
        rows.append((f"  {label} ({kind})" if path else kind, shapes.get(module, ""), f"{count:,}"))
    first, second, third = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [f"{name:{first}}  {shape:{second}}  {count:>{third}}" for name, shape, count in rows]
    trainable = sum(param.numel() for param in model.parameters() if param.requires_grad)
    return "\n".join([*lines, f"{trainable:,} of {rows[1][2]} parameters are trainable."])
