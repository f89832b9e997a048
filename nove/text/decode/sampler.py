"""From logits to the next token: penalties, bias, a mask, and the draw."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable
from math import inf

import numpy as np
from numpy.typing import NDArray

from nove.backend.random import current_stream
from nove.errors import ArgumentError, DTypeError
from nove.text.decode.settings import Logits, Settings


class Sampler:
    """One generation's draws, after the tokens `seen`, of which `generated` count as output."""

    def __init__(self, settings: Settings, seen: Iterable[int], generated: Iterable[int]) -> None:
        self._settings, self._seen, self._generated = settings, set(seen), Counter(generated)
        self._bias = dict(settings["logit_bias"] or {})
        self.seed = settings["seed"]
        if self.seed is None and (settings["temperature"] or settings["sampler"]):
            self.seed = current_stream().branch() % 2**32  # short enough to type
        self._random = np.random.default_rng(self.seed or 0)

    def draw(self, logits: Logits, allowed: NDArray[np.bool_] | None = None) -> int:
        """The next token, from among those `allowed`. It counts towards later penalties."""
        scores = self._adjusted(logits)
        if allowed is not None:
            scores[~allowed] = -inf
        token = int(scores.argmax())
        if scores[token] == -inf:
            raise ArgumentError("No token is left to draw: logit_bias bans all that may come next.")
        if (function := self._settings["sampler"]) is not None:
            token = _checked(function(scores.copy(), self._random), scores)
        elif self._settings["temperature"]:
            tokens, weights = _candidates(scores, self._settings)
            edges = weights.cumsum()
            token = int(tokens[edges.searchsorted(self._random.random() * edges[-1], "right")])
        self._seen.add(token)
        self._generated[token] += 1
        return token

    def _adjusted(self, logits: Logits) -> Logits:
        scores, settings = logits.copy(), self._settings
        if (penalty := settings["repetition_penalty"]) != 1:
            seen = np.fromiter(self._seen, np.int64)
            scores[seen] *= np.where(scores[seen] < 0, penalty, 1 / penalty)
        presence, frequency = settings["presence_penalty"], settings["frequency_penalty"]
        if (presence or frequency) and self._generated:
            scores[list(self._generated)] -= presence + frequency * np.array(
                [*self._generated.values()]
            )
        if self._bias:
            with np.errstate(over="ignore"):  # a bias below float32's range is a ban
                scores[list(self._bias)] += list(self._bias.values())
        return scores


def _checked(choice: object, scores: Logits) -> int:
    if not hasattr(choice, "__index__"):
        raise DTypeError(f"A sampler must return a token id, not {choice!r:.80}.")
    token = operator.index(choice)
    if not 0 <= token < len(scores) or scores[token] == -inf:
        raise ArgumentError(f"The sampler chose token {token}, which is banned or does not exist.")
    return token


def _candidates(scores: Logits, settings: Settings) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """The tokens that top-k and then top-p leave, and their probabilities up to a factor."""
    tokens = _highest(scores, settings["top_k"] or len(scores))
    with np.errstate(over="ignore"):
        gaps = scores[tokens].astype(np.float64) - scores.max()
        weights = np.exp(gaps / settings["temperature"])
    if (share := settings["top_p"] or 1) < 1:
        edges = np.sort(weights)[::-1].cumsum()
        kept = _highest(weights, int(edges.searchsorted(share * edges[-1])) + 1)
        tokens, weights = tokens[kept], weights[kept]
    return tokens, weights


def _highest(values: NDArray[np.floating], count: int) -> NDArray[np.intp]:
    """The places of the `count` highest values, unsorted. Of equal ones, the first are taken."""
    if count >= len(values):
        return np.arange(len(values))
    edge = np.partition(values, -int(count))[-int(count)]
    above, level = np.flatnonzero(values > edge), np.flatnonzero(values == edge)
    return np.concatenate([above, level[: count - len(above)]])
