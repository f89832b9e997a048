"""The members of a zip archive, as PyTorch's files and NumPy's are. Nothing is extracted."""

from __future__ import annotations

import struct
import zipfile
import zlib

import numpy as np

from nove.backend.dtypes import Array
from nove.errors import CorruptFileError
from nove.store.files.input_file import AGAIN, InputFile
from nove.store.formats.crc import crc32

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_MAGIC = b"PK\x03\x04"
_BEST_RATIO = 1032  # of deflate


class Member:
    """One file in an archive. It is read, and inflated, each time that it is asked for."""

    def __init__(self, file: InputFile, info: zipfile.ZipInfo) -> None:
        self._file, self._info, self.size = file, info, info.file_size
        self._sound: bool | None = None
        self.checked = bool(info.CRC) or not self.size  # PyTorch can be told to write 0
        if (
            info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            or info.flag_bits & 1
        ):
            raise self._damaged("is encrypted, or compressed in another way than by deflate")
        most = info.compress_size * (_BEST_RATIO if info.compress_type else 1)
        if self.size > most or info.header_offset < 0:
            raise self._damaged("has an impossible size or place")

    def _damaged(self, fault: str) -> CorruptFileError:
        name = self._info.filename
        return CorruptFileError(f"{self._file.label} is damaged: {name!r:.200} {fault}. {AGAIN}")

    def read(self, count: int | None = None) -> Array:
        """Its bytes, or up to the first `count`, as a read-only array. They are not checked."""
        info, count = self._info, self.size if count is None else min(count, self.size)
        magic, *lengths = _LOCAL_HEADER.unpack(self._file.view(info.header_offset, 30))
        if magic != _MAGIC:
            raise self._damaged("is not where the archive says")
        start = info.header_offset + _LOCAL_HEADER.size + sum(lengths)
        if info.compress_type == zipfile.ZIP_STORED or not count:
            return self._file.view(start, count)
        enough = min(info.compress_size, 2 * count + 1024) if count < self.size else None
        try:
            packed = self._file.view(start, enough or info.compress_size)
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, count)
        except zlib.error as error:
            raise self._damaged(f"cannot be inflated ({error})") from None
        if len(data) < count:
            raise self._damaged("is shorter than the archive says")
        return np.frombuffer(data, np.uint8)

    def is_sound(self) -> bool:
        """Whether its bytes agree with their CRC, if it has one."""
        if self._sound is None:
            self._sound = not self.checked or crc32(self.read()) == self._info.CRC
        return self._sound

    def checked_bytes(self) -> bytes:
        """Its bytes. Raises if they are damaged."""
        data = self.read().tobytes()
        if self.checked and zlib.crc32(data) != self._info.CRC:
            raise self._damaged("has a wrong checksum")
        return data


def recognises(start: bytes) -> bool:
    """Whether a file's first bytes are those of a zip archive, which may be empty."""
    return start.startswith((_MAGIC, b"PK\x05\x06"))


def members_of(file: InputFile) -> dict[str, Member]:
    """The files by name, from the directory at the archive's end."""
    try:
        with zipfile.ZipFile(file.stream()) as archive:
            infos = [info for info in archive.infolist() if not info.filename.endswith("/")]
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError) as error:
        raise CorruptFileError(
            f"{file.label} is a zip archive, as PyTorch's files are, that is cut short or damaged "
            f"({error}). {AGAIN}"
        ) from None
    members = {info.filename: Member(file, info) for info in infos}
    if len(members) < len(infos) or sum(info.compress_size for info in infos) > file.size:
        raise CorruptFileError(f"{file.label} is damaged: its members overlap. {AGAIN}")
    return members
