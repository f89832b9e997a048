"""A decoder as one GGUF file for llama.cpp, written through the `gguf` library."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nove import nn
from nove.autograd.tensor import array_of, dtype_of
from nove.backend import dtypes
from nove.backend.devices import to_host
from nove.backend.dtypes import Array
from nove.backend.extras import require
from nove.backend.lock import exclusive
from nove.errors import ArgumentError, StoreError
from nove.models.base import Model
from nove.models.config import Placement
from nove.models.gguf import tensors
from nove.models.gguf.config import Header, config_of
from nove.models.gguf.header import architecture_of, header_of, refusal, sizes_of
from nove.models.gguf.vocabulary import vocabulary_keys
from nove.models.registry import create
from nove.models.rotary import Rotary
from nove.models.tokenizers.tokenization import find_tokenization
from nove.models.transformer import Transformer
from nove.ops.creation import tensor
from nove.store.files.atomic import through_links
from nove.store.files.saved import Saved, Stored
from nove.store.files.storage import AnyPath, storage_of

QUANTS = "f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "mxfp4", "tq2_0", "tq1_0"
"""Those that the library can write, from the largest."""
_OF_DTYPE = {"float16": "f16", "bfloat16": "bf16"}
_PIECE = 1 << 20  # elements that are quantised at a time, so that the temporaries stay small
_FOR_TRAINING = "training", "dropout", "p", "padding_idx"


@dataclass(eq=False, slots=True)
class _Planned(Stored):
    """A tensor of the file that is about to be written."""

    values: Array

    def array(self) -> Array:
        return to_host(self.values).astype(np.float32, copy=False)


def write(model: Model, described: Model, path: AnyPath, quant: str | None) -> None:
    """Write `model`, whose config builds `described`."""
    arch = architecture_of(described.config)
    quant = _checked_quant(quant, dtype_of(next(model.parameters())).name)
    vocabulary = vocabulary_keys(find_tokenization(model, None), model.vocab_size)
    path = through_links(path) if isinstance(path, Path) else path
    with storage_of(path).staging(path) as stage:
        with exclusive():
            planned = _plan(model, described, arch, quant)
            planned = planned._replace(values={**planned.values, **vocabulary})
            stage.add(path.name, partial(_write_file, planned, quant))
        stage.commit()


def _checked_quant(quant: object, dtype: str) -> str:
    if quant is None:
        return _OF_DTYPE.get(dtype, "f32")
    if not isinstance(quant, str) or quant.lower() not in QUANTS:
        raise ArgumentError(
            f"quant must be one of {', '.join(QUANTS)}, not {quant!r:.80}. For llama.cpp's other "
            "types, such as Q4_K_M, save f16 and run its llama-quantize."
        )
    return quant.lower()


def _plan(model: Model, described: Model, arch: str, quant: str) -> Saved:
    """The file as a reader would see it."""
    left = {name: array_of(x) for name, x in model.store.state_dict().items()}
    depth = len(next(each for each in model.modules() if isinstance(each, nn.ModuleList)))
    arrays = tensors.renamed(arch, depth, left, model._own_name)
    if left:
        raise refusal(arch, f"has no place for {', '.join(list(left)[:3])}")
    if "output.weight" not in arrays:
        raise refusal(arch, "needs the head for the next token, which this model lacks")
    if arrays["output.weight"] is arrays["token_embd.weight"] and arch != "phi2":
        del arrays["output.weight"]  # llama.cpp ties a head that is absent, though not Phi's
    keys, options = header_of(described, arch, {n: x.shape for n, x in arrays.items()})
    planned: dict[str, Stored] = {
        name: _Planned("the GGUF", name, _type(arch, name, x.shape, quant), x.shape, 0, x)
        for name, x in (options | arrays).items()
    }
    values = {"general.architecture": arch} | {f"{arch}.{key}": x for key, x in keys.items()}
    saved = Saved("The GGUF", planned, values=values)
    _check_same(described, saved, arch)
    return saved


def _type(arch: str, name: str, shape: tuple[int, ...], quant: str) -> str:
    """The type of one tensor."""
    if len(shape) != 2 or not tensors.is_multiplied(arch, name):
        return "F32"
    if not name.startswith("blk."):  # the embeddings and the head suffer most from few bits
        quant = min(quant, "q8_0", key=QUANTS.index)
    library = require("gguf", "gguf")
    block_size, _ = library.GGML_QUANT_SIZES[library.GGMLQuantizationType[quant.upper()]]
    return "F16" if shape[1] % block_size else quant.upper()


def _check_same(model: Model, saved: Saved, arch: str) -> None:
    """Refuse any option that the header has lost, by building the model that it stands for."""
    read = create(config_of(saved), saved.label, Placement(device="meta", dtype=None))
    layers, context = dict(read.named_modules()), read.context_length or 1
    for name, layer in list(model.named_modules())[1:]:
        ours, theirs = (_settings(each, context) for each in (layer, layers.get(name)))
        for option in ours | theirs:
            own, other = ours.get(option), theirs.get(option)
            if own != other:
                raise refusal(arch, f"has {option} {other} in {name}, where this model has {own}")
    if isinstance(model, Transformer) and isinstance(read, Transformer):
        own, other = sizes_of(model), sizes_of(read)
        pairs = [(own.rotary, other.rotary)]
        pairs += [(own.sliding_rotary, other.sliding_rotary)] * any(own.sliding)
        if not all(np.allclose(_sines(a), _sines(b), rtol=1e-4, atol=0) for a, b in pairs):
            raise refusal(arch, "lacks this model's scaling of rotary positions")


def _sines(rotary: Rotary | None) -> Any:
    """The rotation at position 1 of a short sequence and of a very long one."""
    if rotary is None:
        return 0
    ones, lengths = (tensor(rows, device="cpu") for rows in ([[1], [1]], [[1], [1 << 30]]))
    return rotary.at(ones, dtypes.float32, lambda _: lengths).sin.numpy()


def _settings(layer: nn.Module | None, context: int) -> dict[str, Any]:
    """All that decides a layer's result in evaluation, but for the values of its tensors."""
    if layer is None or isinstance(layer, nn.Dropout):
        return {}
    found: dict[str, Any] = {
        name.lstrip("_"): value
        for name, value in vars(layer).items()
        if isinstance(value, int | float | str) and name not in _FOR_TRAINING
    }
    if found.get("window", 0) >= context:
        del found["window"]
    shapes = {name: tuple(x.shape) for name, x in layer.named_parameters(recurse=False)}
    return {"the layer": type(layer).__name__} | found | shapes


