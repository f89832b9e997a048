"""`nove plot`."""

from __future__ import annotations

import argparse
import io
import math
from collections import defaultdict
from typing import Any, TypeAlias

import numpy as np

from nove.backend.extras import require
from nove.cli import targets
from nove.cli.output import OK, Add, one_line
from nove.errors import ArgumentError
from nove.store.files import layout
from nove.store.files.storage import AnyPath, storage_of
from nove.train.trainer.log import LOG, PLACE, Row, read_log

Curves: TypeAlias = dict[str, dict[str, dict[int, float]]]
"""For each panel and each line in it, the value at each step."""

_STYLES: dict[str, dict[str, Any]] = {
    "each step": {"color": "C0", "alpha": 0.3, "linewidth": 0.8},
    "training": {"color": "C0", "marker": "."},
    "validation": {"color": "C1", "marker": "."},
}
_MOST_PANELS = 24


def add_commands(add: Add) -> None:
    """Add `plot`."""
    parser = add("plot", run)
    targets.add_storage_options(parser)
    parser.add_argument("path", type=targets.Location, help=f"a run's folder, or its {LOG}")
    parser.add_argument(
        "-o", "--output", type=targets.Location, help="default: curves.png in the run's folder"
    )


def run(options: argparse.Namespace) -> int:
    """Draw a run's curves as a PNG, from its log or else from its checkpoints' metrics."""
    folder = options.path if options.path.is_dir() else options.path.parent
    output = options.output or folder / "curves.png"
    if output.suffix.lower() != ".png":
        raise ArgumentError(f"The output must be a .png file, not {output}.")
    curves = read_curves(options.path)
    if not 0 < len(curves) <= _MOST_PANELS:
        raise ArgumentError(
            f"{options.path} has {len(curves)} curves in its {LOG} or its checkpoints; "
            f"plot draws from 1 to {_MOST_PANELS}."
        )
    storage_of(output).write_bytes(output, _draw(curves))
    print(one_line(str(output)))
    return OK


def read_curves(path: AnyPath) -> Curves:
    """The numbers that a run has recorded."""
    if path.is_dir() and not (path / LOG).exists():
        manifests = [each.manifest for each in layout.list_checkpoints(path) if each.manifest]
        rows: list[Row] = [
            {**each.metrics, "kind": "epoch", "step": each.step} for each in manifests
        ]
    else:
        rows = list(read_log(path / LOG if path.is_dir() else path))
    curves: Curves = defaultdict(lambda: defaultdict(dict))
    for row in rows:
        for name, value in row.items():
            if name not in PLACE and isinstance(value, int | float | None):
                line = "each step" if row["kind"] == "step" else "training"
                line = "validation" if name.startswith("val_") else line
                curves[name.removeprefix("val_")][line][row["step"]] = np.float64(value)
    return dict(sorted(curves.items(), key=lambda item: (item[0] != "loss", item[0] == "lr")))


def _draw(curves: Curves) -> bytes:
    columns = min(len(curves), 3)
    rows = math.ceil(len(curves) / columns)
    figure = require("matplotlib.figure", "plot").Figure(
        (4.6 * columns, 3.6 * rows), layout="tight"
    )
    for position, (name, lines) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(rows, columns, position, xlabel="step")
        axes.set_title(one_line(name), parse_math=False)
        for line, points in lines.items():
            axes.plot(*zip(*sorted(points.items()), strict=True), label=line, **_STYLES[line])
        values = np.array([value for points in lines.values() for value in points.values()])
        values = values[np.isfinite(values)]
        if name == "loss" and values.size and values.max() > 20 * values.min() > 0:
            axes.set_yscale("log")
        axes.grid(alpha=0.3)
        if len(lines) > 1:
            axes.legend(frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
    return image.getvalue()
