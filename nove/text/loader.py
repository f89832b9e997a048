"""From what a user names to a model that is ready: load, blend in adapters, quantise."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple, TypeAlias

from nove import cuda, nn
from nove.backend import devices, dtypes
from nove.backend.arguments import is_real
from nove.errors import ArgumentError, DTypeError, StoreError
from nove.models.decoder import Decoder
from nove.models.hub import CONFIG, WEIGHTS
from nove.models.loader import fill, open_model
from nove.models.text_model import vocabulary_layers
from nove.nn.calibration import Filling
from nove.nn.lora.adapters import adapted_layers, has_adapter
from nove.nn.modules.quantized import Quantizer
from nove.store.load.sources import PathLike, SourceLike, as_path
from nove.store.load.stages import on_demand
from nove.text import prepared_file
from nove.text.half_precision import compute_in_float32
from nove.text.prepared_file import Prepared
from nove.text.tokenizers.templates import check_template
from nove.text.tokenizers.tokenization import find_tokenization

Adapters: TypeAlias = PathLike | Sequence[PathLike | tuple[PathLike, float]] | None


class LoadOptions(NamedTuple):
    """The options that a `Pipeline` and a reload share."""

    model: PathLike | nn.Module
    tokenizer: object
    device: devices.DeviceLike
    dtype: dtypes.dtype | None
    quant: str | None
    quant_layers: int | None
    lora: Adapters
    chat_template: str | None
    quant_scales: str = "search"

    def changes(self) -> list[str]:
        """The options given that change the weights."""
        given = {"dtype": self.dtype, "quant": self.quant, "lora": self.lora or None}
        return [name for name, value in given.items() if value is not None]


def prepare(options: LoadOptions, own: bool) -> Prepared:
    """The model and its tokenizer. One in memory is copied if it must change or be our `own`."""
    if options.quant_layers is not None and options.quant is None:
        raise ArgumentError("quant_layers needs quant, such as quant='int8'.")
    if options.chat_template is not None:
        check_template(options.chat_template)
    ready = _from_prepared_file(options) or _from_model(options, own)
    template = options.chat_template or ready.tokenization.template
    return ready._replace(tokenization=ready.tokenization._replace(template=template))


def _device(options: LoadOptions) -> devices.device:
    return devices.as_device(options.device or ("cuda" if cuda.is_available() else "cpu"))


def _from_prepared_file(options: LoadOptions) -> Prepared | None:
    if not isinstance(options.model, str | os.PathLike):
        return None
    path = as_path(options.model)
    path = path if path.is_file() or (path / CONFIG).exists() else path / WEIGHTS
    is_weights = path.is_file() and path.name != CONFIG
    if not is_weights or (ready := prepared_file.load(path, _device(options))) is None:
        return None
    kinds = set(prepared_file.quantised_layers(ready.model).values())
    met = {
        "dtype": options.dtype is prepared_file.dtype_of(ready.model),
        "quant": kinds == {options.quant} and options.quant_layers is None,
    }
    if unmet := [name for name in options.changes() if not met.get(name)]:
        raise ArgumentError(
            f"{path} is already prepared, and is served as it is. Leave out {' and '.join(unmet)}, "
            "or start from the original model."
        )
    if options.tokenizer is None:
        return ready
    return ready._replace(tokenization=find_tokenization(ready.model, options.tokenizer))


def _from_model(options: LoadOptions, own: bool) -> Prepared:
    adapters, given, quantizer = _adapters(options.lora), options.model, None
    if options.quant is not None:
        quantizer = Quantizer(options.quant, options.quant_layers, options.quant_scales)
    filled: Filling | None = None
    if isinstance(given, str | os.PathLike):
        device, (blank, weights) = _device(options), open_model(given, dtype=options.dtype)
        tokenization = find_tokenization(model := _decoder(blank), options.tokenizer)
        if quantizer is None or adapters:
            fill(model, weights, device)
        else:
            filled = _fill_but_layers(model, weights, device, quantizer.layers(model))
    else:
        tokenization = find_tokenization(model := _decoder(given), options.tokenizer)
        here = next(model.parameters()).device
        if not (own or options.changes() or devices.as_device(options.device, here) != here):
            return Prepared(model, tokenization)
        model = _copy(model, options, keep_adapter=not adapters)
    for path, scale in adapters:
        nn.lora.load(model, path, scale)
        _merge(model)
    if quantizer is not None:
        quantizer.apply(model, filled)
    if next(model.parameters()).device == devices.CPU:
        compute_in_float32(model)
    return Prepared(model, tokenization)


def _fill_but_layers(
    model: Decoder, weights: SourceLike, device: devices.device, paths: Collection[str]
) -> Filling:
    """Load all but these layers' weights, which are then read one at a time, when needed."""
    tensor = on_demand(fill(model, weights, device, postponed={f"{p}.weight" for p in paths}))

    def filled(path: str) -> AbstractContextManager[object]:
        is_postponed = model.store[name := f"{path}.weight"].is_meta  # a tied head is not
        return tensor(name) if is_postponed else nullcontext()

    return filled


def _merge(model: Decoder) -> None:
    """Blend the adapter in. A head that has one stops sharing its weight with the embedding."""
    embedding, head = vocabulary_layers(model)
    table = embedding.store["weight"]
    assert isinstance(table, nn.Parameter)
    if has_adapter(head) and head.store.params.get("weight") is table:
        head.register_parameter("weight", nn.Parameter(table.detach().clone(), requires_grad=False))
    nn.lora.merge(model)


def _decoder(model: object) -> Decoder:
    if not isinstance(model, Decoder):
        raise DTypeError(
            "Generating needs a language model from nove.models, its folder or its Hub name, "
            f"not a {type(model).__name__}."
        )
    return model


def _copy(model: Decoder, options: LoadOptions, keep_adapter: bool) -> Decoder:
    """The model at one moment. With `keep_adapter`, one that cannot be merged stays attached."""
    with model.store.lock():
        copy = deepcopy(model).eval()
    copy.zero_grad()
    if adapted_layers(copy):
        with suppress(*[StoreError] if keep_adapter else []):
            _merge(copy)
    return copy.to(device=options.device, dtype=options.dtype or prepared_file.dtype_of(copy))


def _adapters(lora: Adapters) -> list[tuple[Path, float]]:
    entries = [lora] if isinstance(lora, str | os.PathLike) else lora or []
    adapters = []
    for entry in entries if isinstance(entries, list | tuple) else [None]:
        match entry:
            case str() | os.PathLike():
                adapters.append((as_path(entry), 1.0))
            case (path, scale) if is_real(scale):
                adapters.append((as_path(path), float(scale)))
            case _:
                form = "a folder, or a list of folders and (folder, scale) pairs"
                raise ArgumentError(f"lora must be {form}, not {lora!r:.200}.")
    return adapters
