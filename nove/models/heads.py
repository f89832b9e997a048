"""Which head a model has: the one that its config names, or one that the caller chooses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from typing import ClassVar, NamedTuple

from nove.autograd.tensor import Tensor
from nove.backend.arguments import whole_number
from nove.errors import ArgumentError, DTypeError
from nove.models.base import Model
from nove.models.config import Config, ModelConfig, Options
from nove.models.text_model import TextModel

# The names of transformers' pipelines.
FEATURES, IMAGES = "feature-extraction", "image-classification"
TEXTS, TOKENS = "text-classification", "token-classification"
ANSWERS, MASKS = "question-answering", "fill-mask"

_SUFFIXES = {
    FEATURES: ("Model", "ForNextSentencePrediction"),
    IMAGES: ("ForImageClassification",),
    TEXTS: ("ForSequenceClassification",),
    TOKENS: ("ForTokenClassification",),
    ANSWERS: ("ForQuestionAnswering",),
    MASKS: ("ForMaskedLM", "ForPreTraining"),
}
"""How the names of transformers' classes end. A model is saved as the first."""
_CLASSIFIERS = IMAGES, TEXTS, TOKENS
_KEPT = "nove_head"
"""The option by which a config keeps a pre-training head, which is otherwise left off."""
HEAD_OPTIONS = "id2label", "label2id", "num_labels", "_num_labels", "problem_type", _KEPT
_MOST_CLASSES = 10_000_000


def count_classes(options: Options, least: int = 1) -> int:
    """The number of labels in a config of transformers."""
    named = options.values.get("id2label") is not None
    count = len(options.section("id2label").values) if named else 2
    return options.size("num_labels", count if count >= least else 2, least)


def label_options(labels: Iterable[str] | int) -> Config:
    """The options of transformers for classes with these names, or for so many with none."""
    if isinstance(labels, int):
        labels = (f"LABEL_{number}" for number in range(labels))
    id2label = {str(number): label for number, label in enumerate(labels)}
    return {"id2label": id2label, "label2id": {label: int(n) for n, label in id2label.items()}}


def _saved_head(options: Options) -> str | None:
    """The head whose weights the checkpoint says that it has."""
    match options.values.get("architectures"):
        case [str(name), *_]:
            return next((head for head, ends in _SUFFIXES.items() if name.endswith(ends)), "other")
    return None


class Backbone(Model):
    """The encoder of a family of transformers. Under a head, it is a child of another model."""

    _NAME: ClassVar[str]
    """How the names of the family's classes in transformers begin."""
    _CHILD: ClassVar[str]
    """Its name under a head."""
    _HEADS: ClassVar[Mapping[str, object]]
    """The heads that it can have. `num_classes` gives the first."""
    _PARTS: ClassVar[str] = r"(embeddings|encoder|pooler)\..*"
    """A regex for its own names, and no head's."""

    num_features: int

    def forward_head(self, features: Tensor) -> Tensor:
        """The features as they are, since an encoder has no head."""
        return features

    @classmethod
    def _under(cls, head: str, config: ModelConfig) -> Model:
        """The encoder under this head."""
        raise NotImplementedError

    @classmethod
    def _create(cls, config: ModelConfig) -> Model:
        known = [cls._NAME + end for head in (FEATURES, *cls._HEADS) for end in _SUFFIXES[head]]
        advice = "; num_classes loads the encoder with a new head, or with none if it is 0"
        config.architecture(known, advice)
        head = _saved_head(config) or FEATURES
        if head == FEATURES or (head == MASKS and config.values.get(_KEPT) != MASKS):
            return cls(config)
        return cls._under(head, config)

    @classmethod
    def _with_head(cls, config: Mapping[str, object], head: str, classes: int | None) -> Config:
        """`config` for this head. With a number of `classes`, the old labels go."""
        stale = [_KEPT] if classes is None else HEAD_OPTIONS
        new: Config = {key: value for key, value in config.items() if key not in stale}
        new["architectures"] = [cls._NAME + _SUFFIXES[head][0]]
        if classes is not None and head in _CLASSIFIERS:
            new |= label_options(classes)
        return new | ({_KEPT: MASKS} if head == MASKS else {})

    def _own_name(self, key: str) -> str:
        return key.removeprefix(f"{self._CHILD}.")

    def _current_config(self) -> Config:
        return self._with_head(self.config, FEATURES, 0)