def _write_file(saved: Saved, quant: str, path: Path) -> None:
    library, header = require("gguf", "gguf"), Header(saved)
    writer = library.GGUFWriter(path, header.arch)
    kind = {"f32": "ALL_F32", "mxfp4": "MOSTLY_MXFP4_MOE"}.get(quant, f"MOSTLY_{quant.upper()}")
    writer.add_file_type(library.LlamaFileType[kind])
    writer.add_quantization_version(library.GGML_QUANT_VERSION)
    _add_values(library, writer, saved.values)
    types = {name: library.GGMLQuantizationType[x.code] for name, x in saved.tensors.items()}
    for name, stored in saved.tensors.items():
        nbytes = math.prod(library.quant_shape_to_byte_shape(stored.shape, types[name]))
        writer.add_tensor_info(name, stored.shape, np.float32, nbytes, types[name])
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, stored in saved.tensors.items():
            array = tensors.laid_out(header, name, stored.array())
            writer.write_tensor_data(_quantised(library, name, array, types[name]))
    finally:
        writer.close()


def _add_values(library: Any, writer: Any, values: Mapping[str, Any]) -> None:
    kinds = library.GGUFValueType
    for key, value in values.items():
        if key != "general.architecture":
            value = value.tolist() if isinstance(value, np.ndarray) else value
            kind = kinds.get_type(value)
            writer.add_key_value(key, value, kinds.UINT32 if kind == kinds.INT32 else kind)


def _quantised(library: Any, name: str, array: Array, kind: Any) -> Array:
    rows = array.reshape(-1, array.shape[-1])
    packed = np.empty(library.quant_shape_to_byte_shape(rows.shape, kind), np.uint8)
    step = max(_PIECE // rows.shape[1], 1)
    for at in range(0, len(rows), step):
        with np.errstate(all="ignore"):
            piece = library.quantize(np.ascontiguousarray(rows[at : at + step]), kind)
            finite = np.isfinite(library.dequantize(piece, kind)).all()
        if not finite or not np.isfinite(rows[at : at + step]).all():
            raise StoreError(
                f"{name} has values that are not finite, or too large for {kind.name.lower()}. "
                "Nothing was saved."
            )
        packed[at : at + step] = piece.view(np.uint8)
    return packed
