"""`ONNXProgram`: an exported graph with its weights, and how it is written."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from nove.backend.extras import require
from nove.errors import ArgumentError
from nove.store.files.atomic import through_links
from nove.store.files.storage import PathLike, locate, storage_of

_MOST_BYTES = 2**31 - 2**20  # what protobuf reads, less room for the weights' names and shapes
_LEAST_EXTERNAL = 1024  # bytes; a runtime reads shapes and the like from the graph's own file
_PAGE = 4096


class ONNXProgram:
    """What `export` gives. It has its own copy of the weights."""

    def __init__(self, graph: Any, arrays: dict[str, np.ndarray], external_data: bool) -> None:
        self._graph, self._arrays, self._external_data = graph, arrays, external_data

    @property
    def model_proto(self) -> Any:
        """A new `onnx.ModelProto` that holds the weights."""
        return self._proto({})

    def optimize(self) -> None:
        """Do nothing: a runtime optimises the graph when it opens it."""

    def save(self, destination: PathLike | IO[bytes], *, external_data: bool | None = None) -> None:
        """Write to a path or a URL, whole or not at all, or to a binary file object.

        With `external_data`, or over 2 GB, the weights go beside it, in `<name>.data`.
        """
        if hasattr(destination, "write"):
            if self._is_large():
                raise ArgumentError("A model of over 2 GB takes two files, so give a path.")
            destination.write(self.model_proto.SerializeToString())
            return
        path = locate(destination)
        path = through_links(path) if isinstance(path, Path) else path
        external = self._external_data if external_data is None else external_data
        with storage_of(path).staging(path) as stage:
            for name, write in self._files(path.name, external):
                stage.add(name, write)
            stage.commit()

    def _is_large(self) -> bool:
        return self._graph.ByteSize() + sum(x.nbytes for x in self._arrays.values()) > _MOST_BYTES

    def _files(self, name: str, external: bool) -> Iterator[tuple[str, Callable[[Path], object]]]:
        """Each file's name and what writes it. The graph comes last."""
        offsets, end = {}, 0
        for key, array in self._arrays.items() if external or self._is_large() else ():
            if array.nbytes >= _LEAST_EXTERNAL:
                offsets[key] = end = end + -end % _PAGE  # so that a runtime can map it
                end += array.nbytes

        def write_weights(path: Path) -> None:
            with path.open("wb") as file:
                for key, offset in offsets.items():
                    file.seek(offset)
                    file.write(self._arrays[key].reshape(-1).view(np.uint8).data)

        if offsets:
            yield f"{name}.data", write_weights
        yield name, lambda path: path.write_bytes(self._proto(offsets, name).SerializeToString())

    def _proto(self, offsets: dict[str, int], name: str = "") -> Any:
        onnx, model = require("onnx", "onnx"), copy.deepcopy(self._graph)
        for key, array in self._arrays.items():
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = model.graph.initializer.add(name=key, data_type=kind, dims=array.shape)
            if key not in offsets:
                tensor.raw_data = array.tobytes()
                continue
            tensor.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": f"{name}.data", "offset": offsets[key], "length": array.nbytes}
            for entry, value in place.items():
                tensor.external_data.add(key=entry, value=str(value))
        return model
