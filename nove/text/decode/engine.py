"""A model with its tokenizer: a prompt's tokens, one packed forward pass, and a fingerprint."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nove.autograd.autocast import casting
from nove.autograd.modes import no_grad
from nove.autograd.tensor import Tensor, array_of, stamp_of, wrap
from nove.backend import devices
from nove.backend.arguments import is_whole
from nove.backend.recorder import tuned_at_any_size
from nove.compiler.function import CompiledFunction
from nove.errors import ArgumentError, DTypeError, MismatchError
from nove.models.decoder import Decoder, LanguageModel
from nove.models.families.t5 import T5, decoded_features, encoded_keys
from nove.models.tokenizers.codec import Codec, check_text
from nove.models.tokenizers.templates import Message
from nove.models.tokenizers.tokenization import Tokenization
from nove.models.writer import describe
from nove.nn.lora.adapters import adapted_layers
from nove.store.files.format import checksum, digest
from nove.store.load.sources import PathLike
from nove.text.decode.constraints import Grammars
from nove.text.decode.eval_mode import for_evaluation
from nove.text.decode.kv_cache import KVCache, PackedCache
from nove.text.decode.settings import Logits, Settings
from nove.text.decode.step import next_logits
from nove.text.state import State, as_state

Text: TypeAlias = str | Sequence[int] | Tensor
Prompt: TypeAlias = Text | Sequence[Message]

_FREE_TRACES = 64  # there is one for each number of sequences and their buffers' capacities
_LONGEST_ENCODED = 8192  # tokens; an encoder holds a bias for each pair of them
_LEAD = "\0"  # it merges with nothing


class Chunk(NamedTuple):
    """The next `size` unread tokens of a state. The last `wanted` of them get logits."""

    state: State
    size: int
    wanted: int


class Engine:
    """What all the requests to one model share."""

    def __init__(self, model: LanguageModel, tokenization: Tokenization) -> None:
        self.model, self.tokenization = model, tokenization
        self.grammars = Grammars(tokenization.tokenizer, model.vocab_size, tokenization.ends)
        self._known: tuple[object, str] = None, ""
        self._frozen = False

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_next_logits"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "language" in state:  # a pickle of version 1
            self.tokenization = vars(self).pop("language")

    @property
    def device(self) -> devices.device:
        """Where the model is."""
        return next(self.model.parameters()).device

    def encode(self, text: Text, start: bool, whole: bool = False) -> list[int]:
        """The checked tokens of a text, which begins a sequence if `start`.

        Otherwise it continues one, and gains no leading space unless it is a chat's `whole` prompt.
        """
        if isinstance(text, str):
            check_text(text)
            tokenizer = self.tokenization.tokenizer
            ids = tokenizer.encode(text, start) if start or whole else _continuing(tokenizer, text)
            if max(ids, default=0) >= self.model.vocab_size:
                raise ArgumentError(
                    f"The tokenizer gave the id {max(ids)}, and the model knows only "
                    f"{self.model.vocab_size} tokens. Is it another model's tokenizer?"
                )
            return ids
        tokens: Any = text.tolist() if isinstance(text, Tensor | np.ndarray) else text
        if not isinstance(tokens, list | tuple | range):
            raise DTypeError(f"Expected text or a list of token ids, not {type(text).__name__}.")
        for token in tokens:
            self.check_token(token)
        return list(map(int, tokens))

    def check_token(self, token: object) -> None:
        """Refuse what is not one of the model's tokens."""
        if not is_whole(token, 0, self.model.vocab_size - 1):
            raise ArgumentError(
                f"{token!r:.80} is not a token id of this model, whose ids run from 0 to "
                f"{self.model.vocab_size - 1}."
            )

    def chat_prompt(self, messages: Sequence[Message], settings: Settings) -> str:
        """The messages as the model's template writes them."""
        keywords = {"tools": settings.get("tools"), **(settings.get("template_options") or {})}
        return self.tokenization.render(messages, **keywords)

    def begin(self, state: State, prompt: list[int]) -> list[int]:
        """The tokens that a prompt adds to a state: its own, or a decoder's start token."""
        if not isinstance(self.model, T5):
            return prompt
        if not 0 < len(prompt) <= _LONGEST_ENCODED:
            raise ArgumentError(
                f"The prompt has {len(prompt)} tokens, and a T5 takes 1 to {_LONGEST_ENCODED}."
            )
        state._for_encoder = prompt
        return [self.model.start_token_id]

    def check_has_sessions(self) -> None:
        """Refuse to keep a state from one prompt to the next, if the model cannot."""
        if isinstance(self.model, T5):
            raise ArgumentError(
                "A T5 has no sessions or states, since its encoder reads each prompt as a whole. "
                "Give generate the whole text as its prompt."
            )

    def freeze(self) -> None:
        """Promise that the model will never change."""
        self.fingerprint()
        self._frozen = True

    def fingerprint(self) -> str:
        """A digest of the config and the weights. It is computed again only if they changed."""
        if self._frozen:
            return self._known[1]
        with self.model.store.lock():
            tensors = self.model.store.state_dict()
            stamp = [(id(array_of(t)), *stamp_of(t)[1:]) for t in tensors.values()]
            if stamp != self._known[0]:
                self._known = stamp, _digest(self.model, tensors)
            return self._known[1]

    def check(self, state: State) -> None:
        """Refuse a state that the model, as it is now, did not make."""
        if state._model != self.fingerprint():
            raise MismatchError(
                f"This session is of another model ({state._model}, and this one is "
                f"{self.fingerprint()}): the config, weights, adapter, dtype or quantisation "
                "differ. Feed its tokens to a new session. For one that nove 0.1 saved with 4 "
                'bits, load the model with quant_scales="absmax".'
            )

    def fill(self, state: State, source: State | PathLike) -> None:
        """Make `state` a checked copy of another, or of a file's, on the model's device."""
        self.check_has_sessions()
        other = as_state(source)
        self.check(other)
        state._copy_from(other, self.device)

    def drop_stale(self, state: State) -> None:
        """Have the state read again if it has crossed the model's `short_context`, either way."""
        limit, cache = self.model.short_context, state._cache
        if limit is not None and cache.long != (len(state._tokens) > limit):
            cache.length, cache.long, state._logits = 0, not cache.long, None

    def forward(self, chunks: Sequence[Chunk]) -> list[Logits]:
        """Read all the chunks in one pass, and give each its logits. A failure changes none."""
        ids, positions, rows = list[int](), list[int](), list[int]()
        for state, count, wanted in chunks:
            start = state._cache.length
            ids += state._tokens[start : start + count]
            positions += range(start, start + count)
            rows += range(len(ids) - wanted, len(ids))
        caches, counts = [c.state._cache for c in chunks], [c.size for c in chunks]
        tokens, position_ids = self._row(ids), self._row(positions)
        one_more = all(c.state._unread == c.wanted == 1 for c in chunks) and all(positions)
        with no_grad(), casting({}), tuned_at_any_size():
            if one_more and isinstance(self.model, Decoder):
                logits = self._decode(tokens, position_ids, caches)
            else:
                self._run_encoder([chunk.state for chunk in chunks])
                cache = PackedCache(caches, counts, [len(c.state._tokens) for c in chunks])
                logits = self._prefill(tokens, position_ids, rows, cache)
                cache.commit()
        edges = accumulate((chunk.wanted for chunk in chunks), initial=0)
        return [logits[start:stop] for start, stop in pairwise(edges)]

    def _run_encoder(self, states: list[State]) -> None:
        for state in states:
            if isinstance(self.model, T5) and not state._cache.recurrent:
                prompt = self._row(list(state._for_encoder))
                state._cache.recurrent = encoded_keys(for_evaluation(self.model), prompt)

    def _row(self, values: list[int]) -> Tensor:
        return wrap(devices.move(np.array([values], np.int64), self.device))

    @cached_property
    def _next_logits(self) -> CompiledFunction:
        return CompiledFunction(next_logits, quiet=True, free_traces=_FREE_TRACES)

    def _decode(self, ids: Tensor, positions: Tensor, caches: list[KVCache]) -> Logits:
        lengths = wrap(np.array([cache.length for cache in caches], np.int64))
        buffers, states = [c.for_one_more() for c in caches], [c.recurrent for c in caches]
        logits, states = self._next_logits(self.model, ids, positions, lengths, buffers, states)
        found = devices.to_host(array_of(logits))
        for cache, own in zip(caches, states, strict=True):
            cache.advance(1, own)
        return found

    def _prefill(
        self, ids: Tensor, positions: Tensor, rows: list[int], cache: PackedCache
    ) -> Logits:
        model = for_evaluation(self.model)
        if isinstance(model, T5):
            hidden = decoded_features(model, ids, cache)[0]
        else:
            hidden = model.forward_features(ids, None, positions, cache)[0]
        if not rows:
            return np.empty((0, self.model.vocab_size), np.float32)
        hidden = hidden if len(rows) == len(hidden) else hidden[self._row(rows)[0]]
        return devices.to_host(array_of(model.forward_head(hidden).float()))


def _continuing(tokenizer: Codec, text: str) -> list[int]:
    """The text's tokens, without the space that SentencePiece would put before it."""
    if tokenizer.adds_space:
        lead, joined = tokenizer.encode(_LEAD, False), tokenizer.encode(_LEAD + text, False)
        if joined[: len(lead)] == lead:
            return joined[len(lead) :]
    return tokenizer.encode(text, False)


def _digest(model: LanguageModel, tensors: Mapping[str, Tensor]) -> str:
    config = {key: value for key, value in describe(model).items() if "dtype" not in key}
    scales = {path: layer.lora_B.scale for path, layer in adapted_layers(model).items()}
    return digest(
        {
            "config": json.dumps([config, scales], sort_keys=True, default=str),
            "tensors": [checksum(name, array_of(tensors[name])) for name in sorted(tensors)],
        }
    )
