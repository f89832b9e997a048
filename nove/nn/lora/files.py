"""Adapters in PEFT's layout: `adapter_config.json` beside `adapter_model.safetensors`."""

from __future__ import annotations

import json
import math
import re
import warnings
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor, array_of
from nove.backend.arguments import is_real, real_number
from nove.backend.lock import exclusive
from nove.backend.signals import deferring_signals, uninterrupted
from nove.errors import ArgumentError, CorruptFileError, MismatchError, StoreError
from nove.nn import parametrize
from nove.nn.lora import baseline
from nove.nn.lora.adapters import (
    Down,
    LowRankUpdate,
    Up,
    adapted_layers,
    linear_layers,
    new_adapter,
)
from nove.nn.module import Module
from nove.store.files import writer
from nove.store.files.format import Notes
from nove.store.files.reader import Saved
from nove.store.files.storage import AnyPath, locate, storage_of
from nove.store.load.match import tie_groups
from nove.store.load.mirror import mirror
from nove.store.load.source import FileSource
from nove.store.load.sources import PathLike, open_saved
from nove.store.load.stages import LoadRequest, commit, prepare, run_hooks
from nove.store.moves import Conversion
from nove.store.patterns import Patterns, hint, join
from nove.store.tree import mark_frozen, own_tensors

_WEIGHTS, _CONFIG = "adapter_model", "adapter_config.json"
_PREFIX = "base_model.model"
_COPY = re.compile(r"\.(modules_to_save|original_module)\.")
"""With bias="all", PEFT also writes a whole layer's bias under each of these names."""

_UNDERSTOOD = frozenset(
    ["alpha_pattern", "auto_mapping", "base_model_name_or_path", "bias", "exclude_modules",
     "fan_in_fan_out", "inference_mode", "init_lora_weights", "layers_pattern",
     "layers_to_transform", "lora_alpha", "lora_dropout", "megatron_core", "modules_to_save",
     "peft_type", "peft_version", "qalora_group_size", "r", "rank_pattern", "revision",
     "runtime_config", "target_modules", "task_type", "use_rslora"]
)  # fmt: skip
"""Options that are honoured, that the tensors already show, or that change no result."""

_KEEP_THE_BASE = True, False, "gaussian", "eva", "orthogonal"
"""Initialisations that leave the base weights alone. Others need the base that they made."""

_TASKS = {
    "ForCausalLM": ("CAUSAL_LM", ()),
    "LMHeadModel": ("CAUSAL_LM", ()),
    "ForConditionalGeneration": ("SEQ_2_SEQ_LM", ()),
    "ForSequenceClassification": ("SEQ_CLS", ("classifier", "score")),
    "ForTokenClassification": ("TOKEN_CLS", ("classifier", "score")),
    "ForQuestionAnswering": ("QUESTION_ANS", ("qa_outputs",)),
    "Model": ("FEATURE_EXTRACTION", ()),
}
"""By the end of transformers' class: PEFT's task, and the ends of the heads that it wants whole."""

_PROJECTIONS = {
    "attention.attention.query": "attention.q_proj",
    "attention.attention.key": "attention.k_proj",
    "attention.attention.value": "attention.v_proj",
    "attention.output.dense": "attention.o_proj",
}
_RENAMED = {
    "Dinov2": _PROJECTIONS | {"mlp.weights_out": "mlp.down_proj"},
    "ViT": _PROJECTIONS
    | {"encoder.layer.": "layers.", "intermediate.dense": "mlp.fc1", "output.dense": "mlp.fc2"},
}
"""How later versions of transformers call these families' layers once they have loaded them.

PEFT knows only the names in the installed version, and skips others, so an adapter has both.
"""
_KEY = re.compile(rf"{_PREFIX}\.(.*?)((\.(lora_[AB]|base_layer))?\.\w+)")


def _in_transformers(model: Module, paths: Iterable[str]) -> dict[str, str]:
    """What each of these dotted names is in transformers' own model."""
    *_, architecture, prefix = baseline.origin(next(model.modules()))
    renamed = {path: re.sub(rf"^({_PREFIX}\.)?{re.escape(prefix)}", r"\1", path) for path in paths}
    for old, new in _RENAMED.get(re.sub("(For|Model).*", "", architecture or ""), {}).items():
        renamed = {path: other.replace(old, new) for path, other in renamed.items()}
    return renamed


