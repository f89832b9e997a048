"""`export`, with PyTorch's arguments."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import IO, Any

from nove.autograd.primitive import is_exporting
from nove.autograd.tensor import Tensor
from nove.backend.arguments import whole_number
from nove.backend.dtypes import bfloat16
from nove.backend.extras import require
from nove.errors import ArgumentError, ExportError
from nove.nn.modules.lazy import is_lazy
from nove.onnx.axes import axes_of, by_argument, by_name, dims_of
from nove.onnx.call import Call
from nove.onnx.check import check
from nove.onnx.probes import NotDynamic, Probes
from nove.onnx.program import ONNXProgram
from nove.onnx.recorder import Recordings
from nove.onnx.translate import needed, translate
from nove.store.files.storage import PathLike, locate

_OLDEST_OPSET, _DEFAULT_OPSET = 13, 20
_HINTS = {
    "artifacts_dir", "autograd_inlining", "custom_opsets", "do_constant_folding",
    "dump_exported_program", "dynamo", "export_modules_as_functions", "fallback",
    "keep_initializers_as_inputs", "operator_export_type", "optimize", "profile", "report",
    "verbose", "verify",
}  # fmt: skip


class TrainingMode(enum.Enum):
    """The mode in which a model is exported. `PRESERVE` is the one that it is in."""

    EVAL = 0
    PRESERVE = 1
    TRAINING = 2


def is_in_onnx_export() -> bool:
    """Whether `export` is running the model in this thread."""
    return is_exporting()


def _named(
    what: str, given: Sequence[str] | None, defaults: Sequence[str], ordered: int
) -> list[str]:
    names = [] if given is None else [given] if isinstance(given, str) else [*given]
    if not all(isinstance(name, str) and name for name in names):
        raise ArgumentError(f"{what}_names must be a list of strings, not {given!r}.")
    if len(names) > len(defaults):
        raise ArgumentError(
            f"{what}_names has {len(names)} names for {len(defaults)} tensors: {list(defaults)}."
        )
    names += defaults[len(names) :]
    # Those after the `ordered` are keywords, which get their own names in any order.
    is_same = sorted(names[ordered:]) == sorted(defaults[ordered:])
    return [*names[:ordered], *defaults[ordered:]] if is_same else names


def _check_ends(names: Sequence[str], tensors: Sequence[Tensor], stored: Mapping[str, Any]) -> None:
    for name, count in Counter([*names, *stored]).items():
        if count > 1:
            raise ArgumentError(
                f'"{name}" names two of the inputs, outputs and weights. '
                "Give others as input_names and output_names."
            )
    for name, x in zip(names, tensors, strict=True):
        if x.dtype is bfloat16:
            raise ExportError(
                f'"{name}" is bfloat16, for which runtimes have few kernels. '
                "Export model.float() or model.half()."
            )


def export(
    model: Any,
    args: Any = (),
    f: PathLike | IO[bytes] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    dynamic_shapes: Any = None,
    external_data: bool = False,
    export_params: bool = True,
    training: TrainingMode = TrainingMode.EVAL,
    **hints: Any,
) -> ONNXProgram:
    """Write what `model(*args, **kwargs)` computes in evaluation mode to the ONNX file `f`.

        nove.onnx.export(model, (x,), "m.onnx", input_names=["x"], dynamic_axes={"x": {0: "batch"}})

    The tensors among the arguments are the graph's inputs, and all else is fixed. `dynamic_axes`
    gives the sizes that may change by the inputs' names, and `dynamic_shapes` by the arguments.
    A model that one graph cannot follow at all those sizes raises `ExportError`, and nothing is
    written. The model is left as it was. PyTorch's other arguments are hints.
    """
    newest = require("onnx", "onnx").defs.onnx_opset_version()
    opset = _DEFAULT_OPSET if opset_version is None else opset_version
    opset = whole_number("opset_version", opset, _OLDEST_OPSET, newest)
    if unknown := hints.keys() - _HINTS:
        raise ArgumentError(f"export does not take {', '.join(sorted(unknown))}.")
    if not export_params or training not in (TrainingMode.EVAL, TrainingMode.PRESERVE):
        raise ArgumentError(
            "nove exports for inference, with the weights: leave out export_params and training."
        )
    if f is not None and not hasattr(f, "write"):
        locate(f)  # which refuses what is no path before the work is done
    call = Call(model, args, kwargs)
    if any(map(is_lazy, call.stored().values())):
        raise ArgumentError(
            "A lazy layer has no weights yet. Call the model once before the export."
        )
    if any(x.is_meta for x in (*call.inputs, *call.stored().values())):
        raise ArgumentError("A tensor on the meta device has no values. Load the weights first.")
    inputs = _named("input", input_names, call.names, call.ordered)
    with call.evaluating() if training is TrainingMode.EVAL else nullcontext():
        recordings = Recordings(call)
        example, results = recordings.run(call.inputs)
        needed(example.steps)
        defaults = [f"{name}_out" if name in inputs else name for name, _ in results]
        outputs = _named("output", output_names, defaults, len(defaults))
        _check_ends([*inputs, *outputs], [*call.inputs, *(x for _, x in results)], call.stored())
        specs = by_name({} if dynamic_axes is None else dynamic_axes, [*inputs, *outputs])
        if dynamic_shapes is None or (
            isinstance(dynamic_shapes, Mapping) and dynamic_shapes.keys() <= {*inputs}
        ):
            entries = [(dynamic_shapes or specs).get(name) for name in inputs]
        else:
            entries = by_argument(dynamic_shapes, call.arguments)
        axes = axes_of(inputs, call.inputs, entries)
        labels = {
            name: {at: dim.name for at, dim in dims_of(name, specs.get(name), x.ndim).items()}
            for name, (_, x) in zip(outputs, results, strict=True)
        }
        while True:
            try:
                probes = Probes(recordings, axes, example)
                program = translate(probes, inputs, labels, opset, external_data)
                check(program, recordings, probes, inputs, outputs)
                break
            except NotDynamic as error:
                if not error.axis.optional:
                    raise ExportError(*error.args) from None
                axes = [axis for axis in axes if axis.places[0] not in error.axis.places]
    if f is not None:
        program.save(f)
    return program