class HeadChoice(NamedTuple):
    """What the caller of `load` or `build` asks of the head."""

    name: str | None = None
    num_classes: int | None = None
    labels: tuple[str, ...] | None = None

    @classmethod
    def checked(cls, head: object, num_classes: object, labels: object) -> HeadChoice:
        """The choice that these arguments make."""
        if head is not None and not (isinstance(head, str) and head in _SUFFIXES):
            raise ArgumentError(f"head must be one of {', '.join(_SUFFIXES)}, not {head!r}.")
        count = None
        if num_classes is not None:
            count = whole_number("num_classes", num_classes, 0, _MOST_CLASSES)
        if labels is None:
            return cls(head, count)
        names = _checked_labels(labels)
        if count not in (None, len(names)):
            raise ArgumentError(f"num_classes is {count}, and there are {len(names)} labels.")
        return cls(head, len(names), names)

    def applied(self, family: type[Model], options: Options) -> tuple[Config, bool]:
        """The config of the chosen model, and whether the checkpoint's head is of no use to it."""
        count, saved = self.num_classes, _saved_head(options)
        if self.name is None and count is None:
            return dict(options.values), False
        is_decoder = issubclass(family, TextModel) and not issubclass(family, Backbone)
        if is_decoder and self.name == FEATURES and not count:
            return family._with_classes(options, 0), True
        head = self._head_for(family, saved)
        is_timms = "architecture" in options.values
        # Older checkpoints of masked language models name no architecture.
        is_new = count is not None or not (is_timms or head == (saved or MASKS))
        if head in _CLASSIFIERS and is_new and count is None:
            raise ArgumentError(
                f"The checkpoint has no {head} head, so give num_classes or labels for a new one."
            )
        if head not in _CLASSIFIERS and count is not None and (count or head != FEATURES):
            raise ArgumentError(f"num_classes and labels are for classifiers, not for {head}.")
        if issubclass(family, Backbone):
            config = family._with_head(options.values, head, (count or 0) if is_new else None)
        else:
            config = dict(options.values) if count is None else family._with_classes(options, count)
        if self.labels is not None:
            config |= {"label_names": list(self.labels)} if is_timms else label_options(self.labels)
        return config, is_new

    def _head_for(self, family: type[Model], saved: str | None) -> str:
        of_text = issubclass(family, TextModel)
        heads = [TEXTS if of_text else IMAGES]
        if issubclass(family, Backbone):
            heads = [*family._HEADS, FEATURES]
            if of_text and self.num_classes == 0 and self.name in (None, TEXTS, TOKENS):
                return FEATURES
        if self.name is None:
            return TOKENS if saved == TOKENS and saved in heads else heads[0]
        if self.name not in heads:
            raise ArgumentError(
                f"A {family.__name__} takes head={' or '.join(map(repr, heads))}, "
                f"not {self.name!r}."
            )
        return self.name


def _checked_labels(labels: object) -> tuple[str, ...]:
    if isinstance(labels, str | bytes | Set | Mapping) or not isinstance(labels, Iterable):
        raise DTypeError(
            f"labels must be a list of names in the order of the classes, not {labels!r:.100}."
        )
    names = tuple(labels)
    if odd := [name for name in names if not isinstance(name, str)]:
        raise DTypeError(f"labels must be strings, and {odd[0]!r:.100} is not. Use str on each.")
    if not names:
        raise ArgumentError("labels is empty. For a model with no head, give num_classes=0.")
    if len(set(names)) < len(names):
        [(name, times)] = Counter(names).most_common(1)
        raise ArgumentError(f"labels must name each class once, and has {name!r} {times} times.")
    return tuple(map(str, names))
