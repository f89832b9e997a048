"""`load` and `build`: a model from its config, filled from published weights."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from nove import nn
from nove.backend import dtypes
from nove.backend.devices import DeviceLike, as_device, get_default_device
from nove.errors import DTypeError
from nove.models.base import Model
from nove.models.config import Config, Placement
from nove.models.families.rwkv.detection import recognise
from nove.models.families.rwkv.layout import Layout, as_published, check_layout
from nove.models.families.rwkv.model import RWKV
from nove.models.gguf.config import config_of
from nove.models.gguf.tensors import published
from nove.models.heads import HeadChoice
from nove.models.hub import CONFIG, Repository, as_place, locate, read_json
from nove.models.registry import create, family_of, options_of
from nove.nn import init
from nove.nn.lora.baseline import mark_drawn
from nove.ops.creation import zeros_like
from nove.store.formats.gguf import FORMAT as GGUF
from nove.store.load.match import tie_groups
from nove.store.load.rename import below
from nove.store.load.source import FileSource
from nove.store.load.sources import (
    PathLike,
    SourceLike,
    open_saved,
    open_source,
    weight_files,
    whole_files,
)
from nove.store.load.stages import LoadRequest, run
from nove.store.moves import Conversion
from nove.store.patterns import Patterns

_WRAPPERS = re.compile(r"^((module|_orig_mod)\.)+")  # of PyTorch's DDP and `compile`
_DTYPES = dtypes.float32, dtypes.bfloat16, dtypes.float16, dtypes.float64


def load(
    location: PathLike,
    *,
    num_classes: int | None = None,
    labels: Iterable[str] | None = None,
    head: str | None = None,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike = None,
    revision: str | None = None,
    layout: Layout | None = None,
) -> Model:
    """A pretrained model in eval mode, from a folder, a URL or the Hub repository of that name.

    `num_classes` gives it a new, random classifier, or none if it is 0. `labels` does so too, and
    names the classes in the config. `head` is "text-classification", "token-classification",
    "question-answering", "fill-mask", "image-classification" or "feature-extraction"; it is the
    checkpoint's own if that is of the kind, and else new. The weights are float32 unless `dtype`
    says otherwise. `revision` is a Hub branch, tag or commit. `model.report` tells what was and was
    not loaded. No code from a file is ever run.

    A GGUF or an RWKV may be given as its file, which needs no config. `layout` says whether an
    RWKV's file is as "published" or converted for "web-rwkv", if its tensors cannot tell.

    >>> config = {"model_type": "vit", "hidden_size": 24, "num_hidden_layers": 1, "image_size": 32}
    >>> folder = nove.models.save(nove.models.build(config), "vit")  # stands in for a Hub name
    >>> model = nove.models.load(folder, labels=["cat", "dog"])
    >>> model.report.missing
    ['classifier.weight', 'classifier.bias']
    >>> tuple(model(nove.randn(4, 3, 32, 32)).shape)
    (4, 2)
    """
    where = as_device(device, get_default_device())
    choice = HeadChoice.checked(head, num_classes, labels)
    model, weights, new_head = _open(location, choice, dtype, revision, layout)
    fill(model, weights, where, new_head, layout=layout)
    return model


def open_model(location: PathLike, dtype: dtypes.dtype | None = None) -> tuple[Model, SourceLike]:
    """The first half of `load`: the model on the meta device, and the weights for `fill`."""
    return _open(location, HeadChoice(), dtype, None, None)[:2]


def _open(
    location: PathLike,
    choice: HeadChoice,
    dtype: dtypes.dtype | None,
    revision: str | None,
    layout: Layout | None,
) -> tuple[Model, SourceLike, bool]:
    check_layout("layout", layout)
    placement = _placement(dtype, "meta")
    path = _lone_gguf(as_place(location))
    weights = path if path.is_file() and revision is None else None
    if weights is not None and (described := _described_by_file(weights, layout)):
        config, repository = described
    else:
        repository = locate(location, revision)
        config = read_json(path := repository.of_the_weights(CONFIG) or repository.folder / CONFIG)
    model, new_head = _create(config, str(path), placement, choice)  # a refusal saves the download
    weights = weights or repository.weights()
    model._opened_from(repository)
    return model.eval(), weights, new_head


def _create(
    config: Mapping[str, Any], label: str, placement: Placement, choice: HeadChoice
) -> tuple[Model, bool]:
    """The model with the chosen head, and whether the checkpoint's head is of no use to it."""
    options = options_of(config, label)
    config, new_head = choice.applied(family_of(options), options)
    return create(config, label, placement), new_head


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
    labels: Iterable[str] | None = None,
    head: str | None = None,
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
    choice = HeadChoice.checked(head, num_classes, labels)
    model, new_head = _create(config, "The config", placement, choice)
    if weights is not None:
        fill(model, weights, where, new_head, layout=layout)
    return model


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
    model._fit_to(offered)
    own = model.store.state_dict()
    skip = matching(model._LEFT_OVER, (name for name in offered if name not in own))
    skip += matching(model._OPTIONAL, (name for name in own if name not in offered))
    if new_head:
        of_head = matching(model._HEAD, {**own, **offered})
        tied = [group for group in tie_groups(own) if not set(group) <= set(of_head)]
        skip += [name for name in of_head if not any(name in group for group in tied)]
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
    _initialise(model, [name for name in dict.fromkeys(skip) if name in own], device)
    model.report = report._replace(
        skipped=[name for name in report.skipped if name in offered],
        missing=[name for name in report.skipped if name not in offered],
    )
    return request


def _initialise(model: Model, unloaded: list[str], device: DeviceLike) -> None:
    """Give values to what the load left out: a head, a pooler, or a count of batches."""
    own = model.store.state_dict()
    for name in unloaded:
        own[name].data = zeros_like(own[name], device=device)
    for name in unloaded:
        path, _, kind = name.rpartition(".")
        layer = model.get_submodule(path)
        if isinstance(layer, nn.Linear):
            mark_drawn(layer)
            init.uniform_(own[name], -(layer.in_features**-0.5), layer.in_features**-0.5)
        elif isinstance(layer, nn.LayerNorm):
            mark_drawn(layer)
            init.constant_(own[name], float(kind == "weight"))
