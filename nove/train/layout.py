"""A run's folder: what its checkpoints are called, and their manifests. Reads no tensors.

A caller that goes on to open files of a live run holds `folder_lock(run, shared=True)` from the
listing until they are open, or the writer may prune them meanwhile.
"""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from nove.errors import CorruptFileError, StoreError
from nove.store.format import SUFFIX, digest

VERSION = 1
MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 10_000_000
REPLACED = ".replaced"
"""Ends a checkpoint's name while a new one of the same step takes its place."""
PRUNED = ".nove-pruned"
"""Marks a folder where pruning has left only someone else's files."""
BASE_KINDS = {"module": "store", "wrapper": "optimizer"}
"""Kinds whose files hold more than those of their base kind. Older readers refuse them."""

_NAME = re.compile(rf"step-([0-9]{{8}}|[1-9][0-9]{{8,}})({re.escape(REPLACED)})?")


class Manifest(NamedTuple):
    """What a checkpoint says of itself."""

    step: int
    sequence: int
    """Counts the run's saves, so the highest is the last saved."""
    save: str
    """A random mark that each of the checkpoint's files has too."""
    time: float
    metrics: dict[str, float]
    best: str | None
    mode: str
    kinds: dict[str, str]
    """For each key, "store", "optimizer", "dict", "object", or one of `BASE_KINDS`."""
    random: dict[str, Any]
    ranks: int = 1
    """How many processes saved it. Each but the first has added a file."""

    def file_names(self) -> list[str]:
        """The files that the checkpoint is made of, beside the manifest."""
        return [file_name(key) for key in (*self.kinds, *map(part_key, range(1, self.ranks)))]


class Checkpoint(NamedTuple):
    """One checkpoint's folder, with its manifest or else what is wrong with that."""

    path: Path
    step: int
    manifest: Manifest | None
    damage: str = ""


def checkpoint_path(run: Path, step: int) -> Path:
    """The folder for a step."""
    return run / f"step-{step:08d}"


def file_name(key: str) -> str:
    """The name of the file that holds one value of the state."""
    return key + SUFFIX


def part_key(rank: int) -> str:
    """What stands for a key in the name of a rank's own file. No real key has a dot."""
    return f"rank.{rank}"


def step_of(name: str) -> int | None:
    """The step that a folder's name stands for, if it is a checkpoint's."""
    match = _NAME.fullmatch(name)
    return int(match[1]) if match else None


def encode_manifest(manifest: Manifest) -> bytes:
    """The bytes of `manifest.json`: strict JSON, a field a line."""
    metrics = {k: v if math.isfinite(v) else str(v) for k, v in manifest.metrics.items()}
    fields = {"version": VERSION, **manifest._asdict(), "metrics": metrics}
    fields["digest"] = digest(fields)
    lines = ",\n".join(f' "{name}": {json.dumps(value)}' for name, value in fields.items())
    data = f"{{\n{lines}\n}}\n".encode()
    if len(data) > MAX_MANIFEST_BYTES:
        raise StoreError(f"Nothing was saved: a manifest may take {MAX_MANIFEST_BYTES:,} bytes.")
    return data


def read_manifest(folder: Path) -> Manifest:
    """A checkpoint's manifest. Raises `CorruptFileError` if it is absent or damaged."""
    path = folder / MANIFEST
    try:
        with open(path, "rb") as file:
            fields = json.loads(file.read(MAX_MANIFEST_BYTES))
        if fields["version"] > VERSION:
            raise StoreError(
                f"{path} is in version {fields['version']} of nove's checkpoint format, and this "
                f"nove reads up to version {VERSION}. Upgrade nove."
            )
        if fields.pop("digest") != digest(fields):
            raise ValueError("wrong digest")
        fields["metrics"] = {name: float(value) for name, value in fields["metrics"].items()}
        fields.setdefault("ranks", 1)
        return Manifest(*(fields[name] for name in Manifest._fields))
    except FileNotFoundError:
        raise CorruptFileError(f"{path} is missing.") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise CorruptFileError(f"{path} is damaged: it is not as it was written.") from None


def read_checkpoint(folder: Path, step: int) -> Checkpoint:
    """The checkpoint in a folder that is named for `step`."""
    try:
        manifest = read_manifest(folder)
    except CorruptFileError as error:
        return Checkpoint(folder, step, None, str(error))
    if manifest.step != step:
        return Checkpoint(folder, step, None, f"{folder} holds step {manifest.step}.")
    return Checkpoint(folder, step, manifest)


def list_checkpoints(run: Path) -> list[Checkpoint]:
    """A run's checkpoints, the last saved last; none if there is no such folder.

    Those with no readable manifest have lost their place in the order, and come at the end.
    """
    folders: dict[int, Path] = {}
    for name in sorted(os.listdir(run)) if os.path.lexists(run) else ():
        step = step_of(name)
        if step is not None and _holds_checkpoint(run / name):
            folders.setdefault(step, run / name)  # a replaced one counts until the new one is there
    found = [read_checkpoint(folder, step) for step, folder in folders.items()]
    return sorted(found, key=lambda c: (c.manifest.sequence if c.manifest else math.inf, c.step))


def _holds_checkpoint(folder: Path) -> bool:
    """False for a file, and for a folder where pruning has left only someone else's files."""
    if not folder.is_dir():
        return False
    names = os.listdir(folder)
    if PRUNED in names:
        return MANIFEST in names
    return not names or any(name == MANIFEST or name.endswith(SUFFIX) for name in names)


def ranked(checkpoints: Iterable[Checkpoint], metric: str, mode: str) -> list[Checkpoint]:
    """Those that have a value other than NaN for `metric`: the best first, then the earliest."""
    sign = 1 if mode == "min" else -1
    scores = [(c.manifest.metrics.get(metric, math.nan), c) for c in checkpoints if c.manifest]
    scores = [(sign * value, c) for value, c in scores if not math.isnan(value)]
    return [c for _, c in sorted(scores, key=lambda pair: pair[0])]
