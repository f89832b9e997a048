"""The second stage of a load: from a source's keys to the store's names."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

from nove.errors import ArgumentError, MismatchError
from nove.store.load.source import Source
from nove.store.patterns import hint, join

Renaming: TypeAlias = Mapping[str, str] | Callable[[str], str]


def prefix_for_load(source: Source, store_name: str, names: Collection[str]) -> str:
    """The recorded root; for another writer, the store's name if only dropping it fits."""
    if source.root is not None:
        return source.root
    dropped = below(store_name, source)
    if len(dropped) < len(source):
        return ""
    fits_better = sum(name in names for name in dropped) > sum(key in names for key in source)
    return store_name if fits_better else ""


def prefix_for_transfer(source: Source, prefix: str | None) -> str:
    """The prefix that the caller means, with or without the name of the store it came from."""
    if prefix is None:
        return source.root or ""
    if not isinstance(prefix, str):
        raise ArgumentError(f"prefix must be a dotted name, not {prefix!r}.")
    prefix = prefix.removesuffix(".")
    meanings = [prefix, join(source.root or "", prefix)]
    if source._store_name is not None:
        meanings.append(f"{prefix}.".removeprefix(f"{source._store_name}.").removesuffix("."))
    for meaning in meanings:
        if not meaning or below(meaning, source):
            return meaning
    tops = ", ".join(map(repr, list(dict.fromkeys(k.split(".")[0] for k in source))[:10]))
    raise MismatchError(
        f"{source.label} has no key under the prefix {prefix!r}; its keys begin with {tops}."
        f"{hint(prefix, source)} Nothing was loaded.",
        unexpected=source,
    )


def below(prefix: str, keys: Collection[str]) -> dict[str, str]:
    """The keys under a dotted prefix, by what is left of each without it."""
    start = f"{prefix}." if prefix else ""
    return {key[len(start) :]: key for key in keys if key.startswith(start)}


def rename_keys(source: Source, prefix: str, rename: Renaming | None) -> dict[str, str]:
    """The source's key for each new name."""
    keys = below(prefix, source)
    if rename is None:
        return keys
    function = _substitutions(rename) if isinstance(rename, Mapping) else rename
    if not callable(function):
        raise ArgumentError("rename must be {regex: replacement} or a function of a name.")
    renamed: dict[str, str] = {}
    for old, key in keys.items():
        name = function(old)
        if not isinstance(name, str):
            raise ArgumentError(f"rename turned {old!r} into {name!r}; use skip to leave it out.")
        if renamed.setdefault(name, key) != key:
            raise MismatchError(
                f"rename turns both {renamed[name]!r} and {key!r} of {source.label} into "
                f"{name!r}. Nothing was loaded.",
                mismatched=[name],
            )
    return renamed


def _substitutions(rules: Mapping[str, str]) -> Callable[[str], str]:
    def substitute(name: str) -> str:
        for regex, replacement in rules.items():
            try:
                name = re.sub(regex, replacement, name)
            except re.error as error:
                raise ArgumentError(f"rename cannot apply the regex {regex!r}: {error}.") from None
        return name

    return substitute
