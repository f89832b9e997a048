"""What a file that is not valid safetensors really is, and what to do about it."""

from __future__ import annotations

import json
import os
import shlex
from contextlib import suppress

from nove.errors import CorruptFileError
from nove.store.files.format import MAX_HEADER_BYTES, SUFFIX
from nove.store.files.memory_map import Bytes

_CONVERTER = (
    "import sys, torch, safetensors.torch as s; "
    "d = torch.load(sys.argv[1], map_location='cpu', weights_only=True); "
    "s.save_file({k: v.contiguous().clone() for k, v in d.items()}, sys.argv[2])"
)
_AGAIN = "Copy or download it again."


def pickle_advice(file: str) -> str:
    """How to convert a PyTorch file, ending in the command on a line of its own."""
    converted = os.path.splitext(file)[0] + (".converted" if file.endswith(SUFFIX) else "") + SUFFIX
    return (
        "nove never unpickles, since that can run code. "
        "Where PyTorch is installed, this converts a saved state_dict:\n"
        f'  python -c "{_CONVERTER}" {shlex.join([file, converted])}'
    )


def has_header(start: bytes) -> bool:
    """Whether a file's first nine bytes are those of a safetensors file."""
    return start[4:9] == b"\0\0\0\0{"


def diagnose(file: str, data: Bytes, complaint: str) -> CorruptFileError:
    """The error for `data`, which the safetensors library refused with `complaint`."""
    cause = _other_kind(file, data[:512]) or _damage(data) or f"is damaged ({complaint}). {_AGAIN}"
    return CorruptFileError(f"{file} {cause}")


def _other_kind(file: str, start: bytes) -> str | None:
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not start:
        return f"is empty: its download or copy never began. {_AGAIN}"
    if has_header(start):
        return None
    if text.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository."
    if text.startswith((b"<!doctype", b"<html", b"<head", b"<?xml")):
        return "is an HTML page, perhaps a login or an error. Download the raw file instead."
    if start.startswith(b"GGUF"):
        return "is a GGUF file, which nove does not read. Get the model's safetensors files."
    if start.startswith(b"\x93NUMPY") or (start.startswith(b"PK") and b".npy" in start):
        return "is a NumPy file. Open it with numpy.load, and pass the arrays to transfer."
    if start.startswith(b"PK\x03\x04") and b".pkl" not in start:
        return "is a zip archive. Unpack it first."
    if start.startswith((b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")):
        return f"is a PyTorch pickle, not safetensors. {pickle_advice(file)}"
    if text.startswith(b"{"):
        return "is JSON text, not safetensors. A shard index has a name that ends in .json."
    return None


def _damage(data: Bytes) -> str | None:
    if len(data) < 9:
        return f"is cut short: {len(data)} bytes cannot hold a header. {_AGAIN}"
    if data[8:9] != b"{":
        return f"is not a safetensors file, or is damaged: it begins with {data[:16]!r}."
    length = int.from_bytes(data[:8], "little")
    if length > MAX_HEADER_BYTES:
        return f"claims a header of {length:,} bytes, and the limit is {MAX_HEADER_BYTES:,}."
    if 8 + length > len(data):
        return f"is cut short: it ends inside its header, after {len(data):,} bytes. {_AGAIN}"
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        header = json.loads(data[8 : 8 + length])
        header.pop("__metadata__", None)
        size = 8 + length + max((info["data_offsets"][1] for info in header.values()), default=0)
        if size != len(data):
            fault = "is cut short" if size > len(data) else "is too long"
            return f"{fault}: it has {len(data):,} bytes, and should have {size:,}. {_AGAIN}"
    return None
