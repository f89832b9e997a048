"""Shard sets: their sizes, their names and their Hugging Face style index."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePosixPath, PureWindowsPath

from nove.backend.dtypes import Array
from nove.errors import ArgumentError, CorruptFileError
from nove.store.files.format import INDEX_SUFFIX, MAX_HEADER_BYTES, SUFFIX
from nove.store.files.storage import AnyPath, names_in

_NUMBERED = r"-\d{5,}-of-\d{5,}\.safetensors"


def parse_size(size: int | str) -> int:
    """A number of bytes, given as one or as text such as "2GB" or "500 MiB"."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([KMGT])(I?))?B?", str(size).strip().upper())
    count = 0
    if found:
        power = "KMGT".index(found[2]) + 1 if found[2] else 0
        count = int(float(found[1]) * (1024 if found[3] else 1000) ** power)
    if count < 1:
        raise ArgumentError(
            f'max_shard_size must be a positive number of bytes or like "2GB", not {size!r}.'
        )
    return count


def partition(arrays: Mapping[str, Array], limit: int) -> list[dict[str, Array]]:
    """The arrays in order, in groups of at most `limit` bytes. A larger one stands alone."""
    groups: list[dict[str, Array]] = [{}]
    size = 0
    for key, array in arrays.items():
        if groups[-1] and size + array.nbytes > limit:
            groups.append({})
            size = 0
        groups[-1][key] = array
        size += array.nbytes
    return groups


def index_path(path: AnyPath) -> AnyPath:
    """The index that stands for the file `path` when it is saved in shards."""
    return path.parent / (path.name + INDEX_SUFFIX)


def shard_name(path: AnyPath, save: str, number: int, count: int) -> str:
    """The name of one shard of `path`, where `save` is eight hex digits."""
    return f"{path.name.removesuffix(SUFFIX)}-{save}-{number:05}-of-{count:05}{SUFFIX}"


def is_shard(name: str) -> bool:
    """Whether a file is named as one of a set."""
    return re.search(r"-\d{5,}-of-\d{5,}\.\w+$", name) is not None


def is_index(start: bytes) -> bool:
    """Whether a file's first bytes are JSON text. A safetensors file too may begin with a brace."""
    return start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{") and b"\0" not in start


def existing_shards(path: AnyPath) -> list[AnyPath]:
    """The shards of `path` now in its folder: nove's, and another writer's that its index lists."""
    stem = re.escape(path.name.removesuffix(SUFFIX))
    ours = re.compile(stem + "-[0-9a-f]{8}" + _NUMBERED)
    names = set(filter(ours.fullmatch, names_in(path.parent)))
    with suppress(OSError, CorruptFileError):
        listed = read_index(index_path(path)).values()
        names.update(filter(re.compile(stem + _NUMBERED).fullmatch, listed))
    return [path.parent / name for name in sorted(names)]


def index_text(weight_map: dict[str, str], total_size: int) -> str:
    """The index that sends each key to its shard."""
    index = {"metadata": {"total_size": total_size}, "weight_map": weight_map}
    return json.dumps(index, indent=2) + "\n"


def read_index(path: AnyPath) -> dict[str, str]:
    """The shard of each key, as a name inside the index's folder."""
    if path.stat().st_size > MAX_HEADER_BYTES:
        raise CorruptFileError(
            f"{path} is over the limit for an index, {MAX_HEADER_BYTES:,} bytes."
        )
    try:
        index = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise CorruptFileError(f"{path} is damaged, or is not a JSON index: {error}.") from None
    weight_map = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(weight_map, dict) or not weight_map:
        raise CorruptFileError(f'{path} is not a shard index: it has no "weight_map" of tensors.')
    for name in weight_map.values():
        if not isinstance(name, str) or not _stays_inside(name):
            raise CorruptFileError(f"{path} names the shard {name!r}, which is not in its folder.")
    return weight_map


def _stays_inside(name: str) -> bool:
    path = PurePosixPath(name)
    plain = name.isprintable() and "\\" not in name and bool(path.parts)
    plain = plain and not PureWindowsPath(name).drive
    return plain and not path.is_absolute() and ".." not in path.parts
