"""Output that follows a grammar or a JSON schema. llguidance finds the tokens that may follow."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nove.backend.arguments import is_real
from nove.backend.extras import require
from nove.errors import ArgumentError, NoveError
from nove.models.tokenizers.codec import Codec
from nove.text.decode.settings import Settings

_LONGEST = 1_000_000  # characters of a grammar or a schema
_EXACT, _INT64 = 2**53, 2**63
# Free whitespace would let a model go on for ever between two values.
_JSON_STYLE = {"whitespace_pattern": " ?"}


class Constraint:
    """How far one generation has come in its grammar."""

    def __init__(self, matcher: Any, size: int) -> None:
        self._matcher, self._size = matcher, size

    def allowed(self) -> NDArray[np.bool_]:
        """For each token, whether it may come next."""
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        return np.unpackbits(bits, count=self._size, bitorder="little").view(np.bool_)

    def accept(self, token: int) -> bool:
        """Go on by one token, and say whether the grammar lets nothing more follow."""
        self._matcher.consume_token(token)
        self._check()
        return self._matcher.is_stopped()

    def _check(self) -> None:
        if self._matcher.is_error():
            why = self._matcher.get_error().partition("\n<state>")[0]
            hint = " It must not spell a special token." if "forced bytes" in why else ""
            raise NoveError(f"The grammar cannot go on: {why:.1000}.{hint}")


class Grammars:
    """The maker of constraints for one vocabulary of `size` tokens."""

    def __init__(self, tokenizer: Codec, size: int, ends: Sequence[int]) -> None:
        self._tokenizer, self._size, self._ends = tokenizer, size, ends

    @cached_property
    def _vocabulary(self) -> Any:
        if not self._ends:
            raise ArgumentError("A grammar needs an end token: set the config's eos_token_id.")
        library, source = require("llguidance", "grammar"), self._tokenizer.for_llguidance()
        try:
            return library.LLTokenizer(_without_metaspace(source), eos_token=list(self._ends))
        except ValueError as error:
            raise ArgumentError(f"llguidance cannot use this tokenizer: {error}") from None

    def constraint(self, settings: Settings, begins_text: bool = False) -> Constraint | None:
        """The constraint that the settings ask for, at its start.

        With `begins_text`, the output follows no text, so SentencePiece would drop its first space.
        """
        name = "grammar" if settings["json_schema"] is None else "json_schema"
        if (given := settings.get(name)) is None:
            return None
        library = require("llguidance", "grammar")
        try:
            compiled = _compile(library, name, given)
        except (ValueError, TypeError, RecursionError) as error:
            raise _refusal(name, error) from None
        if begins_text and self._tokenizer.adds_space:
            compiled = _after_a_space(compiled)
        matcher = library.LLMatcher(self._vocabulary, compiled, log_level=0)
        if matcher.is_error():
            raise _refusal(name, matcher.get_error())
        return Constraint(matcher, self._size)


def _without_metaspace(source: Any) -> Any:
    """A tokenizer.json whose decoder is Metaspace, as T5's is, in steps that llguidance knows."""
    if not isinstance(source, str) or '"Metaspace"' not in source:
        return source
    parts = json.loads(source)
    if (decoder := parts["decoder"] or {}).get("type") != "Metaspace":
        return source

    def replace(old: str, new: str) -> dict[str, Any]:
        return {"type": "Replace", "pattern": {"String": old}, "content": new}

    steps = [replace(decoder["replacement"], " "), {"type": "ByteFallback"}]
    parts["decoder"] = {"type": "Sequence", "decoders": steps}
    # It encodes the text that a grammar forces, which must keep its spaces and gain none.
    parts["normalizer"], parts["pre_tokenizer"] = replace(" ", decoder["replacement"]), None
    return json.dumps(parts)


def _after_a_space(compiled: str) -> str:
    is_json = compiled.lstrip().startswith("{")
    first, *rest = json.loads(compiled)["grammars"] if is_json else [{"lark_grammar": compiled}]
    outer = {"lark_grammar": 'start: " " @output'}
    return json.dumps({"grammars": [outer, first | {"name": "output"}, *rest]})


def _refusal(name: str, why: object) -> ArgumentError:
    forms = 'GBNF, like root ::= "a" | "b", or Lark, like start: "a" | "b"'
    advice = f"\nWrite it in {forms}." if name == "grammar" else ""
    return ArgumentError(f"The {name} cannot be used: {why!s:.1000}{advice}")


def _compile(library: Any, name: str, given: object) -> str:
    text = given.removeprefix("\ufeff") if isinstance(given, str) else json.dumps(given)
    if len(text) > _LONGEST:
        raise ValueError(f"it is over the limit of {_LONGEST:,} characters.")
    if name == "grammar":
        return library.grammar_from("gbnf", text)
    _check_numbers(json.loads(text))
    return library.LLMatcher.grammar_from_json_schema(text, defaults=_JSON_STYLE)


def _check_numbers(value: object, keyword: str = "") -> None:
    """Refuse a bound or a constant that llguidance, which holds it as a float64, would change."""
    in_constant = keyword in ("const", "enum")
    if isinstance(value, dict):
        for key, item in value.items():
            # llguidance's integers end where int64's do, so such a bound holds anyway.
            loose = key == "maximum" and is_real(item, _INT64 - 1)
            if not (loose and value.get("type") == "integer"):
                _check_numbers(item, keyword if in_constant else key)
    elif isinstance(value, list):
        for item in value:
            _check_numbers(item, keyword)
    elif isinstance(value, int | float) and abs(value) >= _EXACT:
        rounded = isinstance(value, int) and (abs(value) >= _INT64 or float(value) != value)
        inclusive = in_constant or keyword in ("minimum", "maximum")
        if (inclusive and rounded) or keyword in ("exclusiveMinimum", "exclusiveMaximum"):
            raise ValueError(
                f"{keyword} has {value}, and whole numbers are exact only up to 2**53. Use a "
                "smaller number, or a string with a pattern."
            )
