"""Prepared files: a model ready to serve, with its tokenizer and initial states, as one file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nove import nn
from nove.backend import devices, dtypes
from nove.errors import ArgumentError, CorruptFileError
from nove.models.config import Placement
from nove.models.decoder import LanguageModel
from nove.models.hub import CONFIG, WEIGHTS
from nove.models.registry import create
from nove.models.text_model import vocabulary_layers
from nove.models.tokenizers.tokenization import KINDS, Tokenization
from nove.models.writer import check_described, describe
from nove.store.files import reader, writer
from nove.store.files.format import CODES, DTYPES
from nove.store.files.store_file import contents_of
from nove.store.load import stages
from nove.store.load.source import FileSource
from nove.store.load.sources import PathLike, as_path, store_file
from nove.text.half_precision import compute_in_float32
from nove.text.state import State, header_of, read_state

_KIND, _VERSION = "prepared model", 1
_TOKENIZER = "/tokenizer"  # no store's name has a slash


class Prepared(NamedTuple):
    """All that serving a model takes."""

    model: LanguageModel
    tokenization: Tokenization
    states: Mapping[str, State] = {}
    default_state: str | None = None

    def with_states(
        self,
        states: Mapping[str, State | PathLike],
        default: str | None,
        read: Callable[[State | PathLike], State],
    ) -> Prepared:
        """The same with copies of more initial states. A `default` of "" stands for none."""
        if not isinstance(states, Mapping) or not all(isinstance(n, str) and n for n in states):
            raise ArgumentError(f"states must map names to states or files, not {states!r:.200}.")
        merged = dict(self.states)
        for name, source in states.items():
            other = read(source)
            merged[name] = State(other._model)  # a session would keep its own model alive
            merged[name]._copy_from(other)
        default = self.default_state if default is None else default or None
        if default is not None and default not in merged:
            names = ", ".join(merged) or "none"
            raise ArgumentError(f"default_state {default!r} is not among the states: {names}.")
        return self._replace(states=merged, default_state=default)


def dtype_of(model: LanguageModel) -> dtypes.dtype:
    """The dtype of the weights that are not quantised, which the embedding always has."""
    return vocabulary_layers(model)[0].store["weight"].dtype


def quantised_layers(model: LanguageModel) -> dict[str, str]:
    """The kind of each quantised layer, by path."""
    layers = model.named_modules()
    return {path: layer.kind for path, layer in layers if isinstance(layer, nn.QuantizedLinear)}


def _without_null_theta(value: Any) -> Any:
    """In a prepared file, a null `rope_theta` stands for the default."""
    if not isinstance(value, Mapping):
        return value
    kept = (item for item in value.items() if item != ("rope_theta", None))
    return {name: _without_null_theta(inner) for name, inner in kept}


def _empty_model(header: Mapping[str, Any], label: str, device: devices.device) -> LanguageModel:
    """The model that a header describes, on the meta device, for a load to take to `device`."""
    placement = Placement(device=devices.META, dtype=dtypes.BY_NUMPY[DTYPES[header["dtype"]]])
    model = create(_without_null_theta(header["config"]), label, placement)
    model.config = header["config"]  # which its states' fingerprint covers
    for path, kind in header["quantized"].items():
        nn.quantize(model.get_submodule(path), kind)
    if not isinstance(model, LanguageModel):
        raise CorruptFileError(f"{label} does not describe a language model.")
    if device == devices.CPU:
        compute_in_float32(model)
    return model.eval()


def save(prepared: Prepared, file: PathLike) -> Path:
    """Write the file atomically; in a folder, model.safetensors."""
    model, tokenization = prepared.model, prepared.tokenization
    path = store_file(as_path(file), "model")
    if path.name == WEIGHTS and path.with_name(CONFIG).exists():
        raise ArgumentError(
            f"{path.parent} is a checkpoint's folder, and its weights would be lost. Nothing was "
            "saved. Give another folder, or a file such as prepared.safetensors."
        )
    header = {
        "kind": _KIND,
        "version": _VERSION,
        "config": describe(model),
        "dtype": CODES[dtype_of(model).numpy_dtype],
        "quantized": quantised_layers(model),
        "tokenizer": tokenization.tokenizer.kind,
        "chat_template": tokenization.template,
        "special_tokens": dict(tokenization.specials),
        "end_tokens": tokenization.ends,
        "states": list(prepared.states),
        "default_state": prepared.default_state,
    }
    described = _empty_model(header, "The model's config", next(model.parameters()).device)
    advice = "An adapter can be blended only into weights that are not yet quantised."
    check_described(model, described, advice, dtypes=True)
    contents = contents_of(model.store, extra=header)
    blobs = {_TOKENIZER: tokenization.tokenizer.source}
    for number, state in enumerate(prepared.states.values()):
        blobs[f"/state{number}"] = writer.to_bytes(state._contents())
    arrays = {**contents.arrays, **{k: np.frombuffer(blob, np.uint8) for k, blob in blobs.items()}}
    return Path(writer.write(path, contents._replace(arrays=arrays)))


def load(path: Path, device: devices.device) -> Prepared | None:
    """What a prepared file holds, verified, or None if the file is of another kind."""
    saved = reader.open_path(path)
    if (header := header_of(saved, _KIND, _VERSION)) is None:
        return None

    def blob(key: str) -> bytes:
        reader.verify([saved.tensors[key]])
        return saved.tensors[key].array().tobytes()

    try:
        model = _empty_model(header, saved.label, device)
        tokenizer = KINDS[header["tokenizer"]](blob(_TOKENIZER), f"The tokenizer in {saved.label}")
        ends = tuple(header["end_tokens"])
        tokenization = Tokenization(
            tokenizer, header["chat_template"], header["special_tokens"], ends
        )
        states = {
            name: read_state(reader.open_bytes(blob(f"/state{n}"), f"{name} in {saved.label}"))
            for n, name in enumerate(header["states"])
        }
        prepared = Prepared(model, tokenization, states, header["default_state"])
    except (LookupError, AttributeError) as error:
        raise CorruptFileError(f"{saved.label} is a damaged prepared model: {error!r}.") from None
    stages.run(
        stages.LoadRequest(model.store, FileSource(saved), saved.notes.root or "", device=device)
    )
    return prepared
