"""`nove average`."""

from __future__ import annotations

import argparse

from nove.cli import targets
from nove.cli.output import OK, Add, one_line, size_text
from nove.store.files import writer
from nove.store.files.format import Notes
from nove.store.load.average import average
from nove.store.load.source import FileSource


def add_commands(add: Add) -> None:
    """Add `average`."""
    parser = add("average", run)
    targets.add_storage_options(parser)
    parser.add_argument(
        "sources", type=targets.Location, nargs="+", metavar="source", help=targets.HELP
    )
    parser.add_argument(
        "-o",
        "--output",
        type=targets.Location,
        required=True,
        help="a .safetensors path, or a folder",
    )
    parser.add_argument(
        "--weights", type=float, nargs="+", metavar="W", help="one for each source (default: equal)"
    )
    parser.add_argument("--prefix", help="average only the keys under this dotted prefix")
    parser.add_argument("--max-shard-size", metavar="SIZE", help="write shards, such as 2GB each")
    parser.add_argument("--force", action="store_true", help="replace an existing output")


def run(options: argparse.Namespace) -> int:
    """Write the weighted mean of several checkpoints."""
    sources = [FileSource(targets.open_weights(path)) for path in options.sources]
    mean = average(sources, options.weights, options.prefix)
    path = targets.destination(options.output, mean.root, options.force)
    names = [name for name in mean if name not in mean.tied and name not in mean.omitted]
    mean.verify(names)
    arrays = {name: mean.read(name) for name in names}
    contents = writer.Contents(arrays, Notes(mean.root, dict(mean.tied), dict(mean.omitted)))
    written = writer.write(path, contents, options.max_shard_size)
    size = size_text(sum(array.nbytes for array in arrays.values()))
    print(one_line(f"{written}: {len(mean)} tensors from {len(sources)} checkpoints, {size}"))
    return OK
