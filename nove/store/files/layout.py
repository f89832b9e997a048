"""A run's folder: what its checkpoints are called, and their manifests. Reads no tensors.

Readers take no lock, so a live run's writer may prune or replace a checkpoint that they have
listed. One that finds damage asks `has_moved` before it believes it.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from nove.errors import CorruptFileError, StoreError
from nove.store.files.format import SUFFIX, digest
from nove.store.files.storage import AnyPath, names_in, storage_of

T = TypeVar("T")

VERSION = 1
MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 10_000_000
REPLACED = ".replaced"
"""Ends a checkpoint's name while a new one of the same step takes its place."""
PRUNED = ".nove-pruned"
"""Marks a folder where pruning has left only someone else's files."""
INCOMPLETE = ".nove-incomplete"
"""Marks a folder in object storage that is being filled or emptied."""
BASE_KINDS = {"module": "store", "wrapper": "optimizer"}
"""Kinds whose files hold more than those of their base kind. Older readers refuse them."""

_NAME = re.compile(rf"step-([0-9]{{8}}|[1-9][0-9]{{8,}})({re.escape(REPLACED)})?")
_MOST_SCANS = 100


class Manifest(NamedTuple):
    """What a checkpoint says of itself."""

    step: int
    sequence: int
    """Counts the run's saves, so the highest is the last saved."""
    save: str
    """A random ID that each of the checkpoint's files has too."""
    time: float
    metrics: dict[str, float]
    best: str | None
    mode: str
    kinds: dict[str, str]
    """For each key, "store", "optimizer", "dict", "object", or one of `BASE_KINDS`."""
    random: dict[str, Any]
    ranks: int = 1
    """How many processes saved it. Each but the first has added a file."""
    threads: int | None = None
    """How many threads the CPU kernels had, if that was recorded."""

    def file_names(self) -> list[str]:
        """The files that the checkpoint is made of, beside the manifest."""
        return [file_name(key) for key in (*self.kinds, *map(part_key, range(1, self.ranks)))]


class Checkpoint(NamedTuple):
    """One checkpoint's folder, with its manifest or else what is wrong with that."""

    path: AnyPath
    step: int
    manifest: Manifest | None
    damage: str = ""


def checkpoint_path(run: AnyPath, step: int) -> AnyPath:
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


def read_json(path: AnyPath, version: int, parse: Callable[[dict[str, Any]], T]) -> T:
    """`parse` of the fields of a JSON file with a "digest", and a "version" of up to `version`."""
    try:
        if path.stat().st_size > MAX_MANIFEST_BYTES:
            raise ValueError("too large")
        fields = json.loads(path.read_bytes())
        if fields.pop("digest") != digest(fields):  # first, as the damage may be in the version
            raise ValueError("wrong digest")
        if fields["version"] > version:
            raise StoreError(
                f"{path} is in version {fields['version']} of nove's checkpoint format, and this "
                f"nove reads up to version {version}. Upgrade nove."
            )
        return parse(fields)
    except FileNotFoundError:
        raise CorruptFileError(f"{path} is missing.") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise CorruptFileError(f"{path} is damaged: it is not as it was written.") from None


def read_manifest(folder: AnyPath) -> Manifest:
    """A checkpoint's manifest. Raises `CorruptFileError` if it is absent or damaged."""

    def parse(fields: dict[str, Any]) -> Manifest:
        metrics = {name: float(value) for name, value in fields["metrics"].items()}
        fields = Manifest._field_defaults | fields | {"metrics": metrics}
        return Manifest(*(fields[name] for name in Manifest._fields))

    return read_json(folder / MANIFEST, VERSION, parse)


def read_checkpoint(folder: AnyPath, step: int) -> Checkpoint:
    """The checkpoint in a folder that is named for `step`."""
    try:
        manifest = read_manifest(folder)
    except CorruptFileError as error:
        return Checkpoint(folder, step, None, str(error))
    if manifest.step != step:
        return Checkpoint(folder, step, None, f"{folder} holds step {manifest.step}.")
    pruning = (folder / PRUNED).exists()
    return Checkpoint(folder, step, manifest, f"{folder} is being pruned." if pruning else "")


def has_moved(checkpoint: Checkpoint) -> bool:
    """Whether a writer has pruned or replaced it since it was listed."""
    now = read_checkpoint(checkpoint.path, checkpoint.step)
    marks = [each.manifest and each.manifest.save for each in (checkpoint, now)]
    return marks[0] != marks[1] or now.damage != checkpoint.damage


class MovedError(StoreError):
    """A checkpoint was pruned or replaced while it was being read. List the run again."""


class Listing:
    """A run's checkpoints. Asked again, it reads only the manifests that have changed."""

    def __init__(self, run: AnyPath) -> None:
        self._run = run
        self._known: dict[tuple[Any, ...], Checkpoint | None] = {}

    def checkpoints(self) -> list[Checkpoint]:
        """The last saved last; none if there is no such folder.

        Those with no readable manifest have lost their place in the order, and come at the end.
        """
        for _ in range(_MOST_SCANS):  # until a scan finds just what has been read
            known, versions = self._known, self._scan()
            self._known = {v: known[v] if v in known else self._read(v[0]) for v in versions}
            if all(version in known and version[1] for version in versions):
                break
        found: dict[int, Checkpoint] = {}
        for each in filter(None, self._known.values()):
            found.setdefault(each.step, each)  # a replaced one counts until the new one is there
        return sorted(
            found.values(), key=lambda c: (c.manifest.sequence if c.manifest else math.inf, c.step)
        )

    def _scan(self) -> list[tuple[Any, ...]]:
        run, storage = self._run, storage_of(self._run)
        names = sorted(filter(_NAME.fullmatch, names_in(run)))
        return [(name, storage.folder_version(run / name, MANIFEST)) for name in names]

    def _read(self, name: str) -> Checkpoint | None:
        folder = self._run / name
        return read_checkpoint(folder, step_of(name) or 0) if _holds_checkpoint(folder) else None


def list_checkpoints(run: AnyPath) -> list[Checkpoint]:
    """`Listing.checkpoints`, for a caller that asks once."""
    return Listing(run).checkpoints()


def _holds_checkpoint(folder: AnyPath) -> bool:
    """False for a file, an unfinished upload, and what pruning has left of someone else's."""
    try:
        names = storage_of(folder).names(folder)
    except (FileNotFoundError, NotADirectoryError):
        return False
    if PRUNED in names or INCOMPLETE in names:
        return MANIFEST in names
    return not names or any(name == MANIFEST or name.endswith(SUFFIX) for name in names)


def ranked(checkpoints: Iterable[Checkpoint], metric: str, mode: str) -> list[Checkpoint]:
    """Those that have a value other than NaN for `metric`: the best first, then the earliest."""
    sign = 1 if mode == "min" else -1
    scores = [(c.manifest.metrics.get(metric, math.nan), c) for c in checkpoints if c.manifest]
    scores = [(sign * value, c) for value, c in scores if not math.isnan(value)]
    return [c for _, c in sorted(scores, key=lambda pair: pair[0])]
