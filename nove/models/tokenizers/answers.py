"""Finding the assistant's answers in a conversation as its chat template writes it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

from nove.errors import ArgumentError
from nove.models.tokenizers.templates import MARKS, Message

Span: TypeAlias = tuple[int, int]

_STAND_IN = "\ufdd2"  # a noncharacter, which no text holds


def find_answers(
    write: Callable[..., str], messages: Sequence[Message], specials: Collection[str]
) -> tuple[str, list[Span]]:
    """The conversation's text, and where each answer is, with the token that ends its turn.

    `write(messages, **keywords)` renders the template. `specials` are the special tokens' texts.
    """
    text = write(messages)
    _check_calls_written(write, messages, text)
    if (marked := write(messages, mark_answers=True)) != text:
        return text, _between_marks(marked, text)
    longest_first = sorted(specials, key=len, reverse=True)
    ending = re.compile(rf"(\s*({'|'.join(map(re.escape, longest_first))}))?" if specials else "")
    turns = (n for n, message in enumerate(messages) if message["role"] == "assistant")
    # OpenAI's files give an answer that is only context a weight of 0.
    wanted = [n for n in turns if messages[n].get("weight") != 0]
    spans = [_answer(write, messages, n, text, ending) for n in wanted]
    for n, message in enumerate(messages):
        if message["role"] == "tool":  # some templates put its result within the assistant's turn
            changed = write([*messages[:n], {**message, "content": _STAND_IN}, *messages[n + 1 :]])
            if any(start <= _shared(text, changed) < end for start, end in spans):
                raise _unclear(n - 1)
    return text, spans


def _check_calls_written(write: Callable[..., str], messages: Sequence[Message], text: str) -> None:
    if any(message.get("tool_calls") for message in messages):
        without = [{**message, "tool_calls": None} for message in messages]
        try:
            unused = write(without) == text
        except ArgumentError:
            unused = False
        if unused:
            raise ArgumentError(
                "The chat template leaves tool_calls out. Write each call in its message's content."
            )


def _unclear(turn: int) -> ArgumentError:
    return ArgumentError(
        f"Cannot tell where the chat template puts the answer in message {turn}. Put "
        "{% generation %} and {% endgeneration %} around the answers in the template."
    )


def _between_marks(marked: str, text: str) -> list[Span]:
    """The spans of a template that has `{% generation %}` blocks."""
    places = [found.start() - n for n, found in enumerate(re.finditer(f"[{MARKS}]", marked))]
    if re.sub(f"[{MARKS}]", "", marked) != text:
        raise ArgumentError("The chat template changes the text of its {% generation %} blocks.")
    return list(zip(places[::2], places[1::2], strict=True))


def _answer(
    write: Callable[..., str],
    messages: Sequence[Message],
    turn: int,
    text: str,
    ending: re.Pattern[str],
) -> Span:
    """An answer is the part of the text that changes when it is replaced.

    Comparing the text with that of the turns so far would not do, since many templates write the
    last turn differently from the others.
    """
    earlier, stand_in = messages[:turn], {"role": "assistant", "content": _STAND_IN}
    try:
        before, found, after = write([*earlier, stand_in, *messages[turn + 1 :]]).partition(
            _STAND_IN
        )
        end = len(text) - _shared(text[::-1], after[::-1])
    except ArgumentError:  # the template checks that a tool's result follows a call
        before, found, _ = write([*earlier, stand_in]).partition(_STAND_IN)
        so_far = write(messages[: turn + 1]).rstrip()
        end, ending = len(so_far) if text.startswith(so_far) else -1, re.compile("")
    start = _shared(text, before)
    if not found or end < start:
        raise _unclear(turn)
    # The model also writes whatever comes between the prompt and the answer's own words.
    if earlier and text.startswith(prompt := write(earlier, add_generation_prompt=True)):
        start = min(start, len(prompt))
    ended = ending.match(text, end)
    assert ended is not None
    return start, ended.end()


def _shared(one: str, other: str) -> int:
    """The length of the start that two texts have in common."""
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071
