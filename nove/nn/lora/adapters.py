"""Adapters on live layers. A layer keeps its class and its names, and gains two children."""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from nove.autograd.autocast import casting
from nove.autograd.modes import no_grad
from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor, array_of, shares_memory
from nove.backend.arguments import is_whole, real_number, whole_number
from nove.backend.dtypes import float32, float64
from nove.backend.lock import exclusive
from nove.backend.random import Stream, using_stream
from nove.backend.signals import uninterrupted
from nove.errors import ArgumentError, StoreError
from nove.nn import functional as F
from nove.nn import init, parametrize
from nove.nn.lora import baseline
from nove.nn.module import Module
from nove.nn.modules.lazy import check_initialized
from nove.nn.modules.linear import Linear
from nove.nn.utils.init import skip_init
from nove.ops.random import randn
from nove.store.patterns import Patterns, as_list, matches, select
from nove.store.tree import all_tensors, walk


class Down(Linear):
    """`lora_A`: from the layer's input to the rank, after dropout."""

    dropout = 0.0

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(F.dropout(input.to(self.weight.dtype), self.dropout, self.training))


class Up(Linear):
    """`lora_B`: from the rank to the layer's output. The update is scaled by `alpha / rank`."""

    alpha: float

    @property
    def scale(self) -> float:
        """What the product of the two matrices is multiplied by."""
        return self.alpha / self.in_features

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input * self.scale)


class LowRankUpdate(parametrize.OutputParametrization):
    """Adds `lora_B(lora_A(input))` to a layer's output. The matrices' product is never formed."""

    names = "lora_A", "lora_B"

    def __call__(self, layer: Any, args: Any, kwargs: Any, output: Tensor) -> Tensor:
        update = layer.lora_B(layer.lora_A(*args, **kwargs))
        return (output + update).to(output.dtype)


LOW_RANK_UPDATE = LowRankUpdate()
"""What older pickles name as a layer's forward hook."""


def has_adapter(layer: Module) -> bool:
    """Whether this layer itself has an adapter."""
    return bool(parametrize.parametrizations(layer, LowRankUpdate))


def linear_layers(model: Module) -> dict[str, Any]:
    """The layers that can take an adapter, by path: those with `in_features` and `out_features`."""
    return {
        path: layer
        for path, layer in model.named_modules()
        if hasattr(layer, "in_features")
        and hasattr(layer, "out_features")
        and not isinstance(layer, (Down, Up))
    }


def adapted_layers(model: Module) -> dict[str, Any]:
    """The layers that have an adapter, by path."""
    return {path: layer for path, layer in model.named_modules() if has_adapter(layer)}


def new_adapter(layer: Any, rank: int, alpha: float, dropout: float) -> tuple[Down, Up]:
    """An adapter for `layer` whose `Down` has no values yet, in float32 or else float64."""
    weight = next(iter(layer.store.state_dict().values()))
    dtype = float64 if weight.dtype is float64 else float32
    down = skip_init(Down, layer.in_features, rank, False, device=weight.device, dtype=dtype)
    up = skip_init(Up, rank, layer.out_features, False, device=weight.device, dtype=dtype)
    init.zeros_(up.weight)
    down.dropout, up.alpha = dropout, alpha
    return down.train(layer.training), up.train(layer.training)


def attach(
    model: Module, patterns: Patterns, rank: int = 8, alpha: float = 16, *, dropout: float = 0.0
) -> list[str]:
    """Add `alpha / rank * B @ A` to the linear layers that `patterns` select, and freeze the rest.

    A pattern is a store's, or as in PEFT the end of a path, such as "q_proj", or "all-linear" for
    all but the head. A new head on a model from `models.load` is not frozen. `B` starts at zero,
    so the model's results do not change yet. Returns the layers' paths.

    >>> model = nn.TransformerEncoderLayer(8, 2)
    >>> nn.lora.attach(model, ["linear1", "linear2"], rank=2)
    ['linear1', 'linear2']
    """
    rank, dropout = whole_number("rank", rank, 1), real_number("dropout", dropout, 0, 1)
    alpha = int(alpha) if is_whole(alpha) else real_number("alpha", alpha)
    if not 0 < alpha < math.inf or dropout == 1:
        raise ArgumentError(
            f"LoRA needs a finite alpha > 0 and dropout < 1, not {alpha}, {dropout}."
        )
    check_initialized(model, "LoRA")
    layers = linear_layers(model)
    try:
        chosen = {path for name in as_list(patterns) for path in _targets(model, name, layers)}
    except StoreError as error:
        kinds = ", ".join(dict.fromkeys(path.rpartition(".")[2] for path in layers)) or "none"
        raise StoreError(f"{error} LoRA takes linear layers; this model's are: {kinds}.") from None
    paths = [path for path in layers if path in chosen]
    if taken := [path for path in paths if hasattr(layers[path], "lora_B")]:
        raise StoreError(f"{taken[0]!r} already has an adapter; merge it first.")
    adapters = {layers[path]: new_adapter(layers[path], rank, alpha, dropout) for path in paths}
    for down, _ in adapters.values():
        down.reset_parameters()
    with exclusive(), uninterrupted():
        if not adapted_layers(model):
            baseline.record(model)
            baseline.freeze(model, adapters)
        for layer, matrices in adapters.items():
            parametrize.register(layer, LowRankUpdate(), *matrices)
    return paths


