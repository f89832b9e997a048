"""Tokens into pieces of text that are safe to show at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nove.models.tokenizers.codec import Codec

_BROKEN = "\ufffd"
_LOOK_BACK = 16  # tokens


class _Unit(NamedTuple):
    """A character, or a special token, which is spelt in stop strings and never shown."""

    shown: str
    spelt: str


class Transcript:
    """The text of one generation. It holds back half a character, and what may become a stop.

    A token's text can depend on the one before, as a leading space does, so new tokens are decoded
    behind a few old ones, at first those that end the prompt.
    """

    def __init__(self, tokenizer: Codec, prompt: Sequence[int], stops: Sequence[str]) -> None:
        self._decode, self._specials = tokenizer.decode, tokenizer.specials
        spelt = [stop for stop in stops if any(text in stop for text in self._specials.values())]
        self._stops = stops, spelt  # to look for in each field of the units
        self._old = _whole_tail(tokenizer, prompt)
        self._new: list[int] = []
        self._taken = len(self._decode(self._old))
        self._held: list[_Unit] = []
        self.stopped = False

    def add(self, token: int) -> str:
        """The text that this token settles."""
        if token in self._specials:
            return self._release([_Unit("", self._specials[token])], final=False)
        self._new.append(token)
        window = self._decode(self._old + self._new)
        whole = window.rstrip(_BROKEN)
        fresh = whole[self._taken :]
        self._taken += len(fresh)
        if fresh and whole == window:
            self._old, self._new = self._new, []
            self._taken = len(self._decode(self._old))
        return self._release([_Unit(char, char) for char in fresh], final=False)

    def finish(self) -> str:
        """What was held back, now that nothing follows."""
        if self.stopped:
            return ""
        rest = self._decode(self._old + self._new)[self._taken :]
        return self._release([_Unit(char, char) for char in rest], final=True)

    def _release(self, fresh: list[_Unit], final: bool) -> str:
        units = self._held + fresh
        found, undecided = list[int](), [len(units)]
        for field, stops in enumerate(self._stops):
            text = "".join(unit[field] for unit in units)
            places = [place for place, unit in enumerate(units) for _ in unit[field]]
            found += [places[text.index(stop)] for stop in stops if stop in text]
            if not final:
                undecided += places[_undecided_from(text, stops) :][:1]
        self.stopped, end = bool(found), min(found or undecided)
        self._held = units[end:]
        return "".join(unit.shown for unit in units[:end])


def _undecided_from(text: str, stops: Sequence[str]) -> int:
    for start in range(len(text)):
        if any(stop.startswith(text[start:]) for stop in stops):
            return start
    return len(text)


def _whole_tail(tokenizer: Codec, prompt: Sequence[int]) -> list[int]:
    """The fewest last tokens that spell whole characters, or none."""
    for count in range(1, _LOOK_BACK + 1):
        text = tokenizer.decode(prompt[-count:])
        if text and _BROKEN not in text:
            return list(prompt[-count:])
    return []
