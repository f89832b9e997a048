"""What the subcommands share: exit codes, and printing that a file's names cannot subvert."""

from __future__ import annotations

import argparse
import json
import math
import shutil
import sys
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from nove.backend.trees import map_leaves
from nove.store.outline import printable

OK, FOUND, ERROR = range(3)

Run: TypeAlias = Callable[[argparse.Namespace], int]
Add: TypeAlias = Callable[[str, Run], argparse.ArgumentParser]


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    """Offer `--json`."""
    parser.add_argument("--json", action="store_true", help="print JSON")


def one_line(text: str) -> str:
    """`text` with its lines joined and its control characters escaped."""
    return printable(" ".join(line.strip() for line in text.split("\n")))


def complain(message: str) -> None:
    """Print one line on standard error."""
    print(f"nove: {one_line(message)}", file=sys.stderr)


def _strict(value: Any) -> Any:
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def print_json(data: Any) -> None:
    """Print strict JSON, in which NaN and the infinities are "nan", "inf" and "-inf"."""
    print(json.dumps(map_leaves(_strict, data), indent=2))


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Print rows in aligned columns."""
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            cell + " " * (most - _width(cell)) for cell, most in zip(row, widths, strict=True)
        )
        print("  ".join(padded).rstrip())


def print_wide_table(rows: Sequence[Sequence[str]]) -> None:
    """A table that a terminal gets in parts that fit it, each beginning with the first column."""
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
    first, *columns = zip(*rows, strict=True)
    parts = [[first]]
    for column in columns:
        widths = [max(_width(one_line(cell)) for cell in each) for each in (*parts[-1], column)]
        if sum(widths) + 2 * len(parts[-1]) > room and parts[-1][1:]:
            parts.append([first])
        parts[-1].append(column)
    for position, part in enumerate(parts):
        print(end="\n" * bool(position))
        print_table(list(zip(*part, strict=True)))


def _width(text: str) -> int:
    """How many of a terminal's columns the text takes."""
    shown = (char for char in text if not unicodedata.combining(char))
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in shown)


def size_text(count: float) -> str:
    """A number of bytes, for people."""
    for unit in "bytes", "kB", "MB", "GB":
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"
