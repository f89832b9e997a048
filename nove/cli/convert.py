"""`nove convert`."""

from __future__ import annotations

import argparse
import json
import warnings

from nove.backend.dtypes import BY_NUMPY, Array, is_floating
from nove.backend.meta import MetaArray
from nove.cli import regroup, targets
from nove.cli.output import OK, Add, one_line, size_text
from nove.errors import ArgumentError, StoreError
from nove.store.files import reader, shards, writer
from nove.store.files.format import DTYPES, INDEX_SUFFIX, SUFFIX, Notes
from nove.store.files.nested import nesting
from nove.store.files.storage import AnyPath, names_in, storage_of
from nove.store.load.match import misfit
from nove.store.load.pieces import cast
from nove.store.load.rename import below
from nove.store.load.source import FileSource
from nove.store.load.sources import OTHER_SUFFIXES
from nove.store.patterns import join

_FLOATS = {dtype.name: dtype for dtype in DTYPES.values() if is_floating(dtype)}
_OF_WEIGHTS = SUFFIX, *OTHER_SUFFIXES, ".h5", ".msgpack", ".onnx", ".ot", ".tflite"


def add_commands(add: Add) -> None:
    """Add `convert`."""
    parser = add("convert", run)
    targets.add_storage_options(parser)
    parser.add_argument("source", type=targets.Location, help=targets.HELP)
    parser.add_argument(
        "destination", type=targets.Location, help="a .safetensors or .gguf path, or a folder"
    )
    parser.add_argument("--dtype", choices=_FLOATS, help="cast the floating-point tensors")
    parser.add_argument("--quant", metavar="TYPE", help="a GGUF's type, such as f16, q8_0 or q4_0")
    parser.add_argument("--max-shard-size", metavar="SIZE", help="write shards, such as 2GB each")
    parser.add_argument(
        "--strip-prefix",
        metavar="PREFIX",
        default="",
        help="keep only the keys under this dotted prefix, and drop it",
    )
    parser.add_argument(
        "--add-prefix", metavar="PREFIX", default="", help="put this before each key"
    )
    regroup.add_options(parser)
    parser.add_argument("--force", action="store_true", help="replace an existing destination")


def run(options: argparse.Namespace) -> int:
    """Write a checked copy with another dtype, other shards or other names, or as a GGUF."""
    saved = targets.open_weights(options.source)
    if options.destination.suffix == ".gguf":
        return _to_gguf(saved, options)
    if options.quant:
        raise ArgumentError("--quant is for a destination that ends in .gguf. Use --dtype.")
    strip, add = options.strip_prefix.removesuffix("."), options.add_prefix.removesuffix(".")
    if saved.notes.omitted and (strip or add or options.rules or options.dtype):
        raise StoreError(
            f"{saved.label} leaves frozen tensors out; load it and save it whole first."
        )
    keys = below(strip, saved.tensors)
    if strip and not keys:
        tops = ", ".join(list(dict.fromkeys(key.split(".")[0] for key in saved.tensors))[:10])
        raise ArgumentError(f"No key is under {strip!r}; those of {saved.label} begin with {tops}.")
    taken = len(keys)
    source, keys = regroup.regrouped(FileSource(saved), keys, options)
    keys = {join(add, name): key for name, key in keys.items()}
    notes = _renamed_notes(saved) if strip or add or options.rules else saved.notes
    if not (strip or add) and len(below(saved.notes.root or "", keys)) == len(keys):
        notes = notes._replace(root=saved.notes.root)
    path = targets.destination(options.destination, notes.root, options.force)
    source.verify(keys.values())

    arrays, tied, first = {}, {}, dict[str, str]()
    for name, key in keys.items():
        if (earlier := first.setdefault(saved.notes.tied.get(key, key), name)) == name:
            arrays[name] = _cast(key, source.read(key), options.dtype)
        else:
            tied[name] = earlier
    contents = writer.Contents(arrays, notes._replace(tied=tied))
    is_model = options.source.is_dir() and (options.source / "config.json").exists()
    to_folder = path.parent == options.destination and path.name == f"model{SUFFIX}"
    if is_model and to_folder and not (strip or add or options.rules):
        written = _write_whole(contents, options)
    else:
        written = writer.write(path, contents, options.max_shard_size)
    if others := saved.metadata.keys() - {"format"}:
        warnings.warn(f"The metadata {sorted(others)} was not copied.", stacklevel=1)
    if dropped := list(below(strip, saved.values)):
        warnings.warn(
            f"Only tensors were copied, and not {len(dropped)} other values, such as "
            f"{', '.join(dropped[:3])}.",
            stacklevel=1,
        )
    size = size_text(sum(array.nbytes for array in arrays.values()))
    made = f" as {len(keys)}" if options.rules else ""
    print(one_line(f"{written}: {taken} of {len(saved.tensors)} tensors{made}, {size}"))
    return OK


