"""The error for a source that does not fit: everything that differs, and the likely fix."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from nove.errors import MismatchError
from nove.store.load.match import Match, Misfit
from nove.store.load.source import Source
from nove.store.outline import printable
from nove.store.patterns import join, nearest

_MOST_LINES = 40  # of each kind; the error's lists have every name
_SAMPLE = 500


def mismatch_error(
    source: Source,
    prefix: str,
    counts: tuple[int, int],
    match: Match,
    misfits: Sequence[Misfit],
) -> MismatchError:
    """The error to raise, given the prefix that was dropped and both sides' numbers of names."""
    kinds = [
        [(misfit.kind, misfit.name, misfit.detail) for misfit in misfits],
        [("missing", name, "") for name in match.missing],
        [("unexpected", name, "") for name in match.unexpected],
    ]
    width = max((len(name) for _, name, _ in kinds[0][:_MOST_LINES]), default=0)
    sizes = f"{source._kind}: {counts[0]} tensors, store: {counts[1]}"
    lines = [f"{source.label} does not fit this store ({sizes})."]
    for rows in kinds:
        for kind, name, detail in rows[:_MOST_LINES]:
            lines.append(f"  {kind:<11}  {printable(name):<{width}}  {detail}".rstrip())
        if len(rows) > _MOST_LINES:
            lines.append(f"  and {len(rows) - _MOST_LINES} more like these")
    fixes = [*_fixes_for_names(prefix, match), *_fixes_for_values(match, misfits)]
    lines.append(" ".join(["Nothing was loaded.", *fixes]))
    mismatched = [misfit.name for misfit in misfits]
    return MismatchError("\n".join(lines), match.missing, match.unexpected, mismatched)


def _literal(value: object) -> str:
    """Strings, and lists and dicts of them, as Python source."""
    return json.dumps(value)


def _extra_prefix(longer: Sequence[str], shorter: Collection[str]) -> tuple[int, str]:
    """The prefix whose removal turns most of `longer` into `shorter`, after how many it turns."""
    votes: Counter[str] = Counter()
    for name in longer[:: len(longer) // _SAMPLE + 1]:
        for dot in re.finditer(r"\.", name[:_SAMPLE]):
            if name[dot.end() :] in shorter:
                votes[name[: dot.start()]] += 1
    return max(((n, prefix) for prefix, n in votes.items()), key=lambda v: v[0], default=(0, ""))


def _fixes_for_names(prefix: str, match: Match) -> Iterator[str]:
    drops, to_drop = _extra_prefix(match.unexpected, set(match.missing))
    adds, to_add = _extra_prefix(match.missing, set(match.unexpected))
    if drops and drops >= adds:
        if match.filled:  # which a prefix would leave behind
            option = f"rename={_literal({f'^{re.escape(to_drop)}[.]': ''})}"
        else:
            option = f"prefix={_literal(join(prefix, to_drop))}"
        yield f"The keys have {_literal(to_drop + '.')} in front: use transfer(..., {option})."
    elif adds:
        yield f"The keys fit a part of this store: use store[{_literal(to_add)}].transfer(...)."
    elif near := _near_miss(match):
        old, new = near
        rule = _literal({f"^{re.escape(old)}$": new})
        yield f"If {_literal(old)} means {_literal(new)}, use transfer(..., rename={rule})."
    elif match.filled and (match.missing or match.unexpected):
        yield "To load the rest, use transfer with skip=[...] or strict=False."
    elif not match.filled:
        yield "No name is on both sides: check prefix, rename and skip."


def _near_miss(match: Match) -> tuple[str, str] | None:
    for name in match.missing[:5]:
        if near := nearest(name, match.unexpected):
            return near, name
    return None


def _fixes_for_values(match: Match, misfits: Sequence[Misfit]) -> Iterator[str]:
    transposed = [misfit.name for misfit in misfits if misfit.transposed]
    if transposed:
        rule = f"{{{_literal(transposed[0])}: lambda w: w.T}}"
        others = f", and so for {len(transposed) - 1} more" if len(transposed) > 1 else ""
        yield f"To transpose, use transfer(..., convert={rule}){others}."
        yield "Square weights of such layers need it too, though their shapes cannot show that."
    wrong = {m.name for m in misfits if m.kind == "wrong shape" and not m.transposed}
    if wrong and len(patterns := _covering(wrong, match)) <= 8:
        skip = _literal(patterns[0] if len(patterns) == 1 else patterns)
        yield f"To keep a new head, use transfer(..., skip={skip})."
    elif wrong:
        yield "So many shapes differ that the model may be configured for another size."
    if any(misfit.kind == "overflow" for misfit in misfits):
        yield "Give the model a wider dtype first."
    if any(misfit.kind == "tied" for misfit in misfits):
        yield "Untie the tensors, or leave one of the names out of the source."


def _covering(wrong: set[str], match: Match) -> list[str]:
    """Patterns for the wrong names and those tied to them: the parent, where all of it is wrong."""
    names = [name for group in match.filled if not wrong.isdisjoint(group) for name in group]
    good = [name for group in match.filled if wrong.isdisjoint(group) for name in group]
    needed = {name[: dot.start()] for name in good for dot in re.finditer(r"\.", name)}
    parents = {name: name.rpartition(".")[0] for name in names}
    return list(dict.fromkeys(p if p and p not in needed else n for n, p in parents.items()))
