"""What nove adds to a safetensors file: checksums, and the `nove` entry in its metadata."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import numpy as np

from nove.backend import dtypes
from nove.backend.devices import to_host
from nove.backend.dtypes import Array, NumpyDType
from nove.errors import CorruptFileError, StoreError

VERSION = 1
SUFFIX = ".safetensors"
INDEX_SUFFIX = ".index.json"
MAX_HEADER_BYTES = 100_000_000
"""The safetensors library's limit, which nove applies to a shard index too."""
MAX_NESTING = 100

DTYPES = {
    "BOOL": dtypes.bool_.numpy_dtype,
    "U8": dtypes.uint8.numpy_dtype,
    "U16": dtypes.uint16.numpy_dtype,
    "U32": dtypes.uint32.numpy_dtype,
    "U64": dtypes.uint64.numpy_dtype,
    "I8": dtypes.int8.numpy_dtype,
    "I16": dtypes.int16.numpy_dtype,
    "I32": dtypes.int32.numpy_dtype,
    "I64": dtypes.int64.numpy_dtype,
    "F8_E4M3": dtypes.float8_e4m3fn.numpy_dtype,
    "F8_E5M2": dtypes.float8_e5m2.numpy_dtype,
    "F16": dtypes.float16.numpy_dtype,
    "BF16": dtypes.bfloat16.numpy_dtype,
    "F32": dtypes.float32.numpy_dtype,
    "F64": dtypes.float64.numpy_dtype,
    "C64": dtypes.complex64.numpy_dtype,
}
CODES = {dtype: code for code, dtype in DTYPES.items()}


def code_of(key: str, dtype: NumpyDType) -> str:
    """The format's name for the dtype of the value under `key`."""
    if dtype not in CODES:
        raise StoreError(
            f"Nothing was saved: {key!r} is {dtype}, which safetensors lacks. "
            "Use complex64, or keep nove.view_as_real of the tensor."
        )
    return CODES[dtype]


class Notes(NamedTuple):
    """What a file, or a whole shard set, says beyond its tensors."""

    root: str | None = None
    """The name of the store that was saved, with which every key begins."""
    tied: dict[str, str] = {}  # noqa: RUF012  (never written to)
    """For each further name of a tied tensor, the key that it is written under."""
    omitted: dict[str, str] = {}  # noqa: RUF012
    """The checksums of tensors that were left out, which a store must already hold."""
    structure: Any = None
    """How `nove.load` nests the tensors, and the plain values among them."""
    extra: Any = None
    """Any JSON value that the writer wants back."""


class Entry(NamedTuple):
    """The `nove` entry of one file."""

    checksums: dict[str, str]
    notes: Notes
    shard: tuple[str, int, int] | None = None
    """The save that wrote this shard, its number from 1, and the number of shards."""


def row_major(array: Array) -> Array:
    """The values in main memory as a file has them; no copy if they lie so already."""
    return np.asarray(to_host(array), order="C")


def raw_bytes(array: Array) -> Array:
    """The bytes that a file would hold for `array`."""
    return row_major(array).reshape(-1).view(np.uint8)


def checksum(key: str, array: Array) -> str:
    """XXH3-64 of a tensor's key, dtype, shape and bytes."""
    import xxhash

    shape = ",".join(map(str, array.shape))
    running = xxhash.xxh3_64(f"{key}\0{code_of(key, array.dtype)}\0{shape}\0".encode())
    running.update(raw_bytes(array))
    return running.hexdigest()


def _compact(fields: dict[str, Any]) -> str:
    return json.dumps(fields, separators=(",", ":"))


def digest(fields: dict[str, Any]) -> str:
    """XXH3-64 of JSON fields."""
    import xxhash

    return xxhash.xxh3_64_hexdigest(_compact(fields).encode())


def to_metadata(entry: Entry) -> dict[str, str]:
    """The safetensors metadata that records `entry`."""
    fields = {"version": VERSION, "checksums": entry.checksums, **entry.notes._asdict()}
    fields["shard"] = entry.shard
    return {"format": "pt", "nove": _compact({**fields, "digest": digest(fields)})}


def from_metadata(metadata: dict[str, str], file: str) -> Entry | None:
    """The entry in a file's metadata, or None for another writer's file."""
    damaged = CorruptFileError(f"{file} is damaged: its nove metadata is not as it was written.")
    if "nove" not in metadata:
        # Under a damaged key the entry would be passed over, and the file be loaded unchecked.
        if any(_is_entry(value) for key, value in metadata.items() if len(key) == len("nove")):
            raise damaged
        return None
    try:
        fields = json.loads(metadata["nove"])
        if fields.pop("digest") != digest(fields):  # first, as the damage may be in the version
            raise damaged
        if fields["version"] > VERSION:
            raise StoreError(
                f"{file} is in version {fields['version']} of nove's format, and this nove reads "
                f"up to version {VERSION}. Upgrade nove."
            )
        notes = Notes(*(fields[name] for name in Notes._fields))
        return Entry(dict(fields["checksums"]), notes, fields["shard"] and tuple(fields["shard"]))
    except (ValueError, KeyError, TypeError, RecursionError):
        raise damaged from None


def _is_entry(text: str) -> bool:
    return text.startswith('{"version":') and '"checksums":' in text[:32]
