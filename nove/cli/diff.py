"""`nove diff`."""

from __future__ import annotations

import argparse
import math
from typing import Any, NamedTuple

import numpy as np

from nove.backend.dtypes import Array, upcast_array
from nove.cli import targets
from nove.cli.output import FOUND, OK, Add, add_json_flag, print_json, print_table
from nove.errors import ArgumentError
from nove.store.files import reader
from nove.store.files.nested import nesting
from nove.store.load.rename import below

_PIECE = 1 << 20  # elements compared at a time, so that memory stays small


class _Difference(NamedTuple):
    name: str
    largest: float
    differing: int
    size: int


def add_commands(add: Add) -> None:
    """Add `diff`."""
    parser = add("diff", run)
    targets.add_storage_options(parser)
    parser.add_argument("first", type=targets.Location, help=targets.HELP)
    parser.add_argument("second", type=targets.Location, help="likewise")
    parser.add_argument("--atol", type=float, default=0, help="pass over differences up to this")
    parser.add_argument("--top", type=int, default=20, help="lines of each kind (default: 20)")
    add_json_flag(parser)


def run(options: argparse.Namespace) -> int:
    """Compare two models' names, shapes, dtypes and values. Exits with 1 if they differ."""
    if not options.atol >= 0 or options.top < 1:
        raise ArgumentError("--atol must be at least 0, and --top at least 1.")
    files = targets.open_weights(options.first), targets.open_weights(options.second)
    first, second = map(_tensors, files)
    shared = {
        name: (a.array(), second[name].array()) for name, a in first.items() if name in second
    }
    found = [
        _compare(name, a, b, options.atol) for name, (a, b) in shared.items() if a.shape == b.shape
    ]
    report: dict[str, Any] = {
        "only_in_first": [name for name in first if name not in second],
        "only_in_second": [name for name in second if name not in first],
        "shapes": {n: [a.shape, b.shape] for n, (a, b) in shared.items() if a.shape != b.shape},
        "dtypes": {
            n: [a.dtype.name, b.dtype.name] for n, (a, b) in shared.items() if a.dtype != b.dtype
        },
        "values": sorted((each for each in found if each.differing), key=lambda d: -d.largest),
        "other": _other_differences(files[0], files[1]),
    }
    equal = len(found) - len(report["values"])
    if options.json:
        print_json({**report, "values": [d._asdict() for d in report["values"]], "equal": equal})
    else:
        print_table(_rows(report, options.top))
        print(f"{equal} of {len(first.keys() | second.keys())} tensors have equal values.")
    return FOUND if any(report.values()) else OK


def _tensors(saved: reader.Saved) -> dict[str, reader.Stored]:
    """The checked tensors by name below the root, so that stores of any name can be compared."""
    reader.verify(saved.tensors.values())
    names = below(saved.notes.root or "", saved.tensors)
    return {name: saved.tensors[key] for name, key in names.items()}


def _other_differences(first: reader.Saved, second: reader.Saved) -> list[str]:
    """What two files hold beside their tensors."""
    differs = {
        "the nesting or the plain values": nesting(first) != nesting(second)
        or first.values.keys() != second.values.keys()
        or not all(_same(value, second.values[key]) for key, value in first.values.items()),
        "the frozen tensors that were left out": first.notes.omitted != second.notes.omitted,
    }
    return [what for what, found in differs.items() if found]


def _same(first: object, second: object) -> bool:
    """For plain values. NaN equals NaN, and a placeholder one for the same class."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.shape == second.shape and first.tobytes() == second.tobytes()
    return first == second if isinstance(first, set | frozenset) else repr(first) == repr(second)


def _compare(name: str, first: Array, second: Array, atol: float) -> _Difference:
    """NaN equals NaN, and is infinitely far from anything else."""
    first, second = first.reshape(-1), second.reshape(-1)
    largest, differing = 0.0, 0
    for start in range(0, first.size, _PIECE):
        a, b = (upcast_array(x[start : start + _PIECE]) for x in (first, second))
        unequal = (a != b) & ~(np.isnan(a) & np.isnan(b))
        with np.errstate(all="ignore"):
            gaps = np.abs(a[unequal].astype(np.promote_types(a.dtype, np.float64)) - b[unequal])
        gaps[np.isnan(gaps)] = math.inf
        gaps[gaps == 0] = 1  # unequal integers that are too large for float64 to tell apart
        largest = max(largest, float(gaps.max(initial=0)))
        differing += int((gaps > atol).sum())
    return _Difference(name, largest, differing, first.size)


def _rows(report: dict[str, Any], top: int) -> list[tuple[str, str, str]]:
    kinds = {
        "only in first": [(name, "") for name in report["only_in_first"]],
        "only in second": [(name, "") for name in report["only_in_second"]],
        "shape": [(name, f"{a} and {b}") for name, (a, b) in report["shapes"].items()],
        "dtype": [(name, f"{a} and {b}") for name, (a, b) in report["dtypes"].items()],
        "values": [
            (d.name, f"differ by up to {d.largest:.3g}, in {d.differing:,} of {d.size:,}")
            for d in report["values"]
        ],
        "other": [(what, "") for what in report["other"]],
    }
    rows = []
    for kind, entries in kinds.items():
        rest = [(f"and {len(entries) - top} more", "")] if entries[top:] else []
        rows += [(kind, *entry) for entry in entries[:top] + rest]
    return rows
