"""`nove plot`."""

from __future__ import annotations

import argparse
import io
import math
from collections import defaultdict
from collections.abc import Container
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nove.backend.extras import require
from nove.cli import targets
from nove.cli.history import find_runs, read_history
from nove.cli.output import OK, Add, complain, one_line
from nove.errors import ArgumentError, NoveError
from nove.store.files.storage import AnyPath, storage_of
from nove.train.trainer.log import LOG, PLACE

Points: TypeAlias = dict[int, float]
"""The value at each step."""
Curves: TypeAlias = dict[str, dict[str, Points]]
"""The lines of each panel."""

_ALONE: dict[str, dict[str, Any]] = {
    "each step": {"color": "C0", "alpha": 0.3, "linewidth": 0.8},
    "training": {"color": "C0"},
    "validation": {"color": "C1"},
}
_OVERLAID: dict[str, dict[str, Any]] = {
    "training": {"linestyle": "--", "linewidth": 1},
    "validation": {},
}
_STAR = {"marker": "*", "markersize": 13, "markeredgecolor": "black", "linestyle": "", "zorder": 3}
_MOST_PANELS, _MOST_RUNS, _MOST_DOTS, _MOST_MEANS = 24, 20, 40, 50


class Plotted(NamedTuple):
    """What is drawn of one run."""

    curves: Curves
    best_step: int | None

    @property
    def diverged(self) -> bool:
        """Whether the last finite loss is over 100 times the first."""
        lines = self.curves.get("loss", {})
        points = lines.get("each step") or lines.get("training", {})
        losses = list(filter(math.isfinite, points.values()))
        return bool(losses) and losses[-1] > 100 * losses[0] > 0


def add_commands(add: Add) -> None:
    """Add `plot`."""
    parser = add("plot", run)
    targets.add_storage_options(parser)
    parser.add_argument(
        "paths",
        type=targets.Location,
        nargs="+",
        metavar="path",
        help=f"a run's folder, its {LOG}, or a folder of runs",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=targets.Location,
        help="default: curves.png in the folder, or here if there are several",
    )
    parser.add_argument(
        "--metrics", nargs="+", metavar="NAME", help="draw only these, such as loss or val_loss"
    )


def run(options: argparse.Namespace) -> int:
    """Draw the curves of one run or several as a PNG, with a star at each best checkpoint."""
    first, *others = options.paths
    folder = Path() if others else first if first.is_dir() else first.parent
    output = options.output or folder / "curves.png"
    if output.suffix.lower() != ".png":
        raise ArgumentError(f"The output must be a .png file, not {output}.")
    runs = _read_all(find_runs(options.paths))
    image = io.BytesIO()
    draw(runs, _panels(runs, options.metrics)).savefig(image, format="png", dpi=120)
    storage_of(output).write_bytes(output, image.getvalue())
    print(one_line(str(output)))
    return OK


def _read_all(found: dict[str, AnyPath]) -> dict[str, Plotted]:
    if len(found) > _MOST_RUNS:
        raise ArgumentError(f"plot draws up to {_MOST_RUNS} runs, not {len(found)}. Name some.")
    runs = {}
    for name, path in found.items():
        try:
            runs[name] = read_curves(path)
        except (NoveError, OSError) as error:
            if len(found) == 1:
                raise
            complain(f"warning: {name} is left out: {error}")
    if not runs:
        raise ArgumentError("None of the runs has anything to draw.")
    return runs


def read_curves(path: AnyPath) -> Plotted:
    """The numbers that a run has recorded."""
    history = read_history(path)
    curves: Curves = defaultdict(lambda: defaultdict(dict))
    for row in history.record.rows:
        for name, value in row.items():
            if name not in PLACE and isinstance(value, int | float | None):
                line = "each step" if row["kind"] == "step" else "training"
                line = "validation" if name.startswith("val_") else line
                bare = name.removeprefix("train_")  # as a loop of one's own may call it
                panel = name.removeprefix("val_") if bare in row else bare
                curves[panel][line][row["step"]] = np.float64(value)
    if not curves:
        raise ArgumentError(f"{path} has no numbers in a {LOG} or in its checkpoints.")
    best = history.best
    return Plotted(dict(curves), None if best is None else best.step)


def _panels(runs: dict[str, Plotted], chosen: list[str] | None) -> list[str]:
    names = list(dict.fromkeys(name for each in runs.values() for name in each.curves))
    names.sort(key=lambda name: (name != "loss", name == "lr"))
    known = names + [
        f"val_{name}"
        for name in names
        if any("validation" in each.curves.get(name, {}) for each in runs.values())
    ]
    if absent := [name for name in chosen or () if name not in known]:
        raise ArgumentError(f"There is no curve {absent[0]!r}. There are: {', '.join(known)}.")
    rates = [line for each in runs.values() for line in each.curves.get("lr", {}).values()]
    if names[1:] and all(len(set(line.values())) == 1 for line in rates):
        names = [name for name in names if name != "lr"]
    panels = list(dict.fromkeys(chosen or names))
    if len(panels) > _MOST_PANELS:
        raise ArgumentError(
            f"plot draws up to {_MOST_PANELS} curves, not {len(panels)}. Choose with --metrics."
        )
    return panels


