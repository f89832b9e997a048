"""`load` and `build`: a model from its config, filled from published weights."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from nove import nn
from nove.backend import dtypes
from nove.backend.arguments import whole_number
from nove.backend.devices import DeviceLike, as_device, get_default_device
from nove.errors import DTypeError
from nove.models.base import Model
from nove.models.config import Config, Placement
from nove.models.families.rwkv.detection import recognise
from nove.models.families.rwkv.layout import Layout, as_published, check_layout
from nove.models.families.rwkv.model import RWKV
from nove.models.gguf.config import config_of
from nove.models.gguf.tensors import published
from nove.models.hub import CONFIG, Repository, locate, read_json
from nove.models.registry import create
from nove.nn import init
from nove.nn.lora.baseline import mark_drawn
from nove.ops.creation import zeros_like
from nove.store.formats.gguf import FORMAT as GGUF
from nove.store.load.rename import below
from nove.store.load.source import FileSource
from nove.store.load.sources import (
    PathLike,
    SourceLike,
    as_path,
    open_saved,
    open_source,
    weight_files,
    whole_files,
)
from nove.store.load.stages import LoadRequest, run
from nove.store.moves import Conversion
from nove.store.patterns import Patterns

_MOST_CLASSES = 10_000_000
_WRAPPERS = re.compile(r"^((module|_orig_mod)\.)+")  # of PyTorch's DDP and `compile`
_DTYPES = dtypes.float32, dtypes.bfloat16, dtypes.float16, dtypes.float64


def load(
    location: PathLike,
    *,
    num_classes: int | None = None,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike = None,
    revision: str | None = None,
    layout: Layout | None = None,
) -> Model:
    """A pretrained model in eval mode, from a folder or else from the Hub repository of that name.

    A GGUF or an RWKV may be given as its file, which needs no config. `layout` says whether an
    RWKV's file is as "published" or converted for "web-rwkv", if its tensors cannot tell.
    `num_classes` gives a ResNet or a BERT a new, random head, or none if it is 0. The weights are
    float32 unless `dtype` says otherwise. `revision` is a Hub branch, tag or commit.
    `model.report` tells what was and was not loaded. No code from a file is ever run.
    """
    where = as_device(device, get_default_device())
    model, weights = open_model(location, num_classes, dtype, revision, layout)
    fill(model, weights, where, new_head=num_classes is not None, layout=layout)
    return model


def open_model(
    location: PathLike,
    num_classes: int | None = None,
    dtype: dtypes.dtype | None = None,
    revision: str | None = None,
    layout: Layout | None = None,
) -> tuple[Model, SourceLike]:
    """The first half of `load`: the model on the meta device, and the weights for `fill`."""
    check_layout("layout", layout)
    num_classes, placement = _checked_classes(num_classes), _placement(dtype, "meta")
    path = _lone_gguf(as_path(location))
    weights = path if path.is_file() and revision is None else None
    if weights is not None and (described := _described_by_file(weights, layout)):
        config, repository = described
    else:
        repository = locate(location, revision)
        config = read_json(path := repository.of_the_weights(CONFIG) or repository.folder / CONFIG)
    model = create(config, str(path), placement, num_classes)  # a refusal saves the download
    weights = weights or repository.weights()
    model._opened_from(repository)
    return model.eval(), weights


def _lone_gguf(path: Path) -> Path:
    """`path`, or in a folder whose only weights are a GGUF, that file."""
    names = whole_files(weight_files(path)) if path.is_dir() else []
    return path / names[0] if len(names) == 1 and names[0].endswith(".gguf") else path


def _described_by_file(path: Path, layout: Layout | None) -> tuple[Config, Repository] | None:
    """The config that a file of weights holds or implies, if it is published with no other."""
    if path.name == CONFIG:
        return None
    saved, folder = open_saved(path, "model"), path.parent.absolute()
    if saved.format == GGUF:
        return config_of(saved), Repository(folder, gguf=path.absolute())
    config = recognise(saved, layout)
    return None if config is None else (config, Repository(folder))


def build(
    config: Mapping[str, Any],
    weights: SourceLike | None = None,
    *,
    num_classes: int | None = None,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike = None,
    layout: Layout | None = None,
) -> Model:
    """A model in training mode, from a dict like a config.json of transformers or timm.

    Its weights are random, or else come from `weights`: anything that `store.transfer` takes, in
    the published layout or the model's own. The other options are those of `load`.
    """
    check_layout("layout", layout)
    where = as_device(device, get_default_device())
    placement = _placement(dtype, where if weights is None else "meta")
    model = create(config, "The config", placement, _checked_classes(num_classes))
    if weights is not None:
        fill(model, weights, where, new_head=num_classes is not None, layout=layout)
    return model


def _checked_classes(count: object) -> int | None:
    return None if count is None else whole_number("num_classes", count, 0, _MOST_CLASSES)


def _placement(dtype: dtypes.dtype | None, device: DeviceLike) -> Placement:
    if dtype is not None and dtype not in _DTYPES:
        raise DTypeError(f"dtype must be one of {', '.join(map(str, _DTYPES))}, not {dtype!r}.")
    return Placement(device=device, dtype=dtype or dtypes.float32)


def matching(regex: str, names: Iterable[str]) -> list[str]:
    """The names that one of a family's regexes spells in full."""
    return [name for name in names if regex and re.fullmatch(regex, name)]