def _write_whole(contents: writer.Contents, options: argparse.Namespace) -> AnyPath:
    """Write the weights with all else that the model's folder has, but for other weights."""
    from nove.models import folder, hub

    source, target = hub.Repository(options.source).with_companions(), options.destination
    files = {**source.kept, hub.CONFIG: source.read(hub.CONFIG) or b""}
    if options.dtype:
        config = hub.parse_json(files[hub.CONFIG], source.folder / hub.CONFIG)
        config |= {key: options.dtype for key in ("dtype", "torch_dtype") if key in config}
        files[hub.CONFIG] = (json.dumps(config, indent=2) + "\n").encode()
    known, left = {name.partition("/")[0] for name in files}, []
    elsewhere = source.folder.resolve() != target.resolve()
    for name in sorted(set(names_in(source.folder)) - known) if elsewhere else ():
        if name.startswith(".") or name.removesuffix(INDEX_SUFFIX).endswith(_OF_WEIGHTS):
            continue
        if (source.folder / name).is_dir():
            left += [name] if names_in(source.folder / name) else []
        elif options.force or not (target / name).exists():
            storage_of(target).write_bytes(target / name, (source.folder / name).read_bytes())
    folder.write_folder(target, files, lambda: contents, options.max_shard_size, source)
    if left:
        warnings.warn(f"The folders {', '.join(left)} were not copied.", stacklevel=1)
    weights = target / hub.WEIGHTS
    return shards.index_path(weights) if options.max_shard_size else weights


def _to_gguf(saved: reader.Saved, options: argparse.Namespace) -> int:
    from nove import models

    path = options.destination
    if options.max_shard_size or options.strip_prefix or options.add_prefix or options.rules:
        raise ArgumentError("A GGUF is one file with llama.cpp's names, so it takes only --quant.")
    if path.exists() and not (options.force and path.is_file()):
        raise ArgumentError(f"{path} exists; pass --force to replace a file.")
    stored = {x.dtype for x in saved.tensors.values() if is_floating(x.dtype)}
    dtype = _FLOATS[options.dtype or (stored.pop().name if len(stored) == 1 else "float32")]
    model = models.load(options.source, dtype=BY_NUMPY[dtype], device="cpu")
    models.save(model, path, quant=options.quant)
    print(one_line(f"{path}: {size_text(path.stat().st_size)}"))
    return OK


def _renamed_notes(saved: reader.Saved) -> Notes:
    """With other keys the file has no root, and loads as another writer's does."""
    if nesting(saved) is not None:
        raise ArgumentError(f"{saved.label} holds nested values, so its keys cannot be changed.")
    return Notes()


def _cast(key: str, array: Array, dtype: str | None) -> Array:
    if dtype is None or not is_floating(array.dtype):
        return array
    if misfit(key, array, MetaArray(array.shape, _FLOATS[dtype]), "file"):
        raise StoreError(f"{key!r} has values that are too large for {dtype}. Nothing was written.")
    return cast(array, _FLOATS[dtype])
