"""Each op's time, forward plus backward, beside PyTorch's at three sizes."""

import argparse
import importlib
import json
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, mean, median
from typing import Any

from benchmarks.sweep_cases import Case, Result, difference
from benchmarks.sweep_ops import SIZES, Family, families

LIBRARIES = "nove", "torch"
_LIMIT = 1.5
_OPS_AT_ONCE = 6  # their operands are all in memory together

Key = tuple[str, str]
"""An op's name and a size."""
Cell = dict[str, list[float]] | str
"""By library, a call's seconds in each round; or why the op was not timed."""
Rows = dict[str, dict[str, Cell]]
"""By op and size."""

_cases: dict[Key, Case] = {}  # in a library's process, the cases that are being timed


def _by_op(lib: Any) -> dict[str, Family]:
    return {name: family for family in families(lib).values() for name in family.ops}


def _settle() -> None:
    """Wait until this process's idle threads stop spinning, for at most a quarter of a second."""
    for _ in range(25):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


def _prepare(library: str, threads: int | None, keys: list[Key]) -> dict[Key, list[Result] | str]:
    """In a library's process: replace the cases, and give each one's results or its error."""
    lib = importlib.import_module(library)
    if threads:
        lib.set_num_threads(threads)
    _cases.clear()
    ops, found = _by_op(lib), {}
    for name, size in keys:
        try:
            _cases[name, size] = Case(lib, ops[name], name, size)
            found[name, size] = _cases[name, size].results()
        except Exception as error:  # one broken op must not cost the others their times
            found[name, size] = f"{library} raised {error!r}"
    return found


def _time(keys: list[Key], duration: float) -> list[float]:
    """In a library's process: time one round, and leave the cores free for the other."""
    times = [_cases[key].seconds(duration) for key in keys]
    _settle()
    return times


def _measure(
    processes: dict[str, ProcessPoolExecutor], keys: list[Key], options: argparse.Namespace
) -> dict[Key, Cell]:
    """Check the cases, then time those that agree, with the libraries taking turns."""
    jobs = [each.submit(_prepare, lib, options.threads, keys) for lib, each in processes.items()]
    ours, theirs = (job.result() for job in jobs)
    cells: dict[Key, Any] = {}
    for key in keys:
        errors = [found for found in (ours[key], theirs[key]) if isinstance(found, str)]
        problem = "; ".join(errors) or difference(key[0], ours[key], theirs[key])
        cells[key] = problem or {library: [] for library in processes}
    timed = [key for key in keys if not isinstance(cells[key], str)]
    for process in processes.values():
        process.submit(_settle).result()
    for _ in range(options.rounds):
        for library, process in processes.items():
            times = process.submit(_time, timed, options.seconds).result()
            for key, seconds in zip(timed, times, strict=True):
                cells[key][library].append(seconds)
    return cells


def _ratio(cell: dict[str, list[float]]) -> float:
    return median(cell["nove"]) / median(cell["torch"])


def _columns(cell: Cell) -> list[str]:
    if isinstance(cell, str):
        return ["", "failed"]
    times = ", ".join(f"{median(cell[library]) * 1e6:.0f}" for library in LIBRARIES)
    return [times, f"**{_ratio(cell):.2f}**" if _ratio(cell) > _LIMIT else f"{_ratio(cell):.2f}"]


def table(rows: Rows) -> str:
    """Markdown: for each size, both libraries' microseconds and nove's over PyTorch's."""
    sizes = next(iter(rows.values()))
    lines = [["Op", *(x for size in sizes for x in (f"{size}, us: nove, PyTorch", "ratio"))]]
    lines.append(["---"] * len(lines[0]))
    for name, row in rows.items():
        lines.append([name, *(text for cell in row.values() for text in _columns(cell))])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def failures(rows: Rows) -> list[str]:
    """A line for each case that raised an error or gave other results than PyTorch."""
    cells = [(name, size, cell) for name, row in rows.items() for size, cell in row.items()]
    return [f"{name} failed at {size}: {x}" for name, size, x in cells if isinstance(x, str)]


def summary(rows: Rows) -> str:
    """Each size's mean ratio, the ops above the limit at medium and large, and the failures."""
    lines = []
    for size in next(iter(rows.values())):
        found = {name: _ratio(x[size]) for name, x in rows.items() if not isinstance(x[size], str)}
        if not found:
            continue
        means = f"mean {mean(found.values()):.2f}, geometric {geometric_mean(found.values()):.2f}"
        line = f"{size}: {means}, over {len(found)} ops."
        if size != "small":
            worst_first = sorted(found, key=found.__getitem__, reverse=True)
            slow = [f"{name} {found[name]:.2f}" for name in worst_first if found[name] > _LIMIT]
            line += f" Above {_LIMIT} ({len(slow)}): {', '.join(slow) or 'none'}."
        lines.append(line)
    return "\n".join(f"- {line}" for line in lines + failures(rows))


def select(known: dict[str, Family], given: list[str]) -> list[str]:
    """The ops that a family's or an op's name stands for. "sum" also stands for each "sum-..."."""
    ops, chosen = [name for family in known.values() for name in family.ops], []
    for word in given:
        if word in known:
            chosen += known[word].ops
        elif word in ops:
            chosen.append(word)
        elif variants := [name for name in ops if name.startswith(f"{word}-")]:
            chosen += variants
        else:
            raise ValueError(f"{word} is not an op or a family; --list shows them")
    return list(dict.fromkeys(chosen)) or ops


def _options() -> argparse.Namespace:
    known = families(importlib.import_module("nove"))  # PyTorch's process never imports nove
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"ops, or families ({', '.join(known)})")
    parser.add_argument("--list", action="store_true", help="show each family's ops, and stop")
    parser.add_argument("--sizes", nargs="+", default=SIZES, choices=SIZES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.01, help="an op's share of a round")
    parser.add_argument("--threads", type=int, help="default: all cores")
    parser.add_argument("--json", type=Path, help="a file for every round's time")
    options = parser.parse_args()
    if options.list:
        print("\n".join(f"{name}: {' '.join(family.ops)}" for name, family in known.items()))
        parser.exit()
    try:
        options.names = select(known, options.names)
    except ValueError as error:
        parser.error(str(error))
    return options


def main() -> None:
    """Print the table and the summary. Exit with 1 if a case failed, but not for being slow."""
    options, context = _options(), multiprocessing.get_context("spawn")
    rows: Rows = {}
    with ExitStack() as stack:
        processes = {x: stack.enter_context(ProcessPoolExecutor(1, context)) for x in LIBRARIES}
        for start in range(0, len(options.names), _OPS_AT_ONCE):
            names = options.names[start : start + _OPS_AT_ONCE]
            print(f"{start} of {len(options.names)}: {', '.join(names)}", file=sys.stderr)
            keys = [(name, size) for size in options.sizes for name in names]
            for (name, size), cell in _measure(processes, keys, options).items():
                rows.setdefault(name, {})[size] = cell
            if options.json:
                options.json.write_text(json.dumps(rows, indent=1))
    print(f"{table(rows)}\n\n{summary(rows)}")
    if failures(rows):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
