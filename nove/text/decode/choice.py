"""Ranking given continuations by their perplexity."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nove.backend.arguments import is_whole
from nove.errors import ArgumentError
from nove.text.decode.engine import Engine, Text
from nove.text.decode.generation import check_fits, check_not_empty
from nove.text.decode.jobs import Read, Steps
from nove.text.decode.settings import Logits
from nove.text.results import Choice
from nove.text.state import State


def choose_steps(
    engine: Engine, state: State, prompt: Text, choices: Sequence[str], calibrate: bool
) -> Steps[list[Choice]]:
    """Rank what may follow the state and the prompt, the lowest perplexity first."""
    if not isinstance(choices, list | tuple) or not all(isinstance(c, str) for c in choices):
        raise ArgumentError(f"choices must be a list of strings, not {choices!r:.80}.")
    texts, start = list(choices), not state._tokens
    tokens = engine.begin(state, engine.encode(prompt, start))
    check_not_empty(state, tokens)
    if state._for_encoder:  # an answer is a text of its own
        endings = [engine.encode(choice, start=False, whole=True) for choice in texts]
    else:
        endings = [_ending(engine, prompt, tokens, choice, start) for choice in texts]
    if not endings or not all(endings):
        raise ArgumentError("choose needs at least one choice, and none may be empty.")
    longest = len(state._tokens) + len(tokens) + max(map(len, endings))
    check_fits(engine, longest, "The prompt and the longest choice make")
    blank = State("")
    blank._tokens += engine.begin(blank, [_start_token(engine)]) if calibrate else []

    def steps() -> Steps[list[Choice]]:
        state._tokens += tokens
        ranked = []
        for position, (text, ending) in enumerate(zip(texts, endings, strict=True)):
            total = yield from _log_probability(state, ending)
            usual = (yield from _log_probability(blank, ending)) if calibrate else 0.0
            with np.errstate(over="ignore"):
                perplexity = float(np.exp((usual - total) / len(ending)))
            ranked.append(Choice(text, position, perplexity, total))
        return sorted(ranked, key=lambda choice: choice.perplexity)

    return steps()


def _ending(engine: Engine, prompt: Text, tokens: list[int], choice: str, start: bool) -> list[int]:
    """A choice's tokens as they are in the whole text, unless one there straddles the join."""
    if isinstance(prompt, str) and prompt:
        joined = engine.encode(prompt + choice, start)
        if joined[: len(tokens)] == tokens:
            return joined[len(tokens) :]
    return engine.encode(choice, start=False)


def _start_token(engine: Engine) -> int:
    """What stands for no prompt: the token that begins a text, or that ends the one before."""
    for token in engine.model.config.get("bos_token_id"), *engine.tokenization.ends:
        if token is not None and is_whole(token, 0, engine.model.vocab_size - 1):
            return token
    raise ArgumentError("Calibration needs the config's bos_token_id or eos_token_id.")


def _log_probability(state: State, tokens: list[int]) -> Steps[float]:
    terms: list[float] = []

    def score(logits: Logits) -> None:
        shifted = logits - logits.max(1, keepdims=True)
        chosen = shifted[np.arange(len(logits)), tokens[len(terms) : len(terms) + len(logits)]]
        terms.extend((chosen - np.log(np.exp(shifted).sum(1))).tolist())

    yield Read(state)
    assert state._logits is not None
    score(state._logits[None])
    if len(tokens) > 1:
        branch = state.clone()
        branch._tokens += tokens[:-1]
        yield Read(branch, score)
    return sum(terms)
