"""`save`: a model as a folder in the layout that it was published in, or as a GGUF."""

from __future__ import annotations

import json
import re
import warnings
from pathlib import Path
from typing import cast

from nove import nn
from nove.autograd.tensor import array_of, dtype_of
from nove.errors import ArgumentError, DTypeError, MismatchError
from nove.models.base import Model, generation_config_of, repository_of
from nove.models.config import Config, Placement
from nove.models.decoder import LanguageModel
from nove.models.folder import write_folder
from nove.models.gguf.writer import write as write_gguf
from nove.models.heads import label_options
from nove.models.hub import (
    CONFIG,
    GENERATION,
    PREPROCESSOR,
    SENTENCE_FILES,
    Repository,
)
from nove.models.loader import matching
from nove.models.registry import create
from nove.models.text_model import TextModel
from nove.models.tokenizers.tokenization import find_tokenization
from nove.models.tokenizers.tokenizer import has_new_tokenizer, tokenizer_files
from nove.store.files.format import Notes
from nove.store.files.storage import PathLike, locate
from nove.store.files.writer import Contents
from nove.store.load.match import tie_groups

_STALE = "auto_map", "torch_dtype", "dtype", "transformers_version", "_name_or_path"
_TIED_HEAD = re.compile(r"(lm_head|(lm_head|cls\.predictions)\.decoder|vocab_projector)\.weight")
_SETTINGS = "approximate", "ceil_mode", "dilation", "eps", "kernel_size", "padding", "stride"
"""What changes a layer's result and not the shapes of its tensors."""


def save(
    model: Model,
    folder: PathLike,
    *,
    max_shard_size: int | str | None = None,
    quant: str | None = None,
) -> Path:
    """Write a whole folder for `load` and transformers or timm, or a GGUF file for llama.cpp.

    The folder gets the config, the weights, and the model's tokenizer, generation and
    preprocessing files. After a kill, it loads as the earlier model or as this one.
    `max_shard_size`, such as "2GB", gives shards and an index.

    A path that ends in ".gguf" gives a GGUF of a decoder. `quant` is the type of its matrices, such
    as "f16", "q8_0" or "q4_0"; by default it is the model's dtype.

    Raises `MismatchError` if the model has layers that its config cannot describe.
    """
    if not isinstance(model, Model):
        model = getattr(model, "module", model)  # as in DistributedDataParallel
    if not isinstance(model, Model):
        raise DTypeError(
            f"models.save takes a model from models.load or models.build, not a "
            f"{type(model).__name__}. Any Module is saved by its store.save."
        )
    path, config = locate(folder), describe(model)
    try:
        text = json.dumps(config, indent=2) + "\n"
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"The model's config cannot be written as JSON: {error}.") from None
    described = create(config, "The model's config", Placement(device="meta", dtype=None))
    advice = "Merge any LoRA adapter and save before quantising, or use model.store.save."
    check_described(model, described, advice)
    if path.suffix.lower() == ".gguf" and not path.is_dir():
        if max_shard_size is not None:
            raise ArgumentError("max_shard_size is for a folder. llama-gguf-split splits a GGUF.")
        write_gguf(model, described, path, quant)
        return cast(Path, path)
    if quant is not None:
        raise ArgumentError(f'quant is for a file whose name ends in ".gguf", not for {path}.')
    files = _companions(model) | {CONFIG: text.encode()}
    source, is_new = repository_of(model), has_new_tokenizer(model)
    write_folder(path, files, lambda: _published(model), max_shard_size, source, is_new)
    return cast(Path, path)


def _companions(model: Model) -> dict[str, bytes]:
    """The files that the model came with, and that still describe it."""
    found = {GENERATION: _generation_config(model)}
    if (repository := repository_of(model)) is not None:
        names = (
            _sentence_files(model, repository) if isinstance(model, TextModel) else [PREPROCESSOR]
        )
        found |= {name: repository.read(name) for name in names}
    files = {name: data for name, data in found.items() if data is not None}
    return files | (tokenizer_files(model) if isinstance(model, TextModel) else {})


