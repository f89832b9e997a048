"""`nove runs`."""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from nove.backend.arguments import is_real
from nove.cli import targets
from nove.cli.history import History, find_runs, read_history
from nove.cli.output import OK, Add, add_json_flag, complain, print_json, print_wide_table
from nove.errors import ArgumentError, NoveError
from nove.store.files.storage import AnyPath
from nove.train.metrics import mode_for
from nove.train.trainer.log import Row, numbers_in
from nove.train.trainer.record import RunRecord

_NO_HISTORY = History(RunRecord({}, {}, [], [], []), [])
_MOST_CHARACTERS = 32
_ABSENT = "-"
_TITLES = ("run", "updated", "time", "steps", "best at", "by")


def add_commands(add: Add) -> None:
    """Add `runs`."""
    parser = add("runs", run)
    targets.add_storage_options(parser)
    parser.add_argument(
        "paths", type=targets.Location, nargs="+", metavar="folder", help="a run, or holds runs"
    )
    parser.add_argument("--best", metavar="METRIC", help="rank by this, such as val_accuracy")
    parser.add_argument("--mode", choices=["min", "max"], help="which way that metric improves")
    add_json_flag(parser)


def run(options: argparse.Namespace) -> int:
    """List runs, with their best metrics and the settings in which they differ."""
    if options.mode and not options.best:
        raise ArgumentError("--mode says which way the metric of --best improves, so give both.")
    runs = [
        _summary(*each, options.best, options.mode) for each in find_runs(options.paths).items()
    ]
    if options.best and not any(each["best"] for each in runs):
        known = ", ".join(dict.fromkeys(name for each in runs for name in each["metrics"]))
        raise ArgumentError(
            f"No run has the metric {options.best!r}. They have: {known or 'none'}."
        )
    runs = _ranked(runs)
    differing = _differing(runs)
    for each, own in zip(runs, differing, strict=True):
        each["differs"] = own
    if options.json:
        print_json(runs)
    else:
        _print(runs)
    return OK


def _summary(name: str, path: AnyPath, metric: str | None, mode: str | None) -> Row:
    try:
        history = read_history(path)
        damage = [each.damage for each in history.checkpoints if each.manifest is None]
    except (NoveError, OSError) as error:  # the other runs are still worth listing
        history, damage = _NO_HISTORY, [str(error)]
    record = history.record
    rows = [row for row in record.rows if row["kind"] == "epoch"]
    steps = [] if metric else [row for row in record.rows if row["kind"] == "step"]
    latest = (rows or steps or [{}])[-1]
    metric, mode = _ranking(history, rows, metric, mode)
    sign = 1 if mode == "min" else -1
    scored = [row for row in rows if metric in _metrics(row)]
    shown = min(scored, key=lambda row: sign * row[metric], default=latest)
    kept = [c.path for c in history.checkpoints if c.manifest and c.step == shown.get("step")]
    # A row of the history is timed with its steps, so only the steps after the last one are added.
    last = rows[-1]["step"] if rows else -1
    pairs = zip(record.rows, record.timings, strict=False)
    timed = [own for row, own in pairs if row["kind"] == "epoch" or row["step"] > last]
    times: list[Any] = [own.get("time") for own in record.timings]
    times += [each.manifest.time for each in history.checkpoints if each.manifest]
    return {
        "name": name,
        "path": str(path),
        "steps": record.rows[-1]["step"] if record.rows else 0,
        "seconds": sum(own.get("seconds", 0) for own in timed) or None,
        "updated": max(filter(is_real, times), default=None),
        "best": metric if scored else None,
        "mode": mode if scored else None,
        "step": shown.get("step"),
        "checkpoint": str(kept[0]) if kept else None,
        "metrics": _metrics(shown),
        "config": record.config,
        "settings": record.settings,
        "damage": damage,
    }


def _metrics(row: Row) -> dict[str, float]:
    return {name: value for name, value in numbers_in(row).items() if name != "lr"}


def _ranking(
    history: History, rows: list[Row], metric: str | None, mode: str | None
) -> tuple[str, str]:
    """What the user asks to rank by, or else what the run did, or else the loss."""
    own, own_mode = history.ranking or (None, None)
    metric = metric or own or ("val_loss" if any("val_loss" in row for row in rows) else "loss")
    return metric, mode_for(metric, mode or (own_mode if metric == own else None))


def _ranked(runs: list[Row]) -> list[Row]:
    """The best first, among runs that go by one metric. The commonest metric leads."""
    rankings = [(each["best"], each["mode"]) for each in runs]

    def key(summary: Row) -> tuple[int, int, float]:
        metric, mode = ranking = summary["best"], summary["mode"]
        if metric is None:
            return 0, 0, 0
        score = summary["metrics"][metric] * (1 if mode == "min" else -1)
        return -rankings.count(ranking), rankings.index(ranking), score

    return sorted(runs, key=key)


