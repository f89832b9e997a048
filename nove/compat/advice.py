"""What to tell someone who asks for a name of PyTorch's that nove lacks."""

PAGE = 'See "Coming from PyTorch" (docs/pytorch.md).'

_INSTEAD = {
    "Use dense tensors.": """
        sparse sparse_coo_tensor sparse_csr_tensor spmm smm Tensor.to_sparse Tensor.to_dense
        Tensor.coalesce optim.SparseAdam""",
    "Pad the tensors and keep a mask.": "nested masked",
    "Multiply by a mask with nn.utils.parametrize.register_parametrization.": "nn.utils.prune",
    "Use nn.CrossEntropyLoss on all the logits.": "nn.AdaptiveLogSoftmaxWithLoss",
    "Use nove.nn.quantize.": "ao quantization quantize_per_tensor qint8 quint8 nn.quantized",
    "Use nove.onnx.export to deploy a model, and nove.compile to run it faster.": """
        export export.export export.load export.save package""",
    "Write an op of your own as a nove.autograd.Function.": "library utils.cpp_extension",
    "Use DistributedDataParallel, with ZeroRedundancyOptimizer to save memory.": """
        distributed.fsdp distributed.tensor distributed.device_mesh distributed.pipelining
        distributed.rpc distributed.new_group""",
    "Start the ranks with `mpiexec -n 2 nove run train.py`.": """
        distributed.run distributed.launch distributed.elastic""",
    "Use nove.distributed.DistributedSampler.": "data.DistributedSampler",
    "Use nove.Checkpointer.": "distributed.checkpoint",
    "It runs downloaded code. Use nove.models.load or nove.vision.models.": "hub.load hub.list",
    "Print the profile's key_averages().table().": """
        profiler.schedule profiler.tensorboard_trace_handler""",
    "Use nove.compile, which replays a step.": "cuda.CUDAGraph cuda.graph",
    "nove computes on one stream, so leave it out.": "cuda.Stream cuda.stream Tensor.record_stream",
    "The v2 transforms move images and masks, but not boxes, points or videos.": """
        vision.tv_tensors.BoundingBoxes vision.tv_tensors.KeyPoints vision.tv_tensors.Video""",
}


def instead_of(path: str) -> str:
    """Advice for a missing name such as "nove.sparse"."""
    name = path.removeprefix("nove.")
    found = (advice for advice, names in _INSTEAD.items() if name in names.split())
    return f"{next(found, 'nove does not have it.')} {PAGE}"


def no_attribute(path: str, name: str) -> AttributeError:
    """The error for a name that the module at `path` lacks."""
    return AttributeError(
        f"module {path!r} has no attribute {name!r}. {instead_of(f'{path}.{name}')}"
    )
