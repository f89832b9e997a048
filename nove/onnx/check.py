"""Running an exported graph beside the model, at the sizes where the two could differ."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from nove.autograd.tensor import Tensor, array_of
from nove.backend.devices import to_host
from nove.backend.dtypes import LOW_PRECISION, is_floating
from nove.backend.extras import require
from nove.errors import ExportError
from nove.onnx.probes import Probes, Sizes
from nove.onnx.program import ONNXProgram
from nove.onnx.recorder import Recordings
from nove.ops.arguments import warn
from nove.ops.creation import tensor

_TOLERANCE, _HALF_TOLERANCE = 1e-3, 3e-2  # as a share of an output's largest value
_NOISE = 1e-6
_NEAR_TIES = 0.01  # the share of integers, such as an argmax, that rounding may change
_ATTEMPTS = 6


@contextmanager
def _opened(program: ONNXProgram, has_runtime: bool) -> Iterator[Callable[..., Any]]:
    if not has_runtime:
        yield require("onnx.reference", "onnx").ReferenceEvaluator(program.model_proto).run
        return
    runtime = require("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # its errors are raised too
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        source = Path(folder, "model.onnx")
        for name, write in program._files(source.name, external=True):  # which saves memory
            write(Path(folder, name))
        try:
            session = runtime.InferenceSession(source, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise ExportError(
                f"ONNX Runtime {runtime.__version__} cannot open the graph: {error} It has few "
                "kernels for dtypes other than float32, and none for the newest opsets."
            ) from None
        yield session.run


def _resized(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    for axis, size in enumerate(shape):
        x = x if size == x.shape[axis] else x.take(np.arange(size), axis, mode="wrap")
    return x


def _varied(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Random values in place of all zeros or all ones, on which wrong graphs agree too."""
    if x.size < 2 or (x != x.flat[0]).any():
        return x
    if is_floating(x.dtype):
        return rng.random(x.shape).astype(x.dtype)
    return rng.integers(max(int(x.flat[0]), 1), size=x.shape, endpoint=True).astype(x.dtype)


def _difference(found: np.ndarray, expected: np.ndarray, tolerance: float) -> str:
    if found.shape != expected.shape:
        return f"has shape {found.shape} and not {expected.shape}"
    if not is_floating(expected.dtype):
        wrong = np.count_nonzero(found != expected)
        return f"differs in {wrong} elements" if wrong > _NEAR_TIES * expected.size else ""
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    largest = abs(expected[np.isfinite(expected)]).max(initial=0)
    if np.allclose(found, expected, 0, tolerance * largest + _NOISE, equal_nan=True):
        return ""
    with np.errstate(all="ignore"):
        gap = abs(found - expected)[found != expected].max()
    return f"is off by {gap:.3g} where its largest value is {largest:.3g}"


def check(
    program: ONNXProgram,
    recordings: Recordings,
    probes: Probes,
    inputs: Sequence[str],
    outputs: Sequence[str],
) -> None:
    """Refuse a graph that does not give the model's outputs.

    Without ONNX Runtime only the exceptions are run, by the `onnx` package's slow evaluator.
    """
    exceptions, has_runtime = [*probes.exceptions()], find_spec("onnxruntime") is not None
    if not exceptions and not has_runtime:
        return
    examples, rng = recordings.call.inputs, np.random.default_rng(0)
    results = (spec for step in probes.traces[probes.example].steps for spec in step.results)
    is_half = any(spec is not None and spec.dtype in LOW_PRECISION for spec in results)
    tolerance = _HALF_TOLERANCE if is_half else _TOLERANCE

    def expected_at(sizes: Sizes) -> tuple[list[np.ndarray], list[tuple[str, Tensor]]] | None:
        shapes = zip(examples, probes.shapes(sizes), strict=True)
        plain = [_resized(to_host(array_of(x)), shape) for x, shape in shapes]
        safe = [np.zeros_like(x) if x.dtype.kind in "iu" else x for x in plain]  # as indices
        for arrays in [_varied(x, rng) for x in plain], plain, safe:
            given = [tensor(a, device=x.device) for a, x in zip(arrays, examples, strict=True)]
            try:
                return arrays, recordings.run(given)[1]
            except Exception:  # values that were valid in the example may not be here
                continue
        return None

    def compare(run: Callable[..., Any], sizes: Sizes) -> bool:
        """Whether the model ran."""
        if (pair := expected_at(sizes)) is None:
            return False
        try:
            found = run(
                None, {k: np.array(x, order="C") for k, x in zip(inputs, pair[0], strict=True)}
            )
            problems = [
                f'"{name}" {problem}'
                for name, ours, (_, theirs) in zip(outputs, found, pair[1], strict=True)
                if (problem := _difference(np.asarray(ours), to_host(array_of(theirs)), tolerance))
            ]
        except Exception as error:
            problems = [f"the runtime raises {str(error).strip()!r}"]
        if problems and sizes not in probes.general:
            raise probes.refusal(sizes, problems[0])
        if problems:
            where = f" with {probes.describe(sizes)}" if sizes else ""
            raise ExportError(f"The graph does not give the model's outputs{where}: {problems[0]}.")
        return True

    with _opened(program, has_runtime) as run:
        if has_runtime:
            # Larger sizes come first, since indices in the example stay valid there.
            def rank(sizes: Sizes) -> tuple[int, int]:
                return sum(map(int.__le__, sizes, probes.example)), probes.cost(sizes)

            others = [s for s in probes.general if s != probes.example and probes.is_affordable(s)]
            if others and not any(compare(run, s) for s in sorted(others, key=rank)[:_ATTEMPTS]):
                warn("The graph was not run at another size: the model refused made-up inputs.")
            exceptions.append(probes.example)
        for sizes in dict.fromkeys(exceptions):
            # Many a kernel refuses a size of 1, which a rehearsal does not find out.
            if not compare(run, sizes) and 1 not in sizes and sizes not in probes.general:
                raise probes.refusal(sizes)
