"""cuDNN graphs, built once for each set of shapes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from nove.backend.devices import namespace
from nove.backend.dtypes import FLOAT32, Array, NumpyDType, bfloat16, float16
from nove.backend.matmul_precision import cudnn_allows_tf32
from nove_cuda.launch import Unsupported
from nove_cuda.layout import empty, restored

Define = Callable[..., Sequence[Any]]
"""Adds an operation to a graph: takes it, the settings and its inputs, and gives its outputs."""

_TYPES = {FLOAT32: "FLOAT", float16.numpy_dtype: "HALF", bfloat16.numpy_dtype: "BFLOAT16"}
_ALIGNMENT = 16
_PYTHON_ENGINES = ["sdpa_fwd_", "sdpa_bwd_"]  # the frontend's own, which would import PyTorch
_lock = threading.Lock()  # a cuDNN handle serves one thread at a time


class Slot(NamedTuple):
    """A tensor without gaps, whose axes lie in memory in `order`."""

    shape: tuple[int, ...]
    order: tuple[int, ...]
    dtype: NumpyDType

    def strides(self) -> list[int]:
        """In elements. An array's own say nothing on axes of length 1, where cuDNN reads them."""
        strides, step = [0] * len(self.shape), 1
        for axis in reversed(self.order):
            strides[axis], step = step, step * self.shape[axis]
        return strides


class _Plan(NamedTuple):
    graph: Any
    tensors: list[Any]
    workspace: int


@cache
def _library() -> tuple[Any, Any] | None:
    """The `cudnn` module and a handle, if both the frontend and cuDNN itself are installed."""
    if not find_spec("cudnn"):
        return None
    cudnn = import_module("cudnn")
    try:
        cudnn.backend_version()
    except RuntimeError:
        return None
    # The frontend asks for CUDA's libraries by name, and pip's are not on the loader's path.
    for name in "cudart", "nvrtc":
        import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name)
    return cudnn, cudnn.create_handle()


@lru_cache(1024)
def _plan(
    library: tuple[Any, Any],
    define: Define,
    settings: Hashable,
    inputs: tuple[Slot, ...],
    outputs: tuple[Slot, ...],
    tensor_cores: bool,
) -> _Plan | None:
    """None if cuDNN has no engine for this that repeats bit for bit at the precision asked."""
    cudnn, handle = library
    types = {dtype: getattr(cudnn.data_type, name) for dtype, name in _TYPES.items()}
    graph = cudnn.pygraph(
        io_data_type=types[inputs[0].dtype],
        intermediate_data_type=types[FLOAT32],
        compute_data_type=types[FLOAT32],
        handle=handle,
    )
    sources = [
        graph.tensor(dim=list(slot.shape), stride=slot.strides(), data_type=types[slot.dtype])
        for slot in inputs
    ]
    note = cudnn.numerical_note
    unwanted = [note.NONDETERMINISTIC, note.DOWN_CONVERT_INPUTS, note.TENSOR_CORE]
    try:
        results = define(graph, settings, *sources)
        for result, slot in zip(results, outputs, strict=True):
            result.set_output(True).set_data_type(types[slot.dtype])
            result.set_dim(list(slot.shape)).set_stride(slot.strides())
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        graph.deselect_numeric_notes(unwanted[:1] if tensor_cores else unwanted)
        graph.deselect_engines(_PYTHON_ENGINES)
        graph.check_support()
        graph.build_plans()
    except (cudnn.cudnnGraphNotSupportedError, NotImplementedError):
        return None
    return _Plan(graph, [*sources, *results], graph.get_workspace_size())


def _packed(x: Array, order: tuple[int, ...]) -> Array:
    x = x.transpose(order)
    return x if x.flags.c_contiguous and x.data.ptr % _ALIGNMENT == 0 else x.copy(order="C")


def run(
    define: Define,
    settings: Hashable,
    inputs: Sequence[tuple[Array, tuple[int, ...]]],
    outputs: Sequence[Slot],
) -> list[Array]:
    """The outputs for `inputs`, each an array and the memory order in which cuDNN is to get it."""
    first = inputs[0][0]
    slots = tuple(Slot(x.shape, order, x.dtype) for x, order in inputs)
    tensor_cores = first.dtype != FLOAT32 or cudnn_allows_tf32()
    with _lock:
        library = _library()
        plan = library and _plan(library, define, settings, slots, tuple(outputs), tensor_cores)
        if library is None or not plan:
            raise Unsupported
        cudnn, handle = library
        results = [empty(first, [s.shape[axis] for axis in s.order], s.dtype) for s in outputs]
        arrays = [*(_packed(x, order) for x, order in inputs), *results]
        pointers = {tensor: x.data.ptr for tensor, x in zip(plan.tensors, arrays, strict=True)}
        workspace = namespace(first).empty(max(plan.workspace, 1), "uint8")
        cudnn.set_stream(handle=handle, stream=namespace(first).cuda.get_current_stream().ptr)
        plan.graph.execute(pointers, workspace.data.ptr, handle=handle)
    return [restored(x, slot.order) for x, slot in zip(results, outputs, strict=True)]
