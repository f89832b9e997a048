"""`nove verify`."""

from __future__ import annotations

import argparse
from functools import partial
from typing import NamedTuple

from nove.cli import targets
from nove.cli.output import FOUND, OK, Add, add_json_flag, one_line, print_json
from nove.errors import CorruptFileError
from nove.store.files import layout, reader
from nove.store.files.storage import AnyPath
from nove.store.load.sources import read_live
from nove.train.checkpoint import restore


class _Verdict(NamedTuple):
    path: str
    status: str
    detail: str


def add_commands(add: Add) -> None:
    """Add `verify`."""
    parser = add("verify", run)
    targets.add_storage_options(parser)
    parser.add_argument(
        "paths", type=targets.Location, nargs="+", metavar="path", help=targets.HELP
    )
    add_json_flag(parser)


def run(options: argparse.Namespace) -> int:
    """Check every tensor against its checksum. Exits with 1 if anything is damaged."""
    verdicts: list[_Verdict] = []
    for path in options.paths:
        verdicts += read_live(path, partial(_check, path))
    if options.json:
        print_json([verdict._asdict() for verdict in verdicts])
    else:
        for path, status, detail in verdicts:
            print(f"{status:9}  {one_line(detail if status == 'damaged' else f'{path}: {detail}')}")
    return FOUND if any(verdict.status == "damaged" for verdict in verdicts) else OK


def _check(path: AnyPath, checkpoints: list[layout.Checkpoint]) -> list[_Verdict]:
    if not checkpoints:
        return list(map(_check_file, targets.files_in(path)))
    verdicts = [
        verdict
        for checkpoint in checkpoints
        if (verdict := _check_checkpoint(checkpoint)).status == "ok"
        or not layout.has_moved(checkpoint)
    ]
    if not verdicts:
        raise layout.MovedError(f"The checkpoints of {path} were pruned while they were read.")
    if checkpoints[0].path != path:  # a run, which may hold a final model too
        verdicts += map(_check_file, targets.weight_files(path))
    return verdicts


def _check_file(path: AnyPath) -> _Verdict:
    try:
        saved = reader.open_path(path)
        reader.verify(saved.tensors.values())
    except CorruptFileError as error:
        return _Verdict(str(path), "damaged", str(error))
    except FileNotFoundError as error:
        if not path.exists():
            raise
        return _Verdict(str(path), "damaged", f"{path} lacks its shard {error.filename}.")
    if not saved.checked:
        return _Verdict(str(path), "unchecked", "well-formed, but its writer gave no checksums")
    return _Verdict(str(path), "ok", f"{len(saved.tensors)} tensors")


def _check_checkpoint(checkpoint: layout.Checkpoint) -> _Verdict:
    path, _, manifest, damage = checkpoint
    if manifest is None:
        return _Verdict(str(path), "damaged", damage)
    try:
        for name in manifest.file_names():
            reader.verify(restore.open_file(path / name, manifest).tensors.values())
    except CorruptFileError as error:
        return _Verdict(str(path), "damaged", str(error))
    return _Verdict(str(path), "ok", ", ".join(manifest.kinds))
