"""What every family has: its config, its origin, and how its published files differ from it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from nove import nn
from nove.autograd.tensor import Tensor
from nove.errors import ArgumentError
from nove.models.config import Config, ModelConfig, Options
from nove.models.hub import GENERATION, Repository, parse_json
from nove.models.preprocessing import Preprocess, preprocess_of
from nove.nn.lora.baseline import Origin, PublishedNames, origin, published_names
from nove.store import LoadReport

T = TypeVar("T")

_INSTEAD = {
    "device": "Use next(model.parameters()).device.",
    "dtype": "Use next(model.parameters()).dtype.",
    "generate": "Use nove.text.Pipeline(model).generate.",
    "gradient_checkpointing_enable": (
        "For each block, set block.forward = functools.partial(checkpoint, block.forward), with "
        "checkpoint from nove.utils.checkpoint."
    ),
    "save_pretrained": "Use nove.models.save(model, folder), or nn.lora.save for an adapter.",
}
"""Advice for the names that transformers' models have."""


class _Computed(cached_property[T]):
    """A property that keeps nothing. An assignment replaces it, so its name stays free."""

    def __get__(self, model: object, owner: object = None) -> T:  # type: ignore[override]
        return self if model is None else self.func(model)  # type: ignore[return-value]


class Model(nn.Module):
    """A published architecture, from `load` or `build`. Its names are the published ones.

    `config` is its config.json as a dict. `report` tells what was and was not loaded, and is None
    if all the weights are random. `forward_features` gives what the head sees.
    """

    # Regexes for whole names, as `_own_name` gives them.
    _LEFT_OVER: ClassVar[str] = ""
    """What files hold and the model does not use."""
    _OPTIONAL: ClassVar[str] = ""
    """What files may lack."""
    _TRANSPOSED: ClassVar[str] = ""
    """The weights that files hold as `(in, out)`."""
    _HEAD: ClassVar[str] = ""
    """What `num_classes` replaces."""

    _generation_config: bytes | None = None
    """The generation_config.json that it was loaded with."""

    if TYPE_CHECKING:  # each family has those that apply to it
        vocab_size: int
        forward_features: Callable[..., Tensor]
        forward_head: Callable[[Tensor], Tensor]

        def resize_token_embeddings(self, new_num_tokens: int) -> None: ...

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config.as_dict
        self.report: LoadReport | Any = None  # Any spares a check for None after `load`
        self._repository: Repository | None = None
        self._generation_config = None

    @property
    def folder(self) -> Path | None:
        """The folder that `load` read; for a Hub name, the one in the Hub's cache."""
        return None if self._repository is None else self._repository.folder

    @_Computed
    def labels(self) -> list[str] | Any:  # Any spares a check for None
        """The name of each class, in the order of the logits. None if the config names none.

        `save` writes the names that you assign to it.
        """
        config = self._current_config()
        if isinstance(names := config.get("id2label"), dict):
            by_number = {int(number): name for number, name in names.items()}
            return [by_number[number] for number in sorted(by_number)] or None
        names = config.get("label_names") or config.get("pretrained_cfg", {}).get("label_names")
        return list(names) if names else None

    @_Computed
    def preprocess(self) -> Preprocess:
        """An image model's own transform, from a Pillow image to a `(3, height, width)` tensor.

        It has `mean`, `std` and `size`, from which to build an augmentation for training.
        """
        return preprocess_of(self.config, self._repository)

    @classmethod
    def _create(cls, config: ModelConfig) -> Model:
        """The model of this family that the config describes."""
        return cls(config)

    @classmethod
    def _with_classes(cls, options: Options, num_classes: int) -> Config:
        """The config of the same model with another head."""
        raise ArgumentError(
            f"A {cls.__name__} takes no num_classes. "
            "Put a head of your own on its forward_features."
        )

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError as error:
            if name not in _INSTEAD:
                raise
            raise AttributeError(f"{error}. {_INSTEAD[name]}") from None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # A pickle of version 1 has only the folder.
        if "_generation_config" not in state and self.folder is not None:
            with suppress(OSError):
                self._generation_config = (self.folder / GENERATION).read_bytes()

    def _opened_from(self, repository: Repository) -> None:
        """Note where the model's files are, before its weights load."""
        self._repository = repository.with_companions()

    def _fit_to(self, names: Collection[str]) -> None:
        """Settle what only the names of the weights can tell, before they load."""

    def _own_name(self, key: str) -> str:
        """The model's name for a key of a published file."""
        return key

    def _current_config(self) -> Config:
        """`config`, with what the user may have changed since, such as the head."""
        return dict(self.config)


@published_names.register
def _published_names(model: Model) -> PublishedNames:
    return PublishedNames(model._HEAD, model._TRANSPOSED)


@origin.register
def _origin(model: Model) -> Origin:
    architecture = next(iter(model._current_config().get("architectures") or ()), None)
    if (source := model._repository) is None:
        return Origin(architecture=architecture)
    if source.hub_name is not None:
        return Origin(source.hub_name, source.folder.name, architecture)
    return Origin(str(source.gguf or source.folder), None, architecture)


def repository_of(model: Model) -> Repository | None:
    """Where `load` found the model's files."""
    return model._repository


def generation_config_of(model: Model) -> Config:
    """The generation_config.json that the model was loaded with, or an empty one."""
    return parse_json(model._generation_config or b"{}", (model.folder or Path()) / GENERATION)
