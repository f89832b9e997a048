"""What a load did."""

from __future__ import annotations

from typing import NamedTuple

from nove.store.outline import printable

_SHOWN = 4


class LoadReport(NamedTuple):
    """The names below the root that a load or a transfer did and did not fill."""

    loaded: list[str]
    skipped: list[str]
    missing: list[str]
    """In the store but not the source."""
    unexpected: list[str]
    """In the source but not the store."""
    cast: list[str]
    """Those of `loaded` that had another dtype."""

    def __repr__(self) -> str:
        lines = []
        for kind, names in self._asdict().items():
            shown = [*map(printable, names[:_SHOWN]), *(["..."] if len(names) > _SHOWN else [])]
            lines.append(f"{kind:<10} {len(names):>5}  {', '.join(shown)}".rstrip())
        return "\n".join(lines)


class IncompatibleKeys(NamedTuple):
    """What `Module.load_state_dict` returns."""

    missing_keys: list[str]
    unexpected_keys: list[str]