def draw(runs: dict[str, Plotted], panels: list[str]) -> Any:
    """A matplotlib figure. One run has a colour for each kind of line, and several one each."""
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    figure = require("matplotlib.figure", "plot").Figure(layout="constrained")
    paired = require("matplotlib", "plot").colormaps["tab20"].colors  # dark and light in turn
    colors = dict(zip(runs, [*paired[::2], *paired[1::2]], strict=False)) if len(runs) > 1 else {}
    diverged = [name for name in colors if runs[name].diverged]
    drawn: set[str] = set()
    for position, panel in enumerate(panels, 1):
        first = figure.axes[0] if figure.axes else None
        axes = figure.add_subplot(rows, columns, position, xlabel="step", sharex=first)
        axes.set_title(one_line(panel), parse_math=False)
        values: list[float] = []
        for name, plotted in runs.items():
            lines = _lines(plotted, panel, overlaid=bool(colors))
            drawn |= _draw_run(
                axes, lines, None if panel == "lr" else plotted.best_step, colors.get(name)
            )
            if name not in diverged or panel == "lr":  # it would flatten all the other curves
                values += (value for points in lines.values() for value in points.values())
        _scale(axes, panel, list(filter(math.isfinite, values)))
        axes.xaxis.get_major_locator().set_params(integer=True, nbins=6)
        axes.grid(alpha=0.3)
    styles = (_OVERLAID if colors else _ALONE) | {"best checkpoint": _STAR | {"color": "white"}}
    keys = [
        (name + " (diverged)" * (name in diverged), {"color": color, "linewidth": 3})
        for name, color in colors.items()
    ]
    keys += [(kind, {"color": "0.3"} | style) for kind, style in styles.items() if kind in drawn]
    width = 4.6 * columns
    figure.set_size_inches(width, 3.6 * rows + 0.22 * _add_legend(figure, keys, width))
    return figure


def _lines(run: Plotted, panel: str, overlaid: bool) -> dict[str, Points]:
    """What a panel shows of a run."""
    lines = dict(run.curves.get(panel.removeprefix("val_"), {}))
    if panel.startswith("val_"):
        return {kind: points for kind, points in lines.items() if kind == "validation"}
    if steps := lines.get("each step"):
        if panel == "lr":  # the epochs' rates are some of the same
            return {"training": steps}
        if len(rows := lines.get("training", {})) < 2:  # too few for a line
            lines["training"] = _means(steps, rows)
        if overlaid:  # several runs' noise would hide the rest
            del lines["each step"]
    return lines


def _means(points: Points, ends: Container[int]) -> Points:
    """The means of windows of steps, each at its last step. A window closes at each of `ends`."""
    size, last = math.ceil(len(points) / _MOST_MEANS), max(points)
    means, window = {}, []
    for step, value in sorted(points.items()):
        window.append(value)
        if len(window) == size or step in ends or step == last:
            means[step], window = sum(window) / len(window), []
    return means


def _draw_run(axes: Any, lines: dict[str, Points], best_step: int | None, color: Any) -> set[str]:
    """Draw a run's lines in one panel, and say which kinds there were."""
    styles = _ALONE if color is None else {k: s | {"color": color} for k, s in _OVERLAID.items()}
    for kind, points in lines.items():
        marker = "." if len(points) <= _MOST_DOTS else ""
        axes.plot(*zip(*sorted(points.items()), strict=True), marker=marker, **styles[kind])
    for kind in "validation", "training":
        if best_step in lines.get(kind, {}):
            axes.plot([best_step], [lines[kind][best_step]], color=styles[kind]["color"], **_STAR)
            return {*lines, "best checkpoint"}
    return set(lines)


def _scale(axes: Any, panel: str, values: list[float]) -> None:
    """Fit the y axis to `values`. A loss that covers a wide range gets a log scale."""
    if not values:
        return
    low, high = min(values), max(values)
    if panel.removeprefix("val_") in ("loss", "perplexity") and high > 20 * low > 0:
        axes.set_yscale("log")
        axes.yaxis.get_major_locator().set_params(subs=(1, 2, 5) if high < 1000 * low else (1,))
        axes.yaxis.set_major_formatter("{x:g}")
    axes.dataLim.intervaly = low, high
    axes.autoscale_view()


def _add_legend(figure: Any, keys: list[tuple[str, dict[str, Any]]], inches: float) -> int:
    """Put the keys under the panels, and give how many rows they take."""
    line = require("matplotlib.lines", "plot").Line2D
    most = int(inches * 11) - 8  # characters
    labels = [one_line(label) for label, _ in keys]
    labels = [label if len(label) <= most else f"...{label[-most:]}" for label in labels]
    columns = max(1, int(inches * 11) // (max(map(len, labels)) + 8))
    handles = [line([], [], **style) for _, style in keys]
    legend = figure.legend(
        handles, ["key"] * len(keys), loc="outside lower center", ncols=columns, frameon=False
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)  # given as a label, "_old" would be hidden
    return math.ceil(len(keys) / columns)
