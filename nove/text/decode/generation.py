"""Feeding a state, and generating from it. All checks come before any change."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from nove.errors import ArgumentError, NoveError
from nove.text.decode.engine import Engine, Prompt, Text
from nove.text.decode.jobs import Read, Steps
from nove.text.decode.sampler import Sampler
from nove.text.decode.settings import Logits, Settings
from nove.text.decode.transcript import Transcript
from nove.text.results import Completion, Usage
from nove.text.state import State


def check_fits(engine: Engine, count: int, what: str, advice: str = "") -> None:
    """Refuse more tokens than the context holds."""
    if (limit := engine.model.context_length) is not None and count > limit:
        raise ArgumentError(f"{what} {count} tokens, and the context holds {limit}.{advice}")


def check_not_empty(state: State, tokens: Sequence[int]) -> None:
    """Refuse a prompt after which there are no logits to go on from."""
    if not tokens and not state._unread and state._logits is None:
        raise ArgumentError("The prompt is empty: the model needs at least one token to go on.")


def feed_steps(
    engine: Engine, state: State, text: Text, each: Callable[[Logits], None] | None = None
) -> Steps[State]:
    """Add a text to the state. `each` is shown the logits after each of its tokens."""
    engine.check_has_sessions()
    tokens = engine.encode(text, start=not state._tokens)
    check_not_empty(state, tokens)
    check_fits(engine, len(state._tokens) + len(tokens), "The session would have")

    def steps() -> Steps[State]:
        if each is not None:
            yield Read(state)
        state._tokens += tokens
        yield Read(state, each)
        return state

    return steps()


def warm_up_steps(engine: Engine) -> Steps[None]:
    """Read one token. That shows up damage that no checksum covered, and compiles the kernels."""
    state = State("")
    state._tokens += engine.begin(state, [0])
    yield Read(state)


def is_chat(prompt: object) -> bool:
    """Whether a prompt is a list of messages."""
    return isinstance(prompt, list | tuple) and bool(prompt) and isinstance(prompt[0], Mapping)


def check_chat_settings(prompt: object, given: Settings) -> None:
    """Refuse a call whose settings for the chat template would go unused."""
    for name in ("tools", "template_options"):
        if given.get(name) and not is_chat(prompt):
            raise ArgumentError(f"{name} is for the chat template, so give a list of messages.")


class Generation:
    """One checked request to generate.

    With `resume`, the state's tokens are replaced by the `opening` ones and the messages.
    """

    def __init__(
        self,
        engine: Engine,
        state: State,
        prompt: Prompt,
        settings: Settings,
        resume: bool,
        opening: Sequence[int] = (),
    ) -> None:
        self._began, self._state = time.perf_counter(), state
        self._before = len(state._tokens)
        tokens, earlier = _read_prompt(engine, state, prompt, settings)
        self._prompt_tokens, self._kept = len(tokens), len(state._tokens)
        tokens = engine.begin(state, tokens)
        if resume and is_chat(prompt) and tokens:
            tokens = [*opening, *tokens]
            self._kept = state._shared_with(tokens)
            tokens = tokens[self._kept :]
        check_not_empty(state, tokens)
        self._new, sequence = tokens, state._tokens[: self._kept] + tokens
        verb = "lower" if settings["keep_last"] else "set"
        advice = f" To drop its beginning, {verb} keep_last."
        check_fits(engine, len(sequence) + 1, "The prompt and one new token make", advice)
        for token in settings["logit_bias"] or {}:
            engine.check_token(token)
        context = engine.model.context_length
        free = None if context is None else context - len(sequence)
        self._limit = min(filter(None, [free, settings["max_tokens"]]), default=None)
        stops = [stop] if isinstance(stop := settings["stop"], str) else list(stop or ())
        self._ends = set(engine.tokenization.ends)
        self._plain_ends = self._ends - engine.tokenization.tokenizer.specials.keys()
        self._transcript = Transcript(engine.tokenization.tokenizer, sequence, stops)
        self._constraint = engine.grammars.constraint(settings, bool(state._for_encoder))
        self._sampler = Sampler(settings, sequence, earlier)

    def steps(self) -> Steps[Completion]:
        """Read the prompt, then draw and read in turn. The last token stays unread."""
        state, transcript = self._state, self._transcript
        self._check_undisturbed(self._before)
        state._rewind(self._kept)
        state._tokens += self._new
        start, pieces = len(state._tokens), []
        reason: Literal["stop", "length"] | None = None
        yield Read(state)
        prompt_seconds, count = time.perf_counter() - self._began, 0
        while reason is None:
            self._check_undisturbed(start + count)
            token, complete = self._draw()
            count += 1
            pieces.append("" if token in self._plain_ends else transcript.add(token))
            if complete or transcript.stopped or count == self._limit:
                pieces[-1] += transcript.finish()
                reason = "stop" if complete or transcript.stopped else "length"
            yield pieces[-1]
            if reason is None:
                yield Read(state)
        seconds, prompt = time.perf_counter() - self._began, self._prompt_tokens
        usage = Usage(prompt, count, prompt + count, seconds, prompt_seconds)
        return Completion("".join(pieces), state._tokens[start:], reason, usage, self._sampler.seed)

    def _draw(self) -> tuple[int, bool]:
        """Append the next token, and say whether it ends the text."""
        state, constraint = self._state, self._constraint
        assert state._logits is not None
        token = self._sampler.draw(state._logits, constraint.allowed() if constraint else None)
        complete = constraint is not None and constraint.accept(token)
        state._generated.append(len(state._tokens))
        state._tokens.append(token)
        return token, complete or token in self._ends

    def _check_undisturbed(self, length: int) -> None:
        if len(self._state._tokens) != length:
            raise NoveError("The session was used while this stream was open; give each a clone.")


def _read_prompt(
    engine: Engine, state: State, prompt: Any, settings: Settings
) -> tuple[list[int], list[int]]:
    """The prompt's tokens, and the model's earlier ones if the penalties count them."""
    if is_chat(prompt):
        encode = partial(engine.encode, start=False, whole=True)
        tokens = encode(engine.chat_prompt(prompt, settings))
        answers = (turn.get("content") or "" for turn in prompt if turn["role"] == "assistant")
        earlier = (token for answer in answers for token in encode(answer))
    else:
        tokens = engine.encode(prompt, start=not state._tokens)
        earlier = (state._tokens[index] for index in state._generated)
    counted = list(earlier) if settings["penalize_earlier"] else []
    return tokens[-int(settings["keep_last"] or 0) :], counted
