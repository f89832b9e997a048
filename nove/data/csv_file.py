"""Reading a CSV file that has a header, with the standard library."""

from __future__ import annotations

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from nove.errors import ArgumentError

_GAPS = frozenset(["", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"])
_BOOLS = {"true": True, "false": False}


def read_csv(path: Path) -> dict[str, Any]:
    """The file's columns. Those with no name, such as the index that pandas writes, are dropped."""
    text = _text(path).lstrip("\r\n")
    header = re.sub('".*?"', "", text.partition("\n")[0])
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=max(",;\t", key=header.count),
        skipinitialspace=True,
        strict=True,
    )
    rows: list[list[str]] = []
    try:
        for row in filter(None, reader):
            if rows and len(row) != len(rows[0]):
                raise csv.Error(f"it has {len(row)} fields, and the header has {len(rows[0])}")
            rows.append(row)
    except csv.Error as error:
        raise ArgumentError(f"Line {reader.line_num} of {path} is not CSV: {error}.") from None
    columns: dict[str, Any] = {}
    for first, *cells in zip(*rows, strict=True):
        if (name := first.strip()) in columns:
            raise ArgumentError(f"{path} has two columns named {name!r}. It needs a header line.")
        if name:
            columns[name] = _typed([cell.strip() for cell in cells])
    return columns


def _text(path: Path) -> str:
    data = path.read_bytes()
    try:
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if wide else "utf-8-sig")
    except (UnicodeDecodeError, EOFError, OSError, zlib.error) as error:
        raise ArgumentError(f"{path} is neither Parquet nor CSV in UTF-8: {error}.") from None


def _typed(cells: Sequence[str]) -> Any:
    """Whole numbers, floats, bools or text. "NA" is a gap only among numbers: it is a country."""
    if not any("_" in cell for cell in cells):  # Python reads 2024_01 as a number
        for kind in int, float:
            with suppress(ValueError, OverflowError):
                return np.array(list(map(kind, cells)), kind)
        for read in int, float, lambda cell: _BOOLS[cell.lower()]:
            with suppress(ValueError, KeyError):
                return [None if cell.lower() in _GAPS else read(cell) for cell in cells]
    return [cell or None for cell in cells]
