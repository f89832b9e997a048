"""Export to ONNX, for other runtimes. It needs the `onnx` extra."""

from nove.onnx.axes import Dim
from nove.onnx.exporter import TrainingMode, export, is_in_onnx_export
from nove.onnx.program import ONNXProgram

__all__ = ["Dim", "ONNXProgram", "TrainingMode", "export", "is_in_onnx_export"]