def _targets(model: Module, pattern: str, layers: Mapping[str, Any]) -> set[str]:
    """The layers that one pattern selects. As a path from the root, it has no other meaning."""
    if pattern == "all-linear":
        head = f"{baseline.published_names(model).head}|(lm_head|head|pre_classifier)\\..*"
        # A layer that starts at random, such as a new pooler, is trained whole with the head.
        pretrained = (path for path, layer in layers.items() if not baseline.is_drawn(layer))
        return {path for path in pretrained if not re.fullmatch(head, f"{path}.weight")}
    from_root = any(matches(pattern, path) for path in layers)
    by_end = {path for path in layers if path.endswith(f".{pattern}")}
    return by_end if by_end and not from_root else select(pattern, layers)


def merge(model: Module) -> None:
    """Add each adapter's update to its layer's weight, and remove the adapters.

    Half-precision weights are summed in float32 and rounded once. The model stays frozen.
    """
    with exclusive(), no_grad(), casting({}):
        layers = adapted_layers(model)
        if not layers:
            raise StoreError("This model has no LoRA adapter to merge.")
        _check_mergeable(model, layers)
        with uninterrupted():
            for layer in layers.values():
                _add_to_weight(layer)
                parametrize.remove(layer, LowRankUpdate)
            baseline.forget(model)


def _add_to_weight(layer: Any) -> None:
    down, up = (part.weight for part in (layer.lora_A, layer.lora_B))
    dtype = float64 if down.dtype is float64 else float32
    layer.weight.add_(up.to(dtype) @ down.to(dtype), alpha=layer.lora_B.scale)


def _check_mergeable(model: Module, layers: Mapping[str, Any]) -> None:
    stores, tensors = dict(walk(model.store)), all_tensors(model.store, transient=True)
    for path, layer in layers.items():
        if "weight" in layer._computed_by:
            raise StoreError(
                f"Cannot merge into {path!r}: its weight is computed. Remove its parametrization "
                "first. Nothing was merged."
            )
        weight = getattr(layer, "weight", None)
        if not isinstance(weight, Parameter) or not weight.is_floating_point():
            raise StoreError(
                f"Cannot merge into {path!r}: it has no floating-point weight. "
                "Merge before quantising. Nothing was merged."
            )
        for name in (name for name, other in tensors.items() if _overlap(weight, other)):
            if stores[name.rpartition(".")[0]] is not layer.store:
                raise StoreError(
                    f"Cannot merge into {path!r}: its weight is tied to {name!r}, which would "
                    "change too. Keep the adapter, or give the layer its own copy of the weight. "
                    "Nothing was merged."
                )
        if not isinstance(next(iter(layer._own_hooks().after)).function, LowRankUpdate):
            raise StoreError(
                f"Cannot merge into {path!r}: a forward hook sees its output before the adapter "
                "does. Remove the hook first. Nothing was merged."
            )
        if not ((type(layer) is Linear and "forward" not in vars(layer)) or _merges_alike(layer)):
            raise StoreError(
                f"Cannot merge into {path!r}: a {type(layer).__name__} does more than multiply by "
                "its weight, so its outputs would change. Keep the adapter. Nothing was merged."
            )


def _overlap(one: Tensor, other: Tensor) -> bool:
    first, second = array_of(one), array_of(other)
    return first is second or (shares_memory(one, other) and np.may_share_memory(first, second))


def _merges_alike(layer: Any) -> bool:
    """Whether a copy of the layer gives the same outputs when merged, for small and huge inputs."""
    hooks = (
        layer._own_hooks(),
        layer._own_hooks().after.entries,
    )  # an older pickle's lora_B holds these
    trial = copy.deepcopy(layer, dict.fromkeys(map(id, hooks))).double()  # with no hooks
    trial.lora_A.dropout = 0.0
    with using_stream(Stream(0)):
        rows = randn(8, layer.in_features, dtype=float64, device=layer.weight.device)
        inputs = [rows * size for size in (1e-3, 1.0, 1e3, 1e6)]
        cases = [(training, x) for training in (False, True) for x in inputs]
        try:
            before = [LOW_RANK_UPDATE(trial, (x,), {}, trial.train(mode)(x)) for mode, x in cases]
            _add_to_weight(trial)
            after = [trial.train(mode)(x) for mode, x in cases]
        except Exception:  # it takes other inputs than a Linear does
            return False
    pairs = zip(before, after, strict=True)
    return all((new - old).abs().max() <= 1e-5 * old.abs().max() for old, new in pairs)