def _task(model: Module) -> tuple[dict[str, Any], list[str]]:
    """The options with which `AutoPeftModel` finds the base model, and the heads to save."""
    inner = next(model.modules())  # inside any wrapper
    name, revision, architecture, _ = baseline.origin(inner)
    options = {"base_model_name_or_path": name, "revision": revision, "task_type": None}
    if architecture is None:
        return options, []
    task, ends = next((x for end, x in _TASKS.items() if architecture.endswith(end)), (None, ()))
    heads = [child for child in inner.store.children if child.endswith(ends)]
    # PEFT's tasks pass token ids, and leave out an adapter on a head.
    adapts_head = any(path.partition(".")[0] in heads for path in adapted_layers(model))
    if task is None or adapts_head or not hasattr(inner, "vocab_size"):
        mapping = {"base_model_class": architecture, "parent_library": "transformers"}
        return options | {"auto_mapping": mapping}, []
    return options | {"task_type": task}, heads


def _config(model: Module, others: Collection[str], heads: list[str]) -> dict[str, Any]:
    layers = adapted_layers(model)
    first = next(iter(layers.values()))
    rank, alpha = first.lora_B.in_features, first.lora_B.alpha
    targets = layers | {new: layers[path] for path, new in _in_transformers(model, layers).items()}
    ups = {"^" + re.escape(path): layer.lora_B for path, layer in targets.items()}
    whole = [path for path in _whole_layers(model, others) if path.partition(".")[0] not in heads]
    whole = list(dict.fromkeys([*whole, *_in_transformers(model, whole).values()]))
    return {
        "peft_type": "LORA",
        "r": rank,
        "lora_alpha": alpha,
        "lora_dropout": first.lora_A.dropout,
        "rank_pattern": {key: up.in_features for key, up in ups.items() if up.in_features != rank},
        "alpha_pattern": {key: up.alpha for key, up in ups.items() if up.alpha != alpha},
        "target_modules": list(targets),
        "modules_to_save": whole + heads or None,
        "bias": _trained_biases(model),
    }


def _whole_layers(model: Module, names: Collection[str]) -> list[str]:
    """The layers with all their tensors among `names`. PEFT loads the rest by their keys alone."""
    layers = dict(baseline.base_layers(model))
    whole = [
        path
        for path, layer in layers.items()
        if (own := layer.store.state_dict()) and not layer.store.children
        if all(join(path, name) in names for name in own)
    ]
    # PEFT takes each for the end of a name, and wants the tensors of every module that it finds.
    rest = layers.keys() - whole
    return [path for path in whole if not any(other.endswith(path) for other in rest)]


def _trained_biases(model: Module) -> str:
    """PEFT's `bias` option."""
    trained = {
        path: bias.requires_grad
        for path, layer in baseline.base_layers(model)
        if (bias := layer.store.params.get("bias")) is not None
    }
    adapted = [trained[path] for path in adapted_layers(model) if path in trained]
    if not adapted or not all(adapted):
        return "none"
    return "all" if all(trained.values()) else "lora_only"


def _transposed(model: Module, names: Iterable[str]) -> list[str]:
    """The weights of whole layers that PEFT holds as `(in, out)`, as it does GPT-2's."""
    regex = baseline.published_names(next(model.modules())).transposed  # inside any wrapper
    return [name for name in names if re.fullmatch(regex, name)]


def save(model: Module, folder: PathLike) -> Path:
    """Write the adapters, and whatever else is trainable, new or changed, as a folder for PEFT.

    For a model from `models.load` it names the base model and the task, and has a classifier's
    head. `folder` may be a URL.
    """
    layers = adapted_layers(model)
    if not layers:
        raise StoreError("This model has no LoRA adapter to save.")
    if "" in layers:
        raise StoreError("An adapter's files name its layers, so put this layer in a model first.")
    place, (config, heads) = locate(folder), _task(model)

    def gather() -> writer.Contents:
        own = model.store.state_dict()
        others = {name: own[name] for name in own if name.partition(".")[0] in heads}
        others |= baseline.beyond_base(model)
        config.update(_config(model, others, heads))
        transposed = _transposed(model, others)
        arrays = {
            f"{_PREFIX}.{path}.{part}.weight": array_of(layer.store[part]["weight"])
            for path, layer in layers.items()
            for part in ("lora_A", "lora_B")
        }
        for name, tensor in others.items():
            path, _, last = name.rpartition(".")
            key = f"{path}.base_layer.{last}" if path in layers else name
            array = array_of(tensor)
            arrays[f"{_PREFIX}.{key}"] = array.T if name in transposed else array
        arrays |= {new: arrays[key] for key, new in _in_transformers(model, arrays).items()}
        alphas = {path: layer.lora_B.alpha for path, layer in layers.items()}
        dropouts = {path: layer.lora_A.dropout for path, layer in layers.items()}
        dropouts = {path: p for path, p in dropouts.items() if p != config["lora_dropout"]}
        notes = Notes(extra={"lora_alpha": alphas, "lora_dropout": dropouts})
        return writer.Contents(arrays, notes)

    for name in baseline.untied(model):
        if name.rpartition(".")[0] in layers:
            warnings.warn(
                f"{name!r} is tied in the base model, and has other values of its own here. nove "
                "loads that as it is, but PEFT would give them to the other layer too.",
                stacklevel=2,
            )
    with deferring_signals():  # the config has to follow the weights
        writer.write_live(place / f"{_WEIGHTS}.safetensors", gather)
        storage_of(place).write_bytes(place / _CONFIG, json.dumps(config, indent=2).encode())
    return cast(Path, place)


