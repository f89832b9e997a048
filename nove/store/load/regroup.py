"""Rules of `convert` that split and join tensors, such as "*.qkv -> *.q, *.k, *.v".

A rule's names are known from its text, so a load is matched before anything is read.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from nove.autograd.modes import no_grad
from nove.autograd.tensor import Tensor, array_of, wrap
from nove.backend.dtypes import BY_NUMPY, Array
from nove.errors import ArgumentError, DTypeError, MismatchError, StoreError
from nove.store.load.source import Source, TensorInfo, read_array
from nove.store.patterns import hint

ARROW = "->"


def is_rule(key: object) -> bool:
    """Whether a key of `convert` splits or joins, and is not a pattern."""
    return isinstance(key, str) and ARROW in key


def regroup(
    source: Source, keys: dict[str, str], rule: str, function: Callable[..., Any]
) -> tuple[Source, dict[str, str]]:
    """The source after one rule, and its key for each name."""
    calls = list(_calls(rule, keys))
    taken = {name for call in calls for name in call.inputs}
    kept = {name: key for name, key in keys.items() if name not in taken}
    made: dict[str, _Call] = {}
    for call in calls:
        if absent := [name for name in call.inputs if name not in keys]:
            raise MismatchError(
                f"convert's rule {rule!r} needs {absent[0]!r}, which {source.label} lacks. "
                "Nothing was loaded.",
                missing=absent,
            )
        inputs = tuple(keys[name] for name in call.inputs)
        outputs = tuple(f"{name} from {rule}" for name in call.outputs)
        for name, key in zip(call.outputs, outputs, strict=True):
            if name in kept:
                raise MismatchError(
                    f"convert's rule {rule!r} makes {name!r}, which is there already. "
                    "Nothing was loaded.",
                    mismatched=[name],
                )
            kept[name], made[key] = key, _Call(inputs, outputs)
    return _Regrouped(source, made, function), kept


class _Call(NamedTuple):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def _calls(rule: str, names: Iterable[str]) -> Iterator[_Call]:
    """Each use of the rule. What a `*` stood for, and the rest of a name, go to every pattern."""
    sides = [[pattern.strip() for pattern in side.split(",")] for side in rule.split(ARROW)]
    patterns = [pattern for side in sides for pattern in side]
    if len(sides) != 2 or not all(patterns) or len({each.count("*") for each in patterns}) > 1:
        raise ArgumentError(
            f'convert\'s rule {rule!r} must be like "*.qkv -> *.q, *.k, *.v", with the same '
            "number of * in each name."
        )
    fillings: dict[tuple[str, ...], None] = {}
    for pattern in sides[0]:
        regex = re.compile("(.*?)".join(map(re.escape, pattern.split("*"))) + r"((?:\..*)?)")
        fillings |= {found.groups(): None for found in map(regex.fullmatch, names) if found}
    if not fillings:
        raise StoreError(f"convert's rule {rule!r} matches nothing.{hint(sides[0][0], names)}")
    for filling in fillings:
        yield _Call(*(tuple(_fill(pattern, filling) for pattern in side) for side in sides))


def _fill(pattern: str, filling: tuple[str, ...]) -> str:
    return "".join(map("".join, zip(pattern.split("*"), filling, strict=True)))


class _Regrouped(Source):
    def __init__(
        self, source: Source, made: dict[str, _Call], function: Callable[..., Any]
    ) -> None:
        super().__init__([*source, *made], source.label)
        self.omitted, self._kind, self._live = source.omitted, source._kind, source._live
        self._source, self._made, self._function = source, made, function
        self._latest: dict[str, Array] = {}

    def info(self, name: str) -> TensorInfo:
        if name not in self._made:
            return self._source.info(name)
        array = self.read(name)  # only the function knows
        return TensorInfo(array.shape, BY_NUMPY[array.dtype])

    def read(self, name: str) -> Any:
        if name not in self._made:
            return self._source.read(name)
        if name not in self._latest:
            self._latest = self._run(self._made[name])
        return self._latest[name]

    def _run(self, call: _Call) -> dict[str, Array]:
        inputs = [wrap(read_array(self._source, key).copy()) for key in call.inputs]
        with no_grad():
            result = self._function(*inputs)
        results = list(result) if isinstance(result, list | tuple) else [result]
        if len(results) != len(call.outputs) or not all(isinstance(r, Tensor) for r in results):
            kinds = ", ".join(type(each).__name__ for each in results[:10])
            raise DTypeError(
                f"convert must give {len(call.outputs)} tensors for {call.outputs[0]}, "
                f"and gave ({kinds})."
            )
        return {key: array_of(t).copy() for key, t in zip(call.outputs, results, strict=True)}

    def verify(self, names: Iterable[str]) -> None:
        needed = (self._made[name].inputs if name in self._made else [name] for name in names)
        self._source.verify(key for keys in needed for key in keys)
