"""From what a user names to a model that is ready: load, blend in adapters, quantise."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple, TypeAlias

from nove import cuda, nn
from nove.backend import devices, dtypes
from nove.backend.arguments import is_real
from nove.errors import ArgumentError, DTypeError, StoreError
from nove.models.decoder import LanguageModel
from nove.models.families.rwkv.lora import Lora, is_lora_file
from nove.models.families.rwkv.model import RWKV
from nove.models.hub import CONFIG, WEIGHTS
from nove.models.loader import fill, open_model
from nove.models.text_model import vocabulary_layers
from nove.models.tokenizers.templates import check_template
from nove.models.tokenizers.tokenization import find_tokenization
from nove.nn.lora.adapters import adapted_layers, has_adapter
from nove.nn.modules.quantized import Quantizer
from nove.store.load.sources import PathLike, SourceLike, as_path
from nove.store.load.stages import on_demand
from nove.text import prepared_file
from nove.text.half_precision import compute_in_float32
from nove.text.prepared_file import Prepared

Adapters: TypeAlias = PathLike | Sequence[PathLike | tuple[PathLike, float]] | None
_Adapter: TypeAlias = tuple[Path, float] | Lora
"""A PEFT adapter's folder with its scale, or an open LoRA file of an RWKV."""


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
    if options.chat_template is None:
        return ready
    return ready._replace(tokenization=ready.tokenization.with_template(options.chat_template))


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
    given, quantizer = options.model, None
    if options.quant is not None:
        quantizer = Quantizer(options.quant, options.quant_layers, options.quant_scales)
    if isinstance(given, str | os.PathLike):
        device, (blank, weights) = _device(options), open_model(given, dtype=options.dtype)
        tokenization = find_tokenization(model := _decoder(blank), options.tokenizer)
        adapters = _open_adapters(options.lora, model)
        loras = [adapter for adapter in adapters if isinstance(adapter, Lora)]
        # A PEFT adapter is attached and then merged, which takes the whole model in floats.
        if quantizer is not None and loras == adapters:
            _load_quantised(model, weights, device, quantizer, loras)
        else:
            fill(model, weights, device)
            _blend_and_quantise(model, adapters, quantizer)
    else:
        tokenization = find_tokenization(model := _decoder(given), options.tokenizer)
        here, adapters = next(model.parameters()).device, _open_adapters(options.lora, model)
        if not (own or options.changes() or devices.as_device(options.device, here) != here):
            return Prepared(model, tokenization)
        model = _copy(model, options, keep_adapter=not adapters)
        _blend_and_quantise(model, adapters, quantizer)
    if next(model.parameters()).device == devices.CPU:
        compute_in_float32(model)
    return Prepared(model, tokenization)


def _blend_and_quantise(
    model: LanguageModel, adapters: Sequence[_Adapter], quantizer: Quantizer | None
) -> None:
    """Change all of the model that is in memory."""
    for adapter in adapters:
        if isinstance(adapter, Lora):
            for name, tensor in model.store.state_dict().items():
                if not tensor.is_meta:
                    adapter.blend(name, tensor)
        else:
            nn.lora.load(model, *adapter)
            _merge(model)
    if quantizer is not None:
        quantizer.apply(model)


def _load_quantised(
    model: LanguageModel,
    weights: SourceLike,
    device: devices.device,
    quantizer: Quantizer,
    loras: Sequence[Lora],
) -> None:
    """Fill a model from the meta device, with one quantised layer at a time in floats."""
    postponed = {f"{path}.weight" for path in quantizer.layers(model)}
    read = on_demand(fill(model, weights, device, postponed=postponed))
    _blend_and_quantise(model, loras, None)

    @contextmanager
    def filled(path: str) -> Iterator[None]:
        if not model.store[name := f"{path}.weight"].is_meta:  # a head, tied to the embedding
            yield
            return
        with read(name) as weight:
            for lora in loras:
                lora.blend(name, weight)
            yield

    quantizer.apply(model, filled)


def _merge(model: LanguageModel) -> None:
    """Blend the adapter in. A head that has one stops sharing its weight with the embedding."""
    embedding, head = vocabulary_layers(model)
    table = embedding.store["weight"]
    assert isinstance(table, nn.Parameter)
    if has_adapter(head) and head.store.params.get("weight") is table:
        head.register_parameter("weight", nn.Parameter(table.detach().clone(), requires_grad=False))
    nn.lora.merge(model)


def _decoder(model: object) -> LanguageModel:
    if not isinstance(model, LanguageModel):
        raise DTypeError(
            "Generating needs a language model from nove.models, its folder or its Hub name, "
            f"not a {type(model).__name__}."
        )
    return model


def _copy(model: LanguageModel, options: LoadOptions, keep_adapter: bool) -> LanguageModel:
    """The model at one moment. With `keep_adapter`, one that cannot be merged stays attached."""
    with model.store.lock():
        copy = deepcopy(model).eval()
    copy.zero_grad()
    if adapted_layers(copy):
        with suppress(*[StoreError] if keep_adapter else []):
            _merge(copy)
    return copy.to(device=options.device, dtype=options.dtype or prepared_file.dtype_of(copy))


def _open_adapters(lora: Adapters, model: LanguageModel) -> list[_Adapter]:
    entries = [lora] if isinstance(lora, str | os.PathLike) else lora or []
    adapters = []
    for entry in entries if isinstance(entries, list | tuple) else [None]:
        match entry:
            case str() | os.PathLike():
                adapters.append(_open_adapter(as_path(entry), None, model))
            case (path, scale) if is_real(scale) and math.isfinite(scale):
                adapters.append(_open_adapter(as_path(path), float(scale), model))
            case _:
                form = "a folder, or a list of folders and (folder, scale) pairs"
                raise ArgumentError(f"lora must be {form}, not {lora!r:.200}.")
    return adapters


def _open_adapter(path: Path, scale: float | None, model: LanguageModel) -> _Adapter:
    if not (isinstance(model, RWKV) and is_lora_file(path)):
        return path, 1.0 if scale is None else scale
    if scale is None:
        raise ArgumentError(
            f"{path} is an RWKV LoRA, which does not record its alpha. Give the one that it was "
            "trained with as its blend factor: lora=[(file, alpha)], or --lora FILE:ALPHA."
        )
    return Lora(path, scale, model)
