"""What a run's folder says about the run: its config, its launches, and its rows with their times.

Times differ from one launch to the next, so they are kept out of the log, the history and the
checkpoints, which a resumed run repeats bit for bit.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
import platform
import re
import sys
import types
import warnings
from collections.abc import Mapping, MutableSequence
from typing import Any, NamedTuple

from nove.errors import ArgumentError, CorruptFileError
from nove.store.files.format import digest
from nove.store.files.layout import read_json
from nove.store.files.storage import AnyPath, storage_of
from nove.store.remote.credentials import redact
from nove.train.trainer.log import LOG, Row, read_log

RECORD = "run.json"
TIMING = "timing.jsonl"

_VERSION = 1
_FIELDS = ("config", "settings", "launches")
_MOST_LAUNCHES = 1000
_MOST_CONFIG_BYTES = 1_000_000
_MOST_NESTING = 20
_MOST_VALUES = 1000
_SECRET = re.compile(
    r"(^|[\W_])(password|passwd|secret|api_?key|(access|account|private|secret|wandb)_key"
    r"|(access|api|auth|hf|hub|session)_token|connection_string)$|^token$",
    re.IGNORECASE,
)
"""The names of settings that hold a credential, which "eos_token" and "sort_key" do not."""


class RunRecord(NamedTuple):
    """All that a Trainer's folder records beside its checkpoints. What it lacks is empty."""

    config: dict[str, Any]
    """The last launch's `config=`."""
    settings: dict[str, Any]
    """The last launch's options, such as "optimizer.0.lr" or "batch_size"."""
    launches: list[dict[str, Any]]
    """For each Trainer that trained: "time", "step", "versions", "device", "ranks", "threads"."""
    rows: list[Row]
    """The log's rows."""
    timings: list[Row]
    """For each of them: "time", "seconds", "samples_per_second" and "count_per_second"."""


def read_run(folder: AnyPath) -> RunRecord:
    """Read a run of any version, which may be live."""
    rows = _rows(folder / LOG)
    timed = {(row["kind"], row["step"]): row for row in _rows(folder / TIMING)}
    timings: list[Row] = []
    steps: list[Row] = []  # the timed ones since the history's last row
    for row in rows:
        own = timed.get((row["kind"], row["step"]))
        if own and row["kind"] == "step":
            steps.append(own)
            timings.append(_timing(own, [own]))
        else:
            timings.append(_timing(own, steps) if own else {})
        if row["kind"] == "epoch":
            steps = []
    return RunRecord(**_read_record(folder), rows=rows, timings=timings)


def _rows(path: AnyPath) -> list[Row]:
    return list(read_log(path)) if path.exists() else []


def _timing(own: Row, steps: list[Row]) -> Row:
    """A history row's seconds cover its steps and its validation, and its rates just the steps."""
    training = sum(step.get("seconds", 0) for step in steps)
    validation = 0 if own["kind"] == "step" else own.get("seconds", 0)
    timing = {"time": own.get("time"), "seconds": training + validation}
    for name in ("samples", "count") if training else ():
        timing[f"{name}_per_second"] = sum(step.get(name, 0) for step in steps) / training
    return timing


def _read_record(folder: AnyPath) -> dict[str, Any]:
    if (path := folder / RECORD).exists():
        try:
            return read_json(path, _VERSION, lambda own: {name: own[name] for name in _FIELDS})
        except CorruptFileError as error:
            warnings.warn(f"{error} The run's config and launches are unknown.", stacklevel=1)
    return {"config": {}, "settings": {}, "launches": []}


def write_record(
    folder: AnyPath, config: Row | None, settings: Row, launch: Row | None
) -> list[str]:
    """Note a call of `fit`, and a `launch` if it begins one. Gives the changes to the config."""
    record = _read_record(folder)
    old, changes = record["config"], []
    if config is not None and old:
        differing = [name for name in old | config if old.get(name) != config.get(name)]
        changes = [f"{name}: {old.get(name)} -> {config.get(name)}" for name in differing]
    launches = record["launches"]
    if launch is not None:
        launches = [*launches, {**launch, "versions": _versions()}][-_MOST_LAUNCHES:]
    fields = {
        "version": _VERSION,
        "config": old if config is None else config,
        "settings": _plain(settings, 0),
        "launches": launches,
    }
    text = json.dumps({**fields, "digest": digest(fields)}, indent=1)
    storage_of(folder).write_bytes(folder / RECORD, f"{text}\n".encode())
    return changes


def _versions() -> dict[str, str]:
    loaded = [name for name in ("nove", "numpy", "cupy") if name in sys.modules]
    versions = {name: str(getattr(sys.modules[name], "__version__", "")) for name in loaded}
    return versions | {"python": platform.python_version()}


def plain_config(config: object) -> Row:
    """A mapping, a dataclass or an `argparse.Namespace` as JSON's values. Other values are text."""
    plain = _plain(config, 0)
    if not isinstance(plain, dict):
        raise ArgumentError(f"config is a dict, such as vars(args), not {type(config).__name__}.")
    if len(json.dumps(plain)) > _MOST_CONFIG_BYTES:
        raise ArgumentError(f"config may take {_MOST_CONFIG_BYTES:,} bytes. Leave the data out.")
    return plain


def _is_secret(name: object, value: object) -> bool:
    return isinstance(value, str | bytes) and bool(value and _SECRET.search(str(name)))


def _plain(value: Any, depth: int) -> Any:
    if depth > _MOST_NESTING:
        raise ArgumentError(f"config may have {_MOST_NESTING} levels, and cannot contain itself.")
    if isinstance(value, Mapping):  # first, as it may take any attribute for a key
        return {
            str(key): "***" if _is_secret(key, item) else _plain(item, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, type) or hasattr(value, "__qualname__"):
        return value.__qualname__
    if isinstance(value, argparse.Namespace | types.SimpleNamespace):
        return _plain(vars(value), depth)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return _plain(value._asdict(), depth)
    if dataclasses.is_dataclass(value):
        return _plain({f.name: getattr(value, f.name) for f in dataclasses.fields(value)}, depth)
    if hasattr(value, "tolist"):
        shape = tuple(getattr(value, "shape", ()))
        is_data = math.prod(shape) > _MOST_VALUES
        value = f"{type(value).__name__} of shape {shape}" if is_data else value.tolist()
    elif isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, MutableSequence | tuple):
        return [_plain(item, depth + 1) for item in value]
    if value is None or type(value) in (bool, int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    # The default text holds an address, which would differ in each launch.
    return type(value).__name__ if " at 0x" in (text := str(value)) else redact(text)