def _read_config(path: AnyPath) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise CorruptFileError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(config, dict) or config.get("peft_type") != "LORA":
        raise StoreError(f'{path} does not describe a LoRA adapter: its peft_type is not "LORA".')
    refused = [option for option, value in config.items() if value and option not in _UNDERSTOOD]
    if config.get("init_lora_weights", True) not in _KEEP_THE_BASE:
        refused.append("init_lora_weights")
    if refused:
        settings = ", ".join(f"{option}={config[option]!r}" for option in refused)
        raise StoreError(f"{path} sets {settings}, which nove does not support.")
    if not is_real(dropout := config.setdefault("lora_dropout", 0.0), 0, 1):
        raise CorruptFileError(
            f"{path} sets lora_dropout to {json.dumps(dropout)}. Give it a number from 0 to 1."
        )
    return config


def _alpha(config: Mapping[str, Any], paths: tuple[str, str], rank: int) -> float:
    """The alpha for which the scale is `alpha / rank`, for the layer with these two names."""
    try:
        special = (config.get("alpha_pattern") or {}).items()
        found = (
            alpha
            for pattern, alpha in special
            if any(re.fullmatch(rf"(.*\.)?({pattern})", path) for path in paths)
        )
        alpha = next(found, config.get("lora_alpha", 8))
    except (re.error, AttributeError) as error:
        raise CorruptFileError(
            f"alpha_pattern in {_CONFIG} is no {{regex: alpha}}: {error}."
        ) from None
    if not is_real(alpha) or not math.isfinite(alpha):
        raise CorruptFileError(
            f"{_CONFIG} gives {paths[0]!r} an alpha that is no number: {alpha!r}."
        )
    return alpha * math.sqrt(rank) if config.get("use_rslora") else alpha


def _untied(own: Mapping[str, Tensor], saved: Saved) -> dict[str, Parameter]:
    """New parameters for tied layers, such as a head, of which PEFT has trained separate copies."""
    keys = {_own_name(key).removeprefix(_PREFIX + "."): key for key in saved.tensors}
    fresh: dict[str, Parameter] = {}
    for group in tie_groups(own):
        held = [name for name in group if name in keys]
        # PEFT never copies an adapted layer, but in nove it may have been given its own weight.
        copies = [n for n in held if saved.notes.extra or ".base_layer." not in keys[n]]
        if len(group) > 1 and copies and isinstance(own[copies[0]], Parameter):
            first, *others = (saved.tensors[keys[name]].array() for name in held)
            if len(held) < len(group) or not all(np.array_equal(first, x) for x in others):
                fresh |= {name: Parameter(own[name].detach().clone()) for name in copies}
    return fresh


def load(model: Module, folder: PathLike, scale: float = 1.0) -> list[str]:
    """Attach a saved adapter, its update multiplied by `scale`, and return its layers' paths.

    It replaces the model's whole adapter, so make the optimizer afterwards; to blend several,
    `merge` each before loading the next. If it does not fit, the model is left as it was.
    """
    if not math.isfinite(scale := real_number("scale", scale)):
        raise ArgumentError(f"The scale of an adapter must be finite, not {scale}.")
    place = locate(folder)
    place = place.parent if place.is_file() else place
    config, saved = _read_config(place / _CONFIG), open_saved(place, _WEIGHTS)
    layers, own = linear_layers(model), baseline.base_tensors(model)
    saved = _as_published(model, saved)
    adapters = _empty_adapters(model, layers, saved, config, scale)
    names = [_own_name(key).removeprefix(_PREFIX + ".") for key in saved.tensors]
    others = {
        name: own[name]
        for name in names
        if name in own and ".lora_A." not in name and ".lora_B." not in name
    }
    others |= (untied := _untied(own, saved))
    targets = others | {
        f"{path}.lora_{letter}.weight": part.weight
        for path, pair in adapters.items()
        for letter, part in zip("AB", pair, strict=True)
    }
    convert: dict[Patterns, Conversion] = {tuple(_transposed(model, targets)): lambda w: w.t()}
    repeats = [name for name in names if _COPY.search(name) and _COPY.sub(".", name) in others]
    request = LoadRequest(mirror(targets), FileSource(saved), _PREFIX, _own_name, convert, repeats)
    plan = prepare(request)
    with exclusive():
        _check_base(model, others, own, saved.label)
        with uninterrupted():
            for layer in adapted_layers(model).values():
                parametrize.remove(layer, LowRankUpdate)
            baseline.restore(model)
            baseline.record(model)
            baseline.set_aside(model, others.values(), untied)
            commit([plan])
            baseline.freeze(model, [layers[path] for path in adapters])
            for name, parameter in untied.items():
                path, _, last = name.rpartition(".")
                setattr(model.get_submodule(path), last, parameter)
            _unfreeze(model, others, adapters)
            for path, matrices in adapters.items():
                parametrize.register(layers[path], LowRankUpdate(), *matrices)
    run_hooks(request._replace(store=model.store, skip=()))
    return list(adapters)


