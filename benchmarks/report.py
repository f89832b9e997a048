"""The table and the chart for a JSON file of `benchmarks.steps`."""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean, median
from typing import TypedDict

from benchmarks.further_workloads import SETS

_TUNED_PEERS = "torch-fused", "torch-compile"
_OVER_BEST = "nove over PyTorch's best"
_OVER_BASELINE = "nove over baseline"


class Row(TypedDict):
    """One workload's measurements."""

    rounds: dict[str, list[float]]
    """By configuration, a step's seconds in each round."""
    peaks: dict[str, int]
    """By configuration, the peak resident bytes."""
    operations: int
    rate: float
    """The best matrix rate between its rounds, in operations a second."""


def ratios(rows: dict[str, Row]) -> dict[str, dict[str, float]]:
    """For each workload, each column's ratio of medians. It is over eager unless its name says."""
    rate, found = max(row["rate"] for row in rows.values()), {}
    for name, row in rows.items():
        times = {key: median(rounds) for key, rounds in row["rounds"].items()}
        times["floor"], eager = row["operations"] / rate, times.pop("torch")
        found[name] = {key: seconds / eager for key, seconds in times.items()}
        if peers := [times[key] for key in _TUNED_PEERS if key in times]:
            found[name][_OVER_BEST] = times["nove"] / min(eager, *peers)
        for peer in "torch-compile", "jax":
            if {"nove-compile", peer} <= times.keys():
                found[name][f"nove-compile over {peer}"] = times["nove-compile"] / times[peer]
        if "baseline" in times:
            found[name][_OVER_BASELINE] = times["nove"] / times["baseline"]
    return found


def _cell(row: Row, key: str, ratio: float) -> str:
    if key not in ("nove", "nove-compile"):
        return f"{ratio:.2f}"
    each = [a / b for a, b in zip(row["rounds"][key], row["rounds"]["torch"], strict=True)]
    return f"**{ratio:.2f}** ({min(each):.2f}-{max(each):.2f})"


def table(rows: dict[str, Row]) -> str:
    """Markdown, with the geometric mean of each set's workloads."""
    found = ratios(rows)
    columns = list(next(iter(found.values())))
    lines = [["Workload", "PyTorch eager, ms", *columns, "Peak MB: nove, eager"]]
    lines.append(["---"] * len(lines[0]))
    for title, members in ({"all": rows} if "jax" in columns else SETS).items():
        names = [name for name in rows if name in members]
        for name in names:
            row = rows[name]
            cells = [_cell(row, key, found[name][key]) for key in columns]
            peaks = f"{row['peaks']['nove'] / 1e6:.0f}, {row['peaks']['torch'] / 1e6:.0f}"
            lines.append([name, f"{median(row['rounds']['torch']) * 1e3:.4g}", *cells, peaks])
        if len(names) > 1:
            means = [geometric_mean(found[name][key] for name in names) for key in columns]
            lines.append([f"*geometric mean, {title}*", "", *(f"{x:.2f}" for x in means), ""])
    rate = max(row["rate"] for row in rows.values())
    text = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"{text}\n\nThe best matrix rate was {rate / 1e9:.0f} GFLOP/s."


def draw(rows: dict[str, Row], path: Path) -> None:
    """Bars of step time over PyTorch eager's, with the floor marked on each workload."""
    from matplotlib.figure import Figure

    found = list(ratios(rows).values())
    series = {"nove": ([row["nove"] for row in found], "#1f6fb2")}
    if "nove-compile" in found[0]:
        series["nove, compiled"] = [row["nove-compile"] for row in found], "#3a9d6e"
    if _OVER_BEST in found[0]:
        best = [row["nove"] / row[_OVER_BEST] for row in found]
        series["PyTorch's best"] = best, "#e39a3b"
    figure = Figure(figsize=(max(7, len(rows)), 4), layout="constrained")
    axes, width = figure.subplots(), 0.8 / len(series)
    for index, (label, (heights, colour)) in enumerate(series.items()):
        places = [place - 0.4 + (index + 0.5) * width for place in range(len(rows))]
        bars = axes.bar(places, heights, width, label=label, color=colour)
        axes.bar_label(bars, fmt="%.2f", fontsize=7.5)
    left, right = ([place + side for place in range(len(rows))] for side in (-0.4, 0.4))
    axes.hlines(
        [row["floor"] for row in found],
        left,
        right,
        "black",
        "dotted",
        label="matrix products alone",
    )
    axes.axhline(1, color="grey", linewidth=1, label="PyTorch eager", zorder=0)
    axes.set_xticks(range(len(rows)), list(rows))
    axes.set_ylabel("Step time over PyTorch eager (lower is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    """Print the table and draw the chart."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("--chart", type=Path, default=Path("docs/performance.png"))
    options = parser.parse_args()
    rows = json.loads(options.json.read_text())
    print(table(rows))
    draw(rows, options.chart)


if __name__ == "__main__":
    main()
