"""cuDNN's real frontend up to `validate()`, and then NumPy in place of its engines."""

import functools
import inspect
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from nove.kernels import conv
from nove.kernels.windows import Window
from tests.cuda.mock.build import shared_library
from tests.cuda.mock.memory import at_address

DTYPES = {
    "FLOAT": np.float32,
    "HALF": np.float16,
    "BFLOAT16": ml_dtypes.bfloat16,
    "INT64": np.int64,
}
NEED_A_GPU = (
    "build_operation_graph", "create_execution_plans", "deselect_numeric_notes", "check_support",
    "deselect_engines", "get_workspace_size",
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
    return _attend(node, x)


def _attend(node, x):
    """Attention and its gradients, as carelessly as cuDNN may: a blind row gives NaN."""
    options, sharing = node.params, x.q.shape[1] // x.k.shape[1]
    k, v = x.k.repeat(sharing, 1), x.v.repeat(sharing, 1)
    scores = x.q @ k.mT * options["attn_scale"]
    if hasattr(x, "bias"):
        assert x.bias.shape[2:] == scores.shape[2:] and not scores.shape[3] % 8, "NOT_SUPPORTED"
        scores = scores + x.bias
    if options["use_causal_mask"]:
        scores = np.where(np.tri(*scores.shape[2:], dtype=bool), scores, -np.inf)
    kept, p = 1, options.get("dropout_0")
    if p:  # from the seed and the offset, and not as the portable kernel drops
        random = np.random.default_rng([x.dropout_1.item(), x.dropout_2.item()])
        kept = (random.random(scores.shape) >= p) / (1 - p)
    if node.node_type.name == "SDPA":
        log_sums = np.logaddexp.reduce(scores, 3, keepdims=True)
        return {"O": np.exp(scores - log_sums) * kept @ v, "Stats": log_sums}
    assert node.inputs["dO"].get_stride() == node.inputs["o"].get_stride(), "NOT_SUPPORTED"
    weights, expected = np.exp(scores - x.stats), (x.dO * x.o).sum(3, keepdims=True)
    score_grad = weights * (x.dO @ v.mT * kept - expected) * options["attn_scale"]

    def shared(grad):
        return grad.reshape(len(grad), -1, sharing, *grad.shape[2:]).sum(2)

    key_grad, value_grad = score_grad.mT @ x.q, (weights * kept).mT @ x.dO
    return {"dQ": score_grad @ k, "dK": shared(key_grad), "dV": shared(value_grad)}


@np.errstate(all="ignore")
def _execute(graph, pointers, workspace, handle):
    def view(tensor):
        pointer, dtype = pointers[tensor.get_uid()], DTYPES[tensor.get_data_type().name]
        assert pointer % 16 == 0, "CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER"
        return at_address(pointer, dtype, tensor.get_dim(), tensor.get_stride())

    def wide(x):
        return x if x.dtype == np.int64 else x.astype(np.float64)

    (node,) = graph.nodes
    given = {port: wide(view(tensor)) for port, tensor in node.inputs.items()}
    outputs = {port: view(tensor) for port, tensor in node.outputs.items()}
    results = _results(node, given, {port: x.shape for port, x in outputs.items()})
    for port, result in results.items():
        assert outputs[port].shape == result.shape
        outputs[port][...] = result


def _build(graph):
    graph._lowered_graph = SimpleNamespace(_execute=functools.partial(_execute, graph))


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
    methods["build_plans"] = _checked(cudnn.pygraph.build_plans, _build)
    methods["_workspace_cap"] = lambda *args: None  # it would ask the driver

    class Module:
        pygraph = type("pygraph", (cudnn.pygraph,), methods)
        set_stream = staticmethod(_checked(cudnn.set_stream))

        def __getattr__(self, name):
            return getattr(cudnn, name)

    return Module(), cudnn.Handle(1, 0, 0)