def _as_published(model: Module, saved: Saved) -> Saved:
    """The file, with the published name for any layer that PEFT has saved under transformers'."""
    layers = dict(baseline.base_layers(model))
    paths = {new: path for path, new in _in_transformers(model, layers).items()}

    def published(key: str) -> str:
        found = _KEY.fullmatch(key)
        return f"{_PREFIX}.{paths.get(found[1], found[1])}{found[2]}" if found else key

    return saved._replace(tensors={published(key): x for key, x in saved.tensors.items()})


def _empty_adapters(
    model: Module, layers: Mapping[str, Any], saved: Saved, config: Mapping[str, Any], scale: float
) -> dict[str, tuple[Down, Up]]:
    """An adapter to fill for each one in the file, by its layer's path."""
    recorded, adapters, renamed = saved.notes.extra or {}, {}, _in_transformers(model, layers)
    for key, stored in saved.tensors.items():
        name = key.removeprefix(_PREFIX + ".")
        if (path := name.removesuffix(".lora_A.weight")) == name:
            continue
        if path not in layers or len(stored.shape) != 2 or not (rank := stored.shape[0]):
            raise MismatchError(
                f"{saved.label} adapts {path!r}, which is no linear layer of this model."
                f"{hint(path, layers)} Nothing was loaded.",
                unexpected=[name],
            )
        alpha = _alpha(config, (path, renamed[path]), rank)
        if (saved_alpha := recorded.get("lora_alpha", {}).get(path, alpha)) != alpha:
            raise MismatchError(
                f"{saved.label} was saved with alpha {saved_alpha}, but {_CONFIG} says "
                f"{alpha}. Correct it; to change an adapter's strength, pass scale=."
            )
        dropout = recorded.get("lora_dropout", {}).get(path, config["lora_dropout"])
        adapters[path] = new_adapter(layers[path], rank, alpha * scale, dropout)
    if not adapters:
        raise MismatchError(f"{saved.label} holds no LoRA weights for linear layers.")
    return adapters


def _check_base(
    model: Module, others: Mapping[str, Tensor], own: Mapping[str, Tensor], label: str
) -> None:
    """Whatever the adapter does not hold must be the base model's."""
    arrays = {id(array_of(tensor)) for tensor in others.values()}
    for name in baseline.unrecoverable(model):
        if name not in others and id(array_of(own[name])) not in arrays:
            raise StoreError(
                f"{name!r} has changed since this model got its present adapter, and {label} does "
                "not hold it, so the two would be mixed. Nothing was loaded. Load the adapter "
                "into a fresh base model, or merge the present one first."
            )
    paths = {name.rpartition(".")[0] for name in others}
    layers = baseline.base_layers(model)
    if drawn := [path for path, layer in layers if baseline.is_drawn(layer) and path not in paths]:
        warnings.warn(
            f"{label} has no weights for {', '.join(drawn)}, which models.load drew at random. If "
            "the adapter was trained with other ones, the outputs will differ.",
            stacklevel=3,
        )


def _unfreeze(model: Module, names: Collection[str], adapted: Collection[str]) -> None:
    """Let the tensors that came with an adapter train, but for an adapted layer's weight."""
    for path, layer in baseline.base_layers(model):
        own = own_tensors(layer.store)
        held = [name for name in own if join(path, name) in names]
        if held and len(held) == len(own) and path not in adapted:
            mark_frozen(layer.store, False)
        for name in held:
            if name in layer.store.params and not (path in adapted and name == "weight"):
                own[name].requires_grad_(own[name].is_floating_point())


def _own_name(key: str) -> str:
    """PEFT moves an adapted layer's own tensors, such as a trained bias, under `base_layer`."""
    return key.replace(".base_layer.", ".")
