"""`Tokenizer`: texts and conversations as a model's inputs, in transformers' spelling."""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from nove.autograd.tensor import Tensor
from nove.backend.arguments import flag, is_whole, whole_number
from nove.errors import ArgumentError, DTypeError
from nove.models.base import Model, repository_of
from nove.models.hub import TOKENIZER_FILES
from nove.models.tokenizers import batches, tokenizer_config
from nove.models.tokenizers.answers import find_answers
from nove.models.tokenizers.batches import IGNORED, Encoding, Row
from nove.models.tokenizers.codec import LibraryTokenizer, Truncation, check_text
from nove.models.tokenizers.templates import Message, check_template
from nove.models.tokenizers.tokenization import (
    SETTINGS,
    Tokenization,
    assigned_tokenizer,
    find_tokenization,
    read_tokenization,
)
from nove.models.tokenizers.world import VOCABULARY

_PADDINGS = False, True, "longest", "max_length"
_TRUNCATIONS = False, True, "longest_first", "only_first", "only_second"
_SIDES = "right", "left"
_NO_LIMIT = 10**9  # transformers writes 1e30 as the model_max_length of a model that has none


def _one_of(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ArgumentError(f"{name} must be one of {choices}, not {value!r:.80}.")


class _Special:
    """The attribute `eos_token` or the like: a special token's text, or None."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, tokenizer: Tokenizer | None, owner: type | None = None) -> Any:
        return self if tokenizer is None else tokenizer._tokenization.specials.get(self.name)

    def __set__(self, tokenizer: Tokenizer, text: str) -> None:
        if not isinstance(text, str) or tokenizer._tokenization.id_of(text) is None:
            raise ArgumentError(f"{text!r:.80} is not one token. Call add_tokens first.")
        known = tokenizer._tokenization
        tokenizer._tokenization = known._replace(specials={**known.specials, self.name: text})


def _special_id(name: str) -> Any:
    def get(tokenizer: Tokenizer) -> int | None:
        return tokenizer._tokenization.id_of(getattr(tokenizer, name))

    def set_(tokenizer: Tokenizer, id_: int) -> None:
        id_ = whole_number(f"{name}_id", id_, 0, len(tokenizer) - 1)
        setattr(tokenizer, name, tokenizer.convert_ids_to_tokens(id_))

    return property(get, set_, doc=f"The id of `{name}`, or None.")


class Tokenizer:
    """Turns texts and conversations into a model's inputs. A text model has its own, `tokenizer`.

    `source` is a folder, a Hub name, a file, or a tokenizer of `tokenizers` or transformers.

    >>> import tokenizers
    >>> words = tokenizers.CharBPETokenizer()
    >>> words.train_from_iterator(["a cat sat on a mat"], min_frequency=1, show_progress=False)
    >>> tokenizer = nove.models.Tokenizer(words)
    >>> tokenizer(["a cat sat", "a mat"], padding=True)["attention_mask"]
    [[1, 1, 1], [1, 1, 0]]
    """

    # So that setting one of transformers' other options, such as `add_eos_token`, is an error.
    __slots__ = ("_as_read", "_gives_segments", "_tokenization", *SETTINGS)

    bos_token, eos_token, pad_token, mask_token = _Special(), _Special(), _Special(), _Special()
    cls_token, sep_token, unk_token = _Special(), _Special(), _Special()
    bos_token_id, eos_token_id = _special_id("bos_token"), _special_id("eos_token")
    pad_token_id, mask_token_id = _special_id("pad_token"), _special_id("mask_token")
    cls_token_id, sep_token_id = _special_id("cls_token"), _special_id("sep_token")
    unk_token_id = _special_id("unk_token")

    model_max_length: int | None
    """The length that `truncation=True` cuts to, if there is one."""
    padding_side: str
    """Where padding goes: "right" or "left"."""
    truncation_side: str
    """The end of a text that truncation cuts off."""

    def __init__(self, source: object) -> None:
        self._tokenization = read_tokenization(source, {})
        options = self._tokenization.options
        limit = options.get("model_max_length")
        self.model_max_length = limit if is_whole(limit, 1, _NO_LIMIT) else None
        self.padding_side = options.get("padding_side") or "right"
        self.truncation_side = options.get("truncation_side") or "right"
        self._gives_segments = tokenizer_config.gives_segments(options)
        self._as_read: tuple[object, ...] = ()

    def _state(self) -> tuple[object, ...]:
        return self._tokenization, *(getattr(self, name) for name in SETTINGS)

    def __len__(self) -> int:
        return self._tokenization.tokenizer.size

    def __repr__(self) -> str:
        return f"Tokenizer({len(self):,} tokens, {dict(self._tokenization.specials)})"

    def __call__(
        self,
        text: str | Iterable[Any],
        text_pair: str | Iterable[Any] | None = None,
        *,
        add_special_tokens: bool = True,
        padding: bool | Literal["longest", "max_length"] = False,
        truncation: bool | Literal["longest_first", "only_first", "only_second"] = False,
        max_length: int | None = None,
        stride: int = 0,
        is_split_into_words: bool = False,
        pad_to_multiple_of: int | None = None,
        return_tensors: Literal["pt", "np"] | None = None,
        return_offsets_mapping: bool = False,
        return_overflowing_tokens: bool = False,
    ) -> Encoding:
        """`input_ids`, `attention_mask` and BERT's `token_type_ids`, for one text or for several.

        With `return_tensors` they are `(texts, length)` tensors, and otherwise lists.
        The keywords are transformers'. An overflow comes as more rows, which overlap by `stride`.
        """
        _one_of("padding", padding, _PADDINGS)
        _one_of("return_tensors", return_tensors, (None, "pt", "np"))
        words, special = flag("is_split_into_words", is_split_into_words), add_special_tokens
        if max_length is not None and not truncation and padding != "max_length":
            raise ArgumentError('max_length needs truncation=True or padding="max_length".')
        single, inputs = _inputs(text, text_pair, words)
        cut = self._truncation(truncation, max_length, stride)
        found = self._tokenization.tokenizer.encode_all(inputs, special, words, cut)
        parts = [(n, row) for n, first in enumerate(found) for row in (first, *first.overflowing)]
        parts = parts if return_overflowing_tokens else list(enumerate(found))
        rows: list[dict[str, Any]] = [
            {"input_ids": row.ids, "attention_mask": [1] * len(row.ids)}
            | ({"token_type_ids": row.type_ids} if self._gives_segments else {})
            | ({"offset_mapping": row.offsets} if return_offsets_mapping else {})
            | ({"overflow_to_sample_mapping": n} if return_overflowing_tokens else {})
            for n, row in parts
        ]
        if padding or return_tensors:
            if not padding and len({len(row["input_ids"]) for row in rows}) > 1:
                raise ArgumentError("The texts have different lengths, so pass padding=True.")
            length = self._limit(max_length) if padding == "max_length" else None
            multiple = pad_to_multiple_of if padding else None
            result = self.pad(rows, max_length=length, pad_to_multiple_of=multiple)
        else:
            result = Encoding({name: [row[name] for row in rows] for name in rows[0]})
        if isinstance(self._tokenization.tokenizer, LibraryTokenizer):
            length = result["input_ids"].shape[1] if padding else 0
            result._words = [self._beside(row.word_ids, length) for _, row in parts]
            result._sequences = [self._beside(row.sequence_ids, length) for _, row in parts]
        if return_tensors == "np":
            result.update({name: value.numpy() for name, value in result.items()})
        elif return_tensors is None:
            for name, value in result.items():
                value = value.tolist() if padding else value
                result[name] = value[0] if single and not return_overflowing_tokens else value
        return result

    def _limit(self, max_length: int | None) -> int:
        if max_length is None and self.model_max_length is None:
            raise ArgumentError("This tokenizer knows no limit to the length, so pass max_length.")
        return whole_number("max_length", max_length or self.model_max_length, 1)

    def _truncation(self, how: object, max_length: int | None, stride: int) -> Truncation | None:
        _one_of("truncation", how, _TRUNCATIONS)
        if not how:
            return None
        _one_of("truncation_side", side := self.truncation_side, _SIDES)
        strategy = "longest_first" if how is True else str(how)
        return Truncation(
            self._limit(max_length), whole_number("stride", stride, 0), strategy, side
        )

    def _beside(self, values: list[int | None], length: int) -> list[int | None]:
        blank: list[int | None] = [None] * (length - len(values))
        return blank + values if self.padding_side == "left" else values + blank

    def pad(
        self,
        rows: Sequence[Row] | Row,
        *,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
    ) -> Encoding:
        """Dicts with `input_ids` as one batch of tensors. Use it as a DataLoader's `collate_fn`.

        Each row grows to `max_length`, or else to the longest. Padding has an `attention_mask` of
        0 and, where `labels` are lists of whole numbers, a label of -100.
        """
        _one_of("padding_side", self.padding_side, _SIDES)
        if isinstance(rows, Mapping):  # what a call gave for several texts
            rows = [dict(zip(rows, row, strict=True)) for row in zip(*rows.values(), strict=True)]
        filler = next((n for n in (self.pad_token_id, self.eos_token_id) if n is not None), 0)
        length = None if max_length is None else whole_number("max_length", max_length, 1)
        multiple = whole_number("pad_to_multiple_of", pad_to_multiple_of or 1, 1)
        return batches.pad(rows, filler, length, multiple, self.padding_side == "left")

    def pack(self, rows: Iterable[Row], length: int) -> list[dict[str, list[int]]]:
        """Join whole rows into fewer, of at most `length` tokens, for a decoder to train on.

        The results have `input_ids`, `labels` and `position_ids`, which start again with each
        text so that none attends to another. A row without `labels` is learnt whole.
        """
        return batches.pack(rows, length)

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """The token ids of one text."""
        return self._tokenization.tokenizer.encode(check_text(text), add_special_tokens)

    def decode(self, ids: Sequence[int] | Tensor, skip_special_tokens: bool = False) -> str:
        """The text of one row of token ids."""
        codec = self._tokenization.tokenizer
        return codec.decode(self._checked(ids), specials=not skip_special_tokens)

    def batch_decode(self, rows: Iterable[Any], skip_special_tokens: bool = False) -> list[str]:
        """The text of each row of token ids."""
        return [self.decode(row, skip_special_tokens) for row in rows]

    def convert_ids_to_tokens(self, ids: int | Sequence[int] | Tensor) -> Any:
        """A token as the vocabulary spells it, or a list for several ids."""
        tokens = [self._library.library.id_to_token(n) for n in self._checked(ids)]
        return tokens[0] if is_whole(ids) else tokens

    def convert_tokens_to_ids(self, tokens: str | Iterable[str]) -> Any:
        """The id of a token, or a list of those of several. An unknown one gets `unk_token_id`."""
        if not isinstance(tokens, str):
            return [self.convert_tokens_to_ids(token) for token in tokens]
        found = self._library.library.token_to_id(tokens)
        return self.unk_token_id if found is None else found

    def _checked(self, ids: Any) -> list[int]:
        values = np.atleast_1d(ids.tolist() if isinstance(ids, Tensor) else ids)
        if values.size and (values.ndim != 1 or values.dtype.kind not in "iu" or values.min() < 0):
            raise ArgumentError(f"Expected one row of token ids, none negative, not {ids!r:.80}.")
        return values.tolist()

    @property
    def _library(self) -> LibraryTokenizer:
        if not isinstance(codec := self._tokenization.tokenizer, LibraryTokenizer):
            raise ArgumentError("This needs a tokenizer.json, and not RWKV's World vocabulary.")
        return codec

    def add_tokens(self, tokens: str | Iterable[str], special_tokens: bool = False) -> int:
        """Grow the vocabulary, and give the number of new tokens.

        Then call `model.resize_token_embeddings(len(tokenizer))`, if the model has fewer rows.
        """
        texts = [check_text(text) for text in ([tokens] if isinstance(tokens, str) else tokens)]
        size, grown = len(self), LibraryTokenizer(self._library.source, "The tokenizer")
        with grown.changing() as inner:  # a copy, since a pipeline may be using the other
            (inner.add_special_tokens if special_tokens else inner.add_tokens)(texts)
        self._tokenization = self._tokenization._replace(tokenizer=grown)
        return len(self) - size

    @property
    def chat_template(self) -> str | None:
        """The Jinja text that writes a conversation. Set it for a model that came without one."""
        return self._tokenization.template

    @chat_template.setter
    def chat_template(self, template: str) -> None:
        check_template(template)
        self._tokenization = self._tokenization.with_template(template)

    def apply_chat_template(
        self,
        messages: Sequence[Message],
        tools: Sequence[Mapping[str, Any]] | None = None,
        *,
        add_generation_prompt: bool = False,
        tokenize: bool = True,
        return_dict: bool = True,
        return_tensors: Literal["pt", "np"] | None = None,
        **keywords: Any,
    ) -> Any:
        """A conversation as the model reads it: as text, or with `tokenize` as a call's result.

        Without `return_dict`, that is its `input_ids` alone. The template gets `tools`, which are
        JSON schemas, and any other `keywords`.
        """
        if odd := keywords.keys() & inspect.signature(self.__call__).parameters:
            raise ArgumentError(f"For {min(odd)}, pass tokenize=False and then call the tokenizer.")
        keywords |= {"tools": tools, "add_generation_prompt": add_generation_prompt}
        text = self._tokenization.render(messages, **keywords)
        if not tokenize:
            return text
        result = self(text, add_special_tokens=False, return_tensors=return_tensors)
        return result if return_dict else result["input_ids"]

    def encode_conversation(
        self,
        messages: Sequence[Message],
        tools: Sequence[Mapping[str, Any]] | None = None,
        *,
        max_length: int | None = None,
        **keywords: Any,
    ) -> dict[str, list[int]]:
        """A whole conversation's `input_ids`, and `labels` that are -100 outside the answers.

        An answer includes the token that ends its turn. One with `"weight": 0` has no labels.
        `max_length` cuts the end off. The other arguments are those of `apply_chat_template`.
        """
        known = self._tokenization
        specials = {*known.tokenizer.specials.values(), *known.specials.values()} - {""}
        write = partial(known.render, tools=tools, add_generation_prompt=False, **keywords)
        text, answers = find_answers(write, messages, specials)
        [row] = known.tokenizer.encode_all([check_text(text)], False, False, None)
        ids = row.ids[: None if max_length is None else whole_number("max_length", max_length, 1)]
        starts, ends = np.array(row.offsets[: len(ids)], np.int64).reshape(-1, 2).T
        learnt = np.zeros(len(ids), bool)
        for start, end in answers:
            learnt |= (start < ends) & (starts < end)
        if not learnt.any():
            where = f" in its first {max_length} tokens" if answers else ""
            raise ArgumentError(f'The conversation has no answer by the role "assistant"{where}.')
        return {"input_ids": ids, "labels": np.where(learnt, ids, IGNORED).tolist()}


def _inputs(text: Any, pair: Any, words: bool) -> tuple[bool, list[Any]]:
    """Whether there is just one text, and a list of the texts or of their pairs."""

    def listed(given: Any) -> tuple[bool, list[Any]]:
        if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
            single, texts = True, [given]
        else:
            texts = list(given)
            single = words and all(isinstance(word, str) for word in texts)
            texts = [texts] if single else texts
        if words and any(isinstance(each, str) or not isinstance(each, Iterable) for each in texts):
            raise DTypeError("With is_split_into_words, a text is a list of words.")
        return single, [[*map(check_text, each)] if words else check_text(each) for each in texts]

    single, texts = listed(text)
    if not texts:
        raise ArgumentError("There are no texts to tokenize.")
    if pair is None:
        return single, texts
    if len(pairs := listed(pair)[1]) != len(texts):
        raise ArgumentError(f"There are {len(texts)} texts, and {len(pairs)} in text_pair.")
    return single, list(zip(texts, pairs, strict=True))


def tokenizer_of(model: Model) -> Tokenizer:
    """The tokenizer of the model's files, made to fit the model's inputs and its context."""
    if repository_of(model) is None:
        raise AttributeError(
            "This model came from no folder, so it has no tokenizer until you set model.tokenizer."
        )
    try:
        made = Tokenizer(find_tokenization(model, None))
    except FileNotFoundError as error:  # for `hasattr`
        raise AttributeError(f"This model has no tokenizer: {error}") from None
    limits = made.model_max_length, getattr(model, "context_length", None)
    made.model_max_length = min(filter(None, limits), default=None)
    made._gives_segments &= "token_type_ids" in inspect.signature(model.forward).parameters
    made._as_read = made._state()
    return made


def has_new_tokenizer(model: Model) -> bool:
    """Whether the user has changed the model's `Tokenizer`, or has given it one."""
    given = assigned_tokenizer(model)
    return isinstance(given, Tokenizer) and given._state() != given._as_read


def tokenizer_files(model: Model) -> dict[str, bytes]:
    """The files of the model's tokenizer by name, to save beside it. Empty if it has none."""
    given, repository = assigned_tokenizer(model), repository_of(model)
    if given is not None or (repository is not None and repository.gguf is not None):
        return _files(find_tokenization(model, None), given)
    # Files that were never read are copied, so that a save needs no extra and refuses none.
    found = {name: repository.read(name) for name in TOKENIZER_FILES} if repository else {}
    return {name: data for name, data in found.items() if data is not None}


def _files(known: Tokenization, given: object) -> dict[str, bytes]:
    """`given` is the tokenizer whose attributes the user may have set, if there is one."""
    # The tokenizer.json has all the added tokens by now.
    stale = "added_tokens_decoder", "name_or_path", "special_tokens_map_file", "tokenizer_file"
    options = {name: value for name, value in known.options.items() if name not in stale}
    options |= known.specials
    options |= {name: value for name in SETTINGS if (value := getattr(given, name, None))}
    files = {VOCABULARY: known.tokenizer.source}
    if isinstance(known.tokenizer, LibraryTokenizer):
        files = {"tokenizer.json": known.tokenizer.source}
        options.setdefault("tokenizer_class", "PreTrainedTokenizerFast")
    if known.template is not None and not known.template_for_tools():
        files["chat_template.jinja"] = known.template.encode()
        options.pop("chat_template", None)
    text = json.dumps(options, indent=2, ensure_ascii=False) + "\n"
    return files | {"tokenizer_config.json": text.encode()}
