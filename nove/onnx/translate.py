"""From merged steps to an ONNX model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nove.backend.devices import to_host
from nove.errors import ExportError
from nove.onnx.forms import form_of
from nove.onnx.graph import Graph, Value
from nove.onnx.probes import NotDynamic, Probes
from nove.onnx.program import ONNXProgram
from nove.onnx.recorder import Ref, Step
from nove.onnx.sizes import Inexpressible, NotFixed, Varying


def _refs(arguments: Sequence[Any]) -> Iterator[Ref]:
    for argument in arguments:
        items = argument if type(argument) is tuple else [argument]
        yield from (item for item in items if type(item) is Ref)


def needed(steps: Sequence[Step]) -> set[Ref]:
    """The results on which the outputs depend. A step among them that has no form is refused."""
    found = {*_refs(steps[-1].arguments)}
    for at, step in reversed([*enumerate(steps)]):
        if any(Ref(at, slot) in found for slot in range(len(step.results))):
            found.update(_refs(step.arguments))
            if any(spec is not None and spec.dtype.kind == "c" for spec in step.results):
                raise _refusal(step, "ONNX's operators take no complex numbers")
            if step.name not in ("input", "stored") and form_of(step.name) is None:
                raise _refusal(step, "it has no ONNX form. Compute that part outside the model")
    return found


def _refusal(step: Step, why: str) -> ExportError:
    return ExportError(f"{step.name}{step.line and f' at {step.line}'} cannot be exported: {why}.")


def _results(g: Graph, step: Step, arguments: list[Any]) -> list[Value | None]:
    g.results = step.results
    found: Any
    if step.name == "stored":
        stored = arguments[0]
        found = g.stored(stored.key if stored.is_named else f"/{stored.key}", stored.array)
    else:
        found = form_of(step.name)(g, *arguments)  # type: ignore[misc]
    results: list[Value | None] = []
    for value, spec in zip(found if type(found) is list else [found], step.results, strict=False):
        if value is not None and spec is not None:
            value = g.tensor(value, spec.dtype).shaped(spec.shape)
            value.origin = step.name, *arguments
        results.append(value)
    return results


def translate(
    probes: Probes,
    inputs: Sequence[str],
    outputs: Mapping[str, Mapping[int, str]],
    opset: int,
    external_data: bool,
) -> ONNXProgram:
    """`outputs` has each one's name, and those that the user has given its axes."""
    g, steps = Graph(opset), probes.merged()
    if len(steps[-1].arguments) != len(outputs):
        raise probes.refusal(probes.example)
    wanted, values = needed(steps), dict[Ref, Any]()
    for at, step in enumerate(steps[:-1]):
        refs = [Ref(at, slot) for slot in range(len(step.results))]
        if step.name == "input":
            spec: Any = step.results[0]
            results: list[Any] = [Value(g, inputs[at], spec.dtype).shaped(spec.shape)]
        elif wanted.isdisjoint(refs):
            continue
        else:
            try:
                results = _results(
                    g, step, [values[x] if type(x) is Ref else x for x in step.arguments]
                )
            except NotFixed as error:
                if not probes.axes:
                    raise _refusal(step, f"values decide one of its numbers, and {error}") from None
                axis, seen = probes.unfit(error.number)
                raise NotDynamic(
                    axis,
                    f"{step.name}{step.line and f' at {step.line}'} takes a number that is {seen}, "
                    f"and {error}. Leave the axis out, or limit it with a Dim's min and max.",
                ) from None
            except Inexpressible as error:
                raise _refusal(step, str(error)) from None
        for ref, value in zip(refs, results, strict=True):
            if value is not None:
                g.learn_sizes(values.setdefault(ref, value))
            elif ref in wanted:
                raise _refusal(step, "only its main result has an ONNX form")
    given = [values[Ref(at)] for at in range(len(inputs))]
    returned = [values[ref] for ref in steps[-1].arguments]
    names = {given[x.places[0][0]].shape[x.places[0][1]]: x.name for x in probes.axes}
    return _program(
        g, given, dict(zip(outputs, returned, strict=True)), names, outputs, external_data
    )


def _program(
    g: Graph,
    inputs: list[Value],
    outputs: dict[str, Value],
    sizes: dict[Any, str],
    labels: Mapping[str, Mapping[int, str]],
    external_data: bool,
) -> ONNXProgram:
    helper = g.onnx.helper

    def described(name: str, x: Value) -> Any:
        own = labels.get(name, {})
        shape = [
            sizes.setdefault(n, own.get(at) or f"{name}_dim{at}") if isinstance(n, Varying) else n
            for at, n in enumerate(x.shape)
        ]
        return helper.make_tensor_value_info(name, g.code_of(x.dtype), shape)

    for name, x in outputs.items():
        g.add("Identity", [x.name], [name])
    used, nodes = {*outputs}, []
    for node in reversed(g.nodes):
        if not used.isdisjoint(node.proto.output):
            used |= node.uses
            nodes.append(node.proto)
    ends = [described(x.name, x) for x in inputs], [described(*pair) for pair in outputs.items()]
    opsets = [helper.make_opsetid("", g.opset)]
    model = helper.make_model(
        helper.make_graph(nodes[::-1], "main_graph", *ends),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="nove",
    )
    arrays = {name: np.array(to_host(x), order="C") for name, x in g.arrays.items() if name in used}
    return ONNXProgram(model, arrays, external_data)
