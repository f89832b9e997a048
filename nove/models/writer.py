"""`save`: a model as a folder in the layout that it was published in."""

from __future__ import annotations

import json
import os
from pathlib import Path

from nove import nn
from nove.autograd.tensor import array_of, dtype_of
from nove.errors import ArgumentError, DTypeError, MismatchError
from nove.models.base import Model
from nove.models.config import Config, Placement
from nove.models.hub import CONFIG, GENERATION, WEIGHTS, pending_name
from nove.models.loader import matching
from nove.models.registry import create
from nove.store.files.atomic import write_bytes
from nove.store.files.format import Notes
from nove.store.files.writer import Contents, write_live
from nove.store.load.match import tie_groups
from nove.store.load.sources import PathLike, as_path

_STALE = "auto_map", "torch_dtype", "dtype", "transformers_version", "_name_or_path"
_SETTINGS = "approximate", "ceil_mode", "dilation", "eps", "kernel_size", "padding", "stride"
"""What changes a layer's result and not the shapes of its tensors."""


def save(model: Model, folder: PathLike, *, max_shard_size: int | str | None = None) -> Path:
    """Write config.json and model.safetensors for `load` and transformers, or timm for a ResNet.

    A generation_config.json that the model came with is kept. After a kill, the folder loads as
    the earlier model or as this one. `max_shard_size`, such as "2GB", gives shards and an index.
    Raises `MismatchError` if the model has layers that its config cannot describe.
    """
    if not isinstance(model, Model):
        model = getattr(model, "module", model)  # as in DistributedDataParallel
    if not isinstance(model, Model):
        raise DTypeError(
            f"models.save takes a model from models.load or models.build, not a "
            f"{type(model).__name__}. Any Module is saved by its store.save."
        )
    folder, config = as_path(folder), describe(model)
    try:
        text = json.dumps(config, indent=2) + "\n"
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"The model's config cannot be written as JSON: {error}.") from None
    described = create(config, "The model's config", Placement(device="meta", dtype=None))
    advice = "Merge any LoRA adapter and save before quantising, or use model.store.save."
    check_described(model, described, advice)
    given = {GENERATION: model._generation_config, CONFIG: text.encode()}
    files = {name: data for name, data in given.items() if data is not None}
    # Several files cannot be replaced at once. So the new ones wait under hidden names, which the
    # new weights refer to, and the weights' rename commits them all.
    mark = os.urandom(8).hex() if _replaces_other_settings(folder, files) else None
    for name, data in files.items() if mark else ():
        write_bytes(folder / pending_name(mark, name), data)
    write_live(folder / WEIGHTS, lambda: _published(model, mark), max_shard_size)
    for name, data in files.items():
        write_bytes(folder / name, data)
    for path in folder.glob(pending_name("*", "*")):
        path.unlink(missing_ok=True)
    return folder


def _replaces_other_settings(folder: Path, files: dict[str, bytes]) -> bool:
    there = {name: (folder / name).read_bytes() for name in files if (folder / name).exists()}
    return CONFIG in there and there != files


def describe(model: Model) -> Config:
    """The config.json of the model as it is now."""
    config = {key: value for key, value in model._current_config().items() if key not in _STALE}
    if "model_type" in config:
        # transformers 5 reads the first name, and earlier versions the second.
        config["dtype"] = config["torch_dtype"] = dtype_of(next(model.parameters())).name
    return config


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


def _published(model: Model, mark: str | None) -> Contents:
    tensors = model.store.state_dict()
    arrays = {name: array_of(tensor) for name, tensor in tensors.items()}
    for name in matching(model._TRANSPOSED, arrays):
        arrays[name] = arrays[name].T
    # Other readers know of one tie only, the head's; any other tensor goes under all its names.
    tied = {group[-1]: group[0] for group in tie_groups(tensors) if group[1:] == ["lm_head.weight"]}
    notes = Notes(tied=tied, extra=mark and {"save": mark})
    return Contents({name: arrays[name] for name in arrays if name not in tied}, notes)
