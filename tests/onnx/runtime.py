"""Exporting, and comparing ONNX Runtime's outputs with nove's."""

import numpy as np
import onnx
import onnxruntime

import nove
import nove.onnx
from nove.backend.trees import leaves


def opened(source):
    if isinstance(source, nove.onnx.ONNXProgram):
        onnx.checker.check_model(proto := source.model_proto, full_check=True)
        source = proto.SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def run(session, *inputs):
    names = [x.name for x in session.get_inputs()]
    arrays = [np.array(x.numpy(force=True), order="C") for x in inputs]
    return session.run(None, dict(zip(names, arrays, strict=True)))


@nove.no_grad()
def assert_agrees(session, model, *inputs, tolerance=2e-5):
    found = run(session, *inputs)
    expected = [x.numpy(force=True) for x in leaves(model(*inputs)) if x is not None]
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        ours, theirs = ours.astype(float), theirs.astype(float)
        largest = abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, 0, tolerance * largest + 1e-7)


def assert_exports(model, draw, axes, example, *others, tolerance=2e-5, **options):
    """`draw(*sizes)` gives the inputs, and `axes` has a string of size names for each: "bt-"."""
    shapes = [[None if letter == "-" else letter for letter in each] for each in axes.split()]
    program = nove.onnx.export(model, draw(*example), dynamic_shapes=shapes, **options)
    session = opened(program)
    for sizes in example, *others:
        assert_agrees(session, model, *draw(*sizes), tolerance=tolerance)
    return program


def operators(program):
    return {node.op_type for node in program.model_proto.graph.node}