def _generation_config(model: Model) -> bytes | None:
    """The model's own, with any end token that the user has given its tokenizer since."""
    if not (isinstance(model, LanguageModel) and has_new_tokenizer(model)):
        return model._generation_config
    ids = {key: x for key, x in model._current_config().items() if key.endswith("_token_id")}
    options, ends = generation_config_of(model) or ids, find_tokenization(model, None).ends
    known = options.get("eos_token_id")
    if set(ends) <= set(known if isinstance(known, list) else [known]):
        return model._generation_config
    return (json.dumps(options | {"eos_token_id": ends}, indent=2) + "\n").encode()


def _sentence_files(model: Model, repository: Repository) -> list[str]:
    """Those of sentence-transformers, unless a classifier has taken the pooling's place."""
    if model.labels is not None or (modules := repository.read(SENTENCE_FILES[0])) is None:
        return []
    return [name for name in SENTENCE_FILES if name.rpartition("/")[0].encode() in modules]


def describe(model: Model) -> Config:
    """The config.json of the model as it is now."""
    config = {key: value for key, value in model._current_config().items() if key not in _STALE}
    config |= _assigned_labels(model, config)
    if "model_type" in config:
        # transformers 5 reads the first name, and earlier versions the second.
        config["dtype"] = config["torch_dtype"] = dtype_of(next(model.parameters())).name
    return config


def _assigned_labels(model: Model, config: Config) -> Config:
    """The options for names that the user has given with `model.labels = [...]`."""
    names = vars(model).get("labels")
    count = len(config.get("id2label") or ()) or config.get("num_labels", config.get("num_classes"))
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        return {}
    if len(names) != count:
        message = f"model.labels has {len(names)} names for {count or 0} classes, so none is saved."
        warnings.warn(message, stacklevel=4)
        return {}
    if "architecture" in config:
        return {"label_names": list(names)}
    return label_options(names)


def check_described(model: Model, described: Model, advice: str, dtypes: bool = False) -> None:
    """Refuse to save a model that differs from `described`, the one that its config builds."""
    own, expected = (
        {name: (x.shape, dtypes and x.dtype) for name, x in each.store.state_dict().items()}
        for each in (model, described)
    )
    if odd := [name for name in own | expected if own.get(name) != expected.get(name)]:
        raise MismatchError(
            f"The model differs from its architecture in {len(odd)} tensors, such as "
            f"{', '.join(odd[:3])}, so nothing could load it. Nothing was saved. {advice}",
            missing=[name for name in odd if name not in own],
            unexpected=[name for name in odd if name not in expected],
            mismatched=[name for name in odd if name in own and name in expected],
        )
    layers = dict(model.named_modules(remove_duplicate=False))
    for name, usual in described.named_modules():
        if name and not _acts_like(layers.get(name), usual):
            raise MismatchError(
                f"The model's {name} is {layers.get(name)!r:.200}, and its config describes "
                f"{usual!r:.200}, so it would load as another model. Nothing was saved. "
                "Use model.store.save.",
                mismatched=[name],
            )


def _acts_like(layer: nn.Module | None, usual: nn.Module) -> bool:
    if isinstance(usual, nn.Dropout):
        return True
    alike = (getattr(layer, name, None) == getattr(usual, name, None) for name in _SETTINGS)
    return isinstance(layer, type(usual)) and all(alike)


def _published(model: Model) -> Contents:
    tensors = model.store.state_dict()
    arrays = {name: array_of(tensor) for name, tensor in tensors.items()}
    for name in matching(model._TRANSPOSED, arrays):
        arrays[name] = arrays[name].T
    # Other readers know of one tie only, the head's; any other tensor goes under all its names.
    pairs = (group for group in tie_groups(tensors) if len(group) == 2)
    tied = {head: table for table, head in pairs if _TIED_HEAD.fullmatch(head)}
    return Contents({name: arrays[name] for name in arrays if name not in tied}, Notes(tied=tied))