def fill(
    model: Model,
    weights: SourceLike,
    device: DeviceLike,
    new_head: bool = False,
    postponed: Collection[str] = (),
    layout: Layout | None = None,
) -> LoadRequest:
    """Load a model from the meta device onto `device`, initialise what is left, and set `report`.

    The `postponed` tensors stay where they are, for `on_demand` of the request that this returns.
    """

    def own_name(key: str) -> str:
        return model._own_name(_WRAPPERS.sub("", key))

    source = open_source(weights, "model")
    if isinstance(source, FileSource) and source.saved.format == GGUF:
        source = FileSource(published(source.saved))
    elif isinstance(source, FileSource) and isinstance(model, RWKV):
        source = FileSource(as_published(source.saved, model.version, model.width, layout))
    prefix = source.root or ""
    offered = {own_name(name): key for name, key in below(prefix, source).items()}
    own = model.store.state_dict()
    skip = matching(model._LEFT_OVER, (name for name in offered if name not in own))
    skip += matching(model._OPTIONAL, (name for name in own if name not in offered))
    if new_head:
        skip += matching(model._HEAD, {**own, **offered})
    transposed = matching(model._TRANSPOSED, (name for name in offered if name in own))
    # A square weight fits either way, so those that are not square tell the layout for all.
    stored = [name for name in transposed if offered[name] not in source.omitted]
    if not any(
        source.info(offered[name]).shape == own[name].shape[::-1] != own[name].shape
        for name in stored
    ):
        transposed = []
    convert: dict[Patterns, Conversion] = {tuple(transposed): lambda weight: weight.t()}
    request = LoadRequest(model.store, source, prefix, own_name, convert, skip, device=device)
    report = run(request := request._replace(postponed=postponed))
    for name in own.keys() & skip:  # a head, a pooler, or a count of batches
        own[name].data = zeros_like(own[name], device=device)
    for path in dict.fromkeys(name.rpartition(".")[0] for name in skip if name in own):
        if isinstance(layer := model.get_submodule(path), nn.Linear):
            _draw_unloaded(layer, path, skip)
    model.report = report._replace(
        skipped=[name for name in report.skipped if name in offered],
        missing=[name for name in report.skipped if name not in offered],
    )
    return request


def _draw_unloaded(layer: nn.Linear, path: str, unloaded: list[str]) -> None:
    bound = layer.in_features**-0.5
    mark_drawn(layer)
    for name, param in layer.named_parameters(path):
        if name in unloaded:
            init.uniform_(param, -bound, bound)