def _flat(config: Mapping[str, Any], prefix: str = "") -> Row:
    flat: Row = {}
    for name, value in config.items():
        nested = isinstance(value, dict) and value
        flat |= _flat(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return flat


def _as_given(settings: Row) -> Row:
    """The settings as a script has them, without what a schedule or AdamW derives."""
    given = {}
    for name, value in settings.items():
        group, _, option = name.rpartition(".")
        implied = option == "decoupled_weight_decay" and settings.get("optimizer") == "AdamW"
        if option == "lr":
            given[name] = settings.get(f"{group}.initial_lr", value)
        elif option != "initial_lr" and not implied:
            given[name] = value
    return given


def _differing(runs: list[Row]) -> list[Row]:
    """For each run, its values of the config's entries and the settings that are not all alike."""

    def column(tables: list[Row], name: str) -> list[str | None]:
        return [json.dumps(table[name]) if name in table else None for table in tables]

    def is_folder(name: str) -> bool:
        return all(
            isinstance(config[name], str)
            and PurePath(config[name]).name == PurePath(each["path"]).name
            for each, config in zip(runs, configs, strict=True)
            if name in config
        )

    configs = [_flat(each["config"]) for each in runs]
    settings = [_as_given(each["settings"]) for each in runs]
    taken = {*_TITLES, *(name for each in runs for name in each["metrics"])}
    chosen: dict[str, tuple[list[Row], str]] = {}
    for name in dict.fromkeys(name for config in configs for name in config):
        if len(set(column(list(filter(None, configs)), name))) > 1 and not is_folder(name):
            chosen[f"config.{name}" if name in taken else name] = configs, name
    from_config = [(name.rpartition(".")[2], column(configs, name)) for _, name in chosen.values()]
    for name in dict.fromkeys(name for own in settings for name in own):
        # That only Adam has betas is no news, once the optimizers are seen to differ.
        values = column(settings, name)
        # Whole numbers may be alike by chance, as a seed and `accumulate` are.
        telling = any(isinstance(own.get(name), float) for own in settings)
        repeated = any(
            values == theirs and (telling or name.endswith(key)) for key, theirs in from_config
        )
        if len(set(filter(None, values))) > 1 and not repeated:
            chosen[f"trainer.{name}" if name in {*taken, *chosen} else name] = settings, name
    return [
        {title: tables[i][name] for title, (tables, name) in chosen.items() if name in tables[i]}
        for i in range(len(runs))
    ]


def _print(runs: list[Row]) -> None:
    rankings = list(dict.fromkeys(each["best"] for each in runs if each["best"]))
    metrics = dict.fromkeys(rankings)
    for each in runs:  # a validated run's training metrics are in --json
        validated = [name for name in each["metrics"] if name.startswith("val_")]
        metrics |= dict.fromkeys(validated or each["metrics"])
    names = dict.fromkeys(name for each in runs for name in each["differs"])
    columns: list[tuple[str, list[str]]] = [
        ("run", [each["name"] for each in runs]),
        ("updated", [_date(each["updated"]) for each in runs]),
        ("time", [_duration(each["seconds"]) for each in runs]),
        ("steps", [str(each["steps"]) for each in runs]),
        ("best at", [str(each["step"]) if each["best"] else _ABSENT for each in runs]),
    ]
    if len(rankings) > 1:
        columns.append(("by", [each["best"] or _ABSENT for each in runs]))
    columns += [(name, [_metric(each["metrics"], name) for each in runs]) for name in metrics]
    columns += [(name, _cells([each["differs"] for each in runs], name)) for name in names]
    filled = [(title, *cells) for title, cells in columns if set(cells) != {_ABSENT}]
    print_wide_table(list(zip(*filled, strict=True)))
    for each in runs:
        for damage in each["damage"]:
            complain(f"warning: {damage}")


def _date(seconds: float | None) -> str:
    return _ABSENT if seconds is None else time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return _ABSENT
    size, unit = (3600, "h") if seconds >= 5400 else (60, "min") if seconds >= 90 else (1, "s")
    return f"{seconds / size:.1f} {unit}"


def _metric(metrics: Row, name: str) -> str:
    if name not in metrics:
        return _ABSENT
    return f"{metrics[name]:.0f}" if 1e4 <= abs(metrics[name]) < 1e9 else f"{metrics[name]:.4g}"


def _cells(tables: list[Row], name: str) -> list[str]:
    """A setting's values. Long ones are cut around the place where they begin to differ."""
    values = [table[name] for table in tables if name in table]
    rounds = len(set(map(_rounded, values))) == len(set(map(str, values)))
    texts = [(_rounded if rounds else str)(value) or '""' for value in values]
    alike = next((i for i, s in enumerate(zip(*texts, strict=False)) if len(set(s)) > 1), None)
    alike = min(map(len, texts)) if alike is None else alike
    start = max(0, min(alike - 8, max(map(len, texts)) - _MOST_CHARACTERS))

    def cut(text: str) -> str:
        end = start + _MOST_CHARACTERS
        return "..." * (start > 0) + text[start:end] + "..." * (len(text) > end)

    cells = map(cut, texts)
    return [next(cells) if name in table else _ABSENT for table in tables]


def _rounded(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
