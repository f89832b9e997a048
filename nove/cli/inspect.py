"""`nove inspect`."""

from __future__ import annotations

import argparse
import os
import reprlib
import time
from typing import Any

from nove.cli import targets
from nove.cli.hub_headers import is_hub_name, open_headers
from nove.cli.output import OK, Add, add_json_flag, one_line, print_json, print_table, size_text
from nove.store.files import layout, reader
from nove.store.files.format import DTYPES
from nove.store.files.storage import AnyPath, locate
from nove.store.load.rename import below
from nove.store.load.sources import read_live
from nove.store.outline import Leaf, render

_MOST_VALUES = 40
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 80


def add_commands(add: Add) -> None:
    """Add `inspect`."""
    parser = add("inspect", run)
    targets.add_storage_options(parser)
    parser.add_argument("path", help=f"{targets.HELP}; or a Hub model, as owner/name")
    parser.add_argument("--all", action="store_true", help="show each of the repeated blocks")
    add_json_flag(parser)


def run(options: argparse.Namespace) -> int:
    """Show the tree of a file, a shard set, a run or a Hub model, from headers alone."""
    checkpoints, files = _open(options)
    if options.json:
        listed = [_checkpoint_data(checkpoint) for checkpoint in checkpoints]
        print_json({"checkpoints": listed, "files": [_file_data(saved) for saved in files]})
        return OK
    if checkpoints:
        print_table([("checkpoint", "saved", "metrics", ""), *_checkpoint_rows(checkpoints)])
    # A checkpoint has such a file for each loader and schedule, whose state is in its notes.
    bare = [each for each in files if checkpoints and not each.tensors and not each.values]
    texts = [_file_text(each, fold=not options.all) for each in files if each not in bare]
    if bare:
        names = ", ".join(os.path.basename(each.label) for each in bare)
        texts.append(one_line(f"Without tensors: {names}"))
    for position, text in enumerate(texts):
        print("\n" * bool(position or checkpoints) + text)
    return OK


def _open(options: argparse.Namespace) -> tuple[list[layout.Checkpoint], list[reader.Saved]]:
    if is_hub_name(options.path):
        return [], [open_headers(options.path)]
    path = locate(options.path, options.storage_options)
    return read_live(path, lambda found: (found, list(map(reader.open_path, _shown(path, found)))))


def _shown(path: AnyPath, checkpoints: list[layout.Checkpoint]) -> list[AnyPath]:
    """For a run, only the stores of its last checkpoint; otherwise every file."""
    if not checkpoints or checkpoints[0].path == path:
        return targets.files_in(path)
    for folder, _, manifest, _ in reversed(checkpoints):
        if manifest is not None:
            stores = [key for key, kind in manifest.kinds.items() if kind in ("store", "module")]
            return [folder / layout.file_name(key) for key in stores]
    return []


def _checkpoint_data(checkpoint: layout.Checkpoint) -> dict[str, Any]:
    manifest = checkpoint.manifest
    return {
        "path": str(checkpoint.path),
        "step": checkpoint.step,
        "time": manifest and manifest.time,
        "metrics": manifest and manifest.metrics,
        "keys": manifest and list(manifest.kinds),
        "damage": checkpoint.damage or None,
    }


def _checkpoint_rows(checkpoints: list[layout.Checkpoint]) -> list[tuple[str, ...]]:
    last = next((each.manifest for each in reversed(checkpoints) if each.manifest), None)
    best = layout.ranked(checkpoints, last.best, last.mode)[:1] if last and last.best else []
    rows: list[tuple[str, ...]] = []
    for checkpoint in checkpoints:
        manifest = checkpoint.manifest
        if manifest is None:
            rows.append((checkpoint.path.name, "", "", checkpoint.damage))
            continue
        saved = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(manifest.time))
        metrics = " ".join(f"{name}={value:.4g}" for name, value in manifest.metrics.items())
        marks = ["best"] * (checkpoint in best) + ["last"] * (manifest is last)
        rows.append(
            (checkpoint.path.name, saved, metrics, ", ".join(marks if checkpoints[1:] else ()))
        )
    return rows


def _dtype(stored: reader.Stored) -> str:
    return DTYPES[stored.code].name if stored.code in DTYPES else one_line(stored.code)


def _bytes(saved: reader.Saved) -> int:
    return sum(stored.nbytes for key, stored in saved.tensors.items() if key == stored.key)


def _file_data(saved: reader.Saved) -> dict[str, Any]:
    tensors = {
        key: {"shape": each.shape, "dtype": _dtype(each), "tied_to": saved.notes.tied.get(key)}
        for key, each in saved.tensors.items()
    }
    return {
        "path": saved.label,
        "format": saved.format,
        "root": saved.notes.root,
        "bytes": _bytes(saved),
        "files": len(saved.entries),
        "checksums": saved.checked,
        "metadata": saved.metadata,
        "omitted": list(saved.notes.omitted),
        "tensors": tensors,
        "values": {key: _BRIEF.repr(value) for key, value in saved.values.items()},
    }


def _file_text(saved: reader.Saved, fold: bool) -> str:
    facts = [size_text(_bytes(saved)), "checksums" if saved.checked else "no checksums"]
    if saved.format != "safetensors":
        facts.insert(0, saved.format)
    if len(saved.entries) > 1:
        facts.append(f"{len(saved.entries)} shards")
    if saved.notes.omitted:
        facts.append(f"{len(saved.notes.omitted)} frozen tensors left out")
    leaves = {
        name: Leaf(
            saved.tensors[key].shape, _dtype(saved.tensors[key]), "", saved.notes.tied.get(key)
        )
        for name, key in below(saved.notes.root or "", saved.tensors).items()
    }
    tree = render(saved.notes.root or os.path.basename(saved.label), leaves, {}, fold)
    shown = list(saved.values.items())[:_MOST_VALUES]
    values = [one_line(f"{key} = {_BRIEF.repr(value)}") for key, value in shown]
    if rest := len(saved.values) - len(shown):
        values.append(f"and {rest} more values, which --json lists")
    return "\n".join([f"{one_line(saved.label)}: {', '.join(facts)}", tree, *values])
