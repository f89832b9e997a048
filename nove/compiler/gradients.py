"""The backward pass of a compiled call whose results are differentiated outside it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nove.autograd.autocast import casting
from nove.autograd.graph import edge_to
from nove.autograd.modes import mode, no_grad
from nove.autograd.subgraph import Subgraph, attach, is_recorded_since, spent
from nove.autograd.tensor import Tensor, array_of, history_of, wrap
from nove.backend.random import Stream, using_stream
from nove.backend.recorder import tuned_at_any_size
from nove.compiler.outputs import contents_of
from nove.compiler.reads import Untraceable
from nove.compiler.replay import Program
from nove.compiler.simplify import without_dead, without_seeds
from nove.compiler.trace import Trace, Value
from nove.errors import CompileError


def _seed_form(output: Tensor) -> Value:
    """The form into which an output's gradient is brought: dense, in the output's order."""
    x = array_of(output)
    return Value(Value(x).backend.xp.empty_like(x))


def enclose(result: Any, start: int, on_backward: Callable[[], None]) -> None:
    """Give the results of a call that has run in Python one node, as a replay's have.

    Their gradients then come from the same kernels, and add up in the same order.
    """
    outputs = [x for x in contents_of(result).tensors if is_recorded_since(history_of(x), start)]
    outputs = [
        x for x, is_spent in zip(outputs, spent(outputs, start), strict=True) if not is_spent
    ]
    graph = Subgraph(outputs, start)
    if outputs and not (graph.has_hooks or graph.functions):  # else it is never replayed
        backward = partial(_in_python, [*map(_seed_form, outputs)], on_backward)
        attach(outputs, graph.edges, backward, [graph], graph.inner, graph.saves)


def _in_python(
    forms: list[Value], on_backward: Callable[[], None], seeds: Any, _: Any, saved: list[Subgraph]
) -> list[Tensor | None]:
    on_backward()
    if not mode.grad and mode.tracer is None:
        pairs = zip(forms, seeds, strict=True)
        seeds = [None if x is None else wrap(form.conformed(array_of(x))) for form, x in pairs]
    with tuned_at_any_size():
        return saved[0].gradients(seeds)


class Gradients:
    """The traced backward pass from `outputs` to those of `inputs` that need a gradient.

    It is the function of a replayed call's node. Tracing runs it once, on zeros.
    """

    def __init__(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor | None], trace: Trace, start: int
    ) -> None:
        graph, first = Subgraph(outputs, start), len(trace.steps)
        if graph.has_hooks:
            raise Untraceable("it leaves a hook or retain_grad on a tensor")
        if graph.functions:  # a run on zeros would repeat whatever else they do
            raise Untraceable(
                f"it leaves {graph.functions[0]}.backward for later. Compile the whole step"
            )
        self.inner, self.frees = graph.inner, graph.saves
        seeds = [wrap(Value(x).backend.xp.zeros_like(x)) for x in map(array_of, outputs)]
        self.seeds = [trace.value_of(array_of(seed)) for seed in seeds]
        try:
            with no_grad(), casting({}), using_stream(Stream(0)):
                found = graph.gradients(seeds)
        except Exception as error:  # it is for the real backward pass to raise, if there is one
            raise Untraceable(f"its backward pass raises {error!r}") from error
        numbers = {edge[:2]: at for at, x in enumerate(inputs) if (edge := edge_to(x))}
        self.sources: list[int] = []
        """The input at the end of each of the node's edges."""
        self._results: list[Value] = []
        for edge, grad in zip(graph.edges, found, strict=True):
            if edge[:2] not in numbers and edge[0].age < start:
                why = "a gradient flows from it to a tensor that guards cannot reach"
                raise Untraceable(why)
            if edge[:2] in numbers and grad is not None:
                self.sources.append(numbers[edge[:2]])
                self._results.append(trace.value_of(array_of(grad)))
        self._steps = without_dead(trace.steps[first:], self._results)
        own = {*self.seeds, *(value for step in self._steps for value in step.made())}
        if any(root not in own for step in self._steps for root in step.written()):
            raise Untraceable("its backward pass writes to a tensor from before it")
        self.saved = [
            *dict.fromkeys(x for step in self._steps for x in step.read() if x not in own)
        ]
        """The roots that it needs from the forward pass."""
        self._programs: dict[tuple[bool, ...], tuple[Program, list[bool]]] = {}

    def _program(self, given: tuple[bool, ...]) -> tuple[Program, list[bool]]:
        """For outputs of which these have a gradient: the program, and the edges that get one."""
        if given not in self._programs:
            present = [seed for seed, flag in zip(self.seeds, given, strict=True) if flag]
            steps, missing = without_seeds(self._steps, {*self.seeds} - {*present}, present)
            results = [value for value in self._results if value.root not in missing]
            program = Program(steps, results, {value.root for value in results})
            self._programs[given] = program, [value.root not in missing for value in self._results]
        return self._programs[given]

    def __call__(self, seeds: Sequence[Any], _: Any, saved: list[Any]) -> list[Tensor | None]:
        if mode.grad:
            raise CompileError(
                "A backward pass with create_graph=True has reached a replayed call, whose earlier "
                "ones had none. Compile the whole step, or call the uncompiled function here."
            )
        if mode.tracer is not None:
            mode.tracer.stop("its backward pass goes through another compiled call")
        program, flows = self._program(tuple(seed is not None for seed in seeds))
        given = dict(zip([*self.seeds, *self.saved], [*seeds, *saved], strict=True))
        arrays = [
            root.conformed(array_of(x)) if isinstance(x := given[root], Tensor) else x
            for root in program.inputs
        ]
        found = map(wrap, program(arrays))
        return [next(found) if flag else None for flag in flows]

    def describe(self) -> list[str]:
        """Lines that say what was fused."""
        return self._program((True,) * len(self.seeds))[0].describe()
