"""What a file in none of the formats really is, and what to do about it."""

from __future__ import annotations

from nove.errors import CorruptFileError
from nove.store.files.input_file import AGAIN

_ARCHIVES = b"\x1f\x8b\x08", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"Rar!"


def diagnose(file: str, start: bytes) -> CorruptFileError:
    """The error for a file that begins with `start`, and that no reader recognises."""
    return CorruptFileError(f"{file} {_cause(start)}")


def _cause(start: bytes) -> str:
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not start:
        return f"is empty: its download or copy never began. {AGAIN}"
    if text.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository."
    if text.startswith((b"<!doctype", b"<html", b"<head", b"<?xml")):
        return "is an HTML page, perhaps a login or an error. Download the raw file instead."
    if start.startswith((b"lmgg", b"fmgg", b"tjgg")):
        return "is a GGML file, which llama.cpp wrote before GGUF. Get the model as a GGUF."
    if start.startswith(b"\x93NUMPY"):
        return "is one NumPy array, with no name. Open it with numpy.load, and pass it in a dict."
    if start.startswith(b"PK\x03\x04"):
        return "is a zip archive, but neither a PyTorch file nor an .npz. Unpack it first."
    if start.startswith(b"././@PaxHeader"):
        return "is a tar archive, as PyTorch wrote before 2017. Save it again with PyTorch."
    if start.startswith(_ARCHIVES) or start[257:262] == b"ustar":
        return "is compressed, or is an archive. Unpack it first."
    if start.startswith(b"\x89HDF"):
        return "is an HDF5 file, which nove does not read. Pass its arrays in a dict."
    if text.startswith(b"{"):
        return "is JSON text, not weights. Give a shard index by its path, beside its shards."
    if len(start) < 9:
        return f"is cut short: {len(start)} bytes cannot hold a header. {AGAIN}"
    return (
        "is not a safetensors file, a PyTorch file, a GGUF or an .npz, or else is damaged: "
        f"it begins with {start[:16]!r}."
    )
