"""Reading a CSV file that has a header, with the standard library."""

from __future__ import annotations

import csv
import gzip
import io
import itertools
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nove.errors import ArgumentError

GAPS = frozenset(["", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"])
_BOOLS = {"true": True, "false": False}
_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas"}  # names hold the first least often
# For each decimal mark. Digits that begin with a zero are a code, and 1.234 may be a thousand.
_NUMBER = {
    mark: re.compile(rf"(?ai)[-+]?(?!0\d+$)((\d+([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf)")
    for mark in ".,"
}
_FRACTION = {mark: re.compile(rf"-?(?![1-9]\d?\d?[{mark}]\d\d\d$)\d*[{mark}]\d+") for mark in ".,"}


class Cells(NamedTuple):
    """A column as it is written."""

    texts: list[str]
    decimal_mark: str

    def first_text(self) -> int | None:
        """The first row that holds neither a number nor a gap."""
        others = itertools.filterfalse(_NUMBER[self.decimal_mark].fullmatch, self.texts)
        text = next((text for text in others if text.lower() not in GAPS), None)
        return None if text is None else self.texts.index(text)

    def as_text(self) -> list[str | None]:
        """Only an empty cell is a gap here: "NA" is also a country."""
        return [text or None for text in self.texts]

    def as_values(self) -> Any:
        """Whole numbers, floats, bools or text."""
        texts = [text.lower() for text in self.texts]
        present = [text for text in texts if text not in GAPS]
        if all(text in _BOOLS for text in present):
            return [_BOOLS.get(text) for text in texts]
        if self.first_text() is None:
            kind = int if all(text.lstrip("-+").isdigit() for text in present) else float
            with suppress(OverflowError, ValueError):  # so many digits are an identifier
                numbers = np.array([kind(text.replace(",", ".")) for text in present], kind)
                if len(present) == len(texts):
                    return numbers
                each = iter(numbers.tolist())
                return [None if text in GAPS else next(each) for text in texts]
        return self.as_text()


def read_csv(path: Path) -> list[tuple[str, Cells]]:
    """Each column with its name, but for empty ones and the index that pandas or R writes."""
    text = _text(path)
    header = re.search(r'(?:"[^"]*"|[^\r\n])+', text)
    unquoted = re.sub('"[^"]*"', "", header[0] if header else "")
    separator = next((each for each in _SEPARATORS if each in unquoted), ",")
    rows = _rows(path, text, separator)
    mark = "," if separator == ";" and (_shows(",", rows) or not _shows(".", rows)) else "."
    columns = []
    for place, (name, *texts) in enumerate(zip(*rows, strict=True), 1):
        if name:
            columns.append((name, Cells(texts, mark)))
        elif columns and any(texts):
            raise ArgumentError(f"Column {place} of {path} has values but no name. Give it one.")
    return columns


def _text(path: Path) -> str:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            return file.read()
    except (UnicodeDecodeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ArgumentError(
            f"{path} is neither Parquet nor CSV in UTF-8: {error}. Save it as 'CSV UTF-8', or "
            "read it with pandas and pass the DataFrame."
        ) from None


def _rows(path: Path, text: str, separator: str) -> list[list[str]]:
    """The header and the rows, without the empty ones that a spreadsheet leaves around them."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[list[str]] = []
    end = 0
    try:
        for fields in reader:
            row = [field.strip() for field in fields]
            width = len(rows[0]) if rows else len(row)
            if any(row):
                if len(row) != width:
                    raise csv.Error(
                        f"split at {_SEPARATORS[separator]}, it has {len(row)} fields, and the "
                        f"header has {width}"
                    )
                rows.append(row)
                end = len(rows)
            elif rows and row and len(row) == width:
                rows.append(row)
    except csv.Error as error:
        raise ArgumentError(f"Line {reader.line_num} of {path} is not CSV: {error}.") from None
    return rows[:end]


def _shows(mark: str, rows: list[list[str]]) -> bool:
    """Whether some cell is a number in which `mark` can only be the decimal mark."""
    return any(map(_FRACTION[mark].fullmatch, itertools.chain.from_iterable(rows[1:])))
