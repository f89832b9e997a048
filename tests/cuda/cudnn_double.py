"""cuDNN's real frontend up to `validate()`, and then NumPy in place of its engines."""

import functools
import inspect
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from nove.kernels import attention, conv
from nove.kernels.windows import Window
from tests.cuda.mock.build import shared_library
from tests.cuda.mock.memory import at_address

DTYPES = {"FLOAT": np.float32, "HALF": np.float16, "BFLOAT16": ml_dtypes.bfloat16}
NEED_A_GPU = (
    "build_operation_graph", "create_execution_plans", "deselect_numeric_notes", "check_support",
    "deselect_engines", "build_plans", "get_workspace_size",
)  # fmt: skip


def _convolve(node, x, w, y):
    """The window and the number of groups that cuDNN would infer from a node and its shapes."""
    before, after, stride, dilation = (
        np.array(node.params[key]) for key in ("pre_padding", "post_padding", "stride", "dilation")
    )
    reach = dilation * (np.array(w[2:]) - 1) + 1
    output = tuple((x[2:] + before + after - reach) // stride + 1)
    assert output == y[2:] and min(after) >= 0, "CUDNN_STATUS_BAD_PARAM"
    return Window(w[2:], stride, before, dilation, x[2:], output), x[1] // w[1]


def _results(node, given, shapes):
    """The node's outputs by the names of their ports."""
    kind, x = node.node_type.name, SimpleNamespace(**given)
    if kind == "CONV_FPROP":
        settings = _convolve(node, x.image.shape, x.weight.shape, shapes["Y"])
        return {"Y": conv.conv.portable(x.image, x.weight, None, *settings)}
    if kind == "CONV_DGRAD":
        settings = _convolve(node, shapes["DX"], x.filter.shape, x.loss.shape)
        return {"DX": conv.conv_input_grad.portable(x.loss, x.filter, *settings)}
    if kind == "CONV_WGRAD":
        settings = _convolve(node, x.image.shape, shapes["DW"], x.loss.shape)
        return {"DW": conv.conv_weight_grad.portable(x.loss, x.image, *settings)}
    settings = None, node.params["use_causal_mask"], node.params["attn_scale"]
    if kind == "SDPA":
        out, both = attention.attention.portable(x.q, x.k, x.v, *settings)
        return {"O": out, "Stats": both[..., :1] - np.log(both[..., 1:])}
    both = np.concatenate([x.stats, np.ones_like(x.stats)], 3)
    grads = attention.attention_backward.portable(x.dO, x.q, x.k, x.v, x.o, both, *settings)
    return dict(zip(("dQ", "dK", "dV"), grads, strict=True))


@np.errstate(all="ignore")
def _execute(graph, pointers, workspace, handle):
    def view(tensor):
        assert pointers[tensor] % 16 == 0, "CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER"
        dtype = DTYPES[tensor.get_data_type().name]
        return at_address(pointers[tensor], dtype, tensor.get_dim(), tensor.get_stride())

    (node,) = graph.nodes
    given = {port: view(tensor).astype(np.float64) for port, tensor in node.inputs.items()}
    outputs = {port: view(tensor) for port, tensor in node.outputs.items()}
    results = _results(node, given, {port: x.shape for port, x in outputs.items()})
    for port, result in results.items():
        assert outputs[port].shape == result.shape
        outputs[port][...] = result


def _checked(real, substitute=lambda *args, **kwargs: 0):
    def call(*args, **kwargs):
        inspect.signature(real).bind(*args, **kwargs)
        return substitute(*args, **kwargs)

    return call


@functools.cache
def library():
    """What `nove_cuda.graphs._library` gives: the module and a handle."""
    import cudnn

    # Validation asks the library, a 500 MB download, for nothing but its version.
    version = shared_library("unsigned long cudnnGetVersion() { return 92000; }")
    cudnn._pybind_module._set_dlhandle_cudnn(version._handle)
    methods = {name: _checked(getattr(cudnn.pygraph, name)) for name in NEED_A_GPU}
    methods["execute"] = _checked(cudnn.pygraph.execute, _execute)
    methods["_workspace_cap"] = lambda *args: None  # it would ask the driver

    class Module:
        pygraph = type("pygraph", (cudnn.pygraph,), methods)
        set_stream = staticmethod(_checked(cudnn.set_stream))

        def __getattr__(self, name):
            return getattr(cudnn, name)

    return Module(), cudnn.Handle(1, 0, 0)
