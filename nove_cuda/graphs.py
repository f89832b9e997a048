"""cuDNN graphs, planned once for each set of shapes and strides."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from nove.backend.devices import as_device, backend_on
from nove.backend.dtypes import FLOAT32, INT64, NumpyDType, bfloat16, float16
from nove.backend.matmul_precision import cudnn_allows_tf32
from nove_cuda.launch import Unsupported, cupy

MOST_PLANS = 1024
"""How many are kept. The one that has gone unused for longest makes room."""

_TYPES = {
    FLOAT32: "FLOAT",
    float16.numpy_dtype: "HALF",
    bfloat16.numpy_dtype: "BFLOAT16",
    INT64: "INT64",
}
_PYTHON_ENGINES = ["sdpa_fwd_", "sdpa_bwd_", "frost_"]  # the frontend's own, which import PyTorch
_lock = threading.Lock()  # a cuDNN handle serves one thread at a time
_thread = threading.local()


class Slot(NamedTuple):
    """A tensor as cuDNN is told of it, with strides in elements. It is aligned to 16 bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: NumpyDType

    @staticmethod
    def dense(shape: tuple[int, ...], order: Sequence[int], dtype: NumpyDType) -> Slot:
        """One without gaps, whose axes lie in memory in `order`."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(order):
            strides[axis], step = step, step * shape[axis]
        return Slot(shape, tuple(strides), dtype)


@dataclass(frozen=True, eq=False)
class Graph:
    """One operation on tensors of fixed forms. It is quick to look up, so callers keep it."""

    name: str
    define: Callable[..., Sequence[Any]]
    """Takes the frontend's graph and a tensor or None for each input, and gives the outputs."""
    inputs: Sequence[Slot | None]
    outputs: Sequence[Slot]


class Plan(NamedTuple):
    """A `Graph` that cuDNN can run."""

    library: tuple[Any, Any]
    built: Any
    uids: tuple[int, ...]
    workspace: int
    stream: Callable[[], Any]

    def run(self, *addresses: int) -> None:
        """Launch it, given the address of each input that is not None and of each output."""
        (cudnn, handle), built, uids, size, stream = self
        workspace = cupy().cuda.alloc(size or 1)
        pointers = dict(zip(uids, addresses, strict=True))
        with _lock:
            cudnn.set_stream(handle, stream().ptr)
            # The public `execute` runs the same plan, but first describes each address in Python.
            built._lowered_graph._execute(pointers, workspace.ptr, handle.backend_handle)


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


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _build(cudnn: Any, built: Any, tensor_cores: bool) -> None:
    note = cudnn.numerical_note
    unwanted = [note.NONDETERMINISTIC, note.DOWN_CONVERT_INPUTS, note.TENSOR_CORE]
    built.validate()
    built.build_operation_graph()
    built.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    built.deselect_numeric_notes(unwanted[:1] if tensor_cores else unwanted)
    built.deselect_engines(_PYTHON_ENGINES)
    built.check_support()
    built.build_plans()


@lru_cache(MOST_PLANS)
def _plan(library: tuple[Any, Any], graph: Graph, tensor_cores: bool) -> Plan | None:
    """None if cuDNN has no engine for this that repeats bit for bit at the precision asked."""
    cudnn, handle = library
    types = {dtype: getattr(cudnn.data_type, name) for dtype, name in _TYPES.items()}
    with _lock:
        built = cudnn.pygraph(
            io_data_type=types[graph.outputs[0].dtype],
            intermediate_data_type=types[FLOAT32],
            compute_data_type=types[FLOAT32],
            handle=handle,
        )
        sources = [
            x and built.tensor(dim=list(x.shape), stride=list(x.strides), data_type=types[x.dtype])
            for x in graph.inputs
        ]
        try:
            results = graph.define(built, *sources)
            for result, slot in zip(results, graph.outputs, strict=True):
                result.set_output(True).set_data_type(types[slot.dtype])
                result.set_dim(list(slot.shape)).set_stride(list(slot.strides))
            _build(cudnn, built, tensor_cores)
        except (cudnn.cudnnGraphNotSupportedError, NotImplementedError):
            return None
        uids = tuple(x.get_uid() for x in (*sources, *results) if x is not None)
        stream = cupy().cuda.get_current_stream
        return Plan(library, built, uids, built.get_workspace_size(), stream)


def plan(graph: Graph) -> Plan:
    """The graph's plan. If cuDNN is missing or has none, it warns once and raises `Unsupported`."""
    if not hasattr(_thread, "context"):  # cuDNN calls the driver, which needs one in each thread
        _thread.context = backend_on(where := as_device("cuda")).create(where, id)
    if (library := _library()) is None:
        _warn_once(
            "cuDNN is missing, so convolution and attention are slow on the GPU, and take more "
            'memory. Install nove\'s "cudnn" extra.'
        )
        raise Unsupported
    tensor_cores = graph.outputs[0].dtype != FLOAT32 or cudnn_allows_tf32()
    if (found := _plan(library, graph, tensor_cores)) is None:
        _warn_once(
            f"cuDNN has no deterministic engine for one {graph.name} of this program on this GPU, "
            "so that is slow, and takes more memory. A newer cuDNN or other sizes may have one."
        )
        raise Unsupported
    return found
