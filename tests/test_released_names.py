"""A program that was written against a release still finds its names, and can make its calls."""

from pathlib import Path

import pytest

from tests.released import find, parameters

RECORDS = sorted(Path(__file__).parent.glob("golden/*/public_names.tsv"))


def parsed(described):
    """`(kind, name, default)` for each parameter, with an empty default for a required one."""
    pairs = (item.split(" ", 1) for item in described)
    return [(kind, *rest.partition("=")[::2]) for kind, rest in pairs]


def broken_calls(old, new):
    """How the parameters `new` refuse or misread a call that `old` took."""
    old, new = parsed(old), parsed(new)
    kinds = {kind for kind, _, _ in new}
    by_place = [each for each in new if each[0] in ("positional", "either")]
    by_name = {each[1]: each for each in new if each[0] in ("either", "keyword")}
    required = {name for kind, name, default in new if not default and "*" not in kind}
    for place, (kind, name, default) in enumerate(old):
        if "*" in kind:
            yield from [] if kind in kinds else [f"{kind}{name} is gone"]
            continue
        placed = by_place[place] if kind != "keyword" and place < len(by_place) else None
        found = placed if kind == "positional" else by_name.get(name)
        if found is None:
            catchers = {"positional": {"*"}, "either": {"*", "**"}, "keyword": {"**"}}[kind]
            yield from [f"{name} is gone"] if placed or not catchers <= kinds else []
            continue
        required.discard(found[1])
        if kind == "either" and found is not placed:
            yield f"{name} has moved"
        # None may take over from a default, to mean that it is worked out.
        if default and found[2] not in (default, "None") and not (default == "..." and found[2]):
            yield f"the default of {name} was {default}"
    yield from (f"{name} is new and required" for name in sorted(required))


def faults(name, *notes):
    try:
        thing = find(name)
    except (AttributeError, ImportError):
        return ["it is gone"]
    found, old = [], []
    for note in notes:
        relation, other = note.split(" ", 1)
        if relation not in ("is", "extends"):
            old.append(note)
        elif not (thing is find(other) if relation == "is" else issubclass(thing, find(other))):
            found.append(f"not true: it {note}")
    if "called ()" in old:
        old.remove("called ()")
        found += broken_calls(old, parameters(thing))
    return found


@pytest.mark.parametrize("record", RECORDS, ids=lambda path: path.parent.name)
def test_every_name_is_there_and_takes_its_calls(record):
    rows = [line.split("\t") for line in record.read_text("utf-8").splitlines()]
    assert len(rows) > 1000
    found = [f"{row[0]}: {fault}" for row in rows for fault in faults(*row)]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (lambda a, b=1, d=0, *, c=2, e=3: 0, []),
        (lambda a, b=None, c=2: 0, []),
        (lambda a, *args, **kwargs: 0, []),
        (lambda a, b=1: 0, ["c is gone"]),
        (lambda x, b=1, *, c=2: 0, ["a is gone", "x is new and required"]),
        (lambda a, d=0, b=1, *, c=2: 0, ["b has moved"]),
        (lambda a, *, b=1, c=2: 0, ["b has moved"]),
        (lambda a, b, *, c=3: 0, ["the default of b was 1", "the default of c was 2"]),
        (lambda a, b=1, *, c=2, d: 0, ["d is new and required"]),
    ],
)
def test_what_counts_as_a_break(new, expected):
    assert list(broken_calls(parameters(lambda a, b=1, *, c=2: 0), parameters(new))) == expected


def test_a_missing_name_or_base_is_a_break():
    assert faults("nove:Tensor.absent") == faults("nove.absent:a") == ["it is gone"]
    assert faults("nove:Size", "extends builtins:list") == ["not true: it extends builtins:list"]
