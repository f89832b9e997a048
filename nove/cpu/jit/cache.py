"""Machine code on disk, in the user's cache folder or in NUMBA_CACHE_DIR."""

import os
import re
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

import numba
from numba.misc.appdirs import user_cache_dir
from xxhash import xxh3_128

from nove.cpu.jit.target import IDENTITY

_ROOT = Path(__file__).parents[3]
_IMPORT = re.compile(rb"^from (nove[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


@cache
def _source(file: Path) -> tuple[bytes, list[Path]]:
    """A file's text, and the files of nove that it imports from."""
    text = file.read_bytes()
    candidates = []
    for module, names in _IMPORT.findall(text):
        path = _ROOT.joinpath(*module.decode().split("."))
        if path.is_dir():
            candidates += [path / name.decode() for name in re.findall(rb"\w+", names)]
        candidates.append(path)
    return text, [file for path in candidates if (file := path.with_suffix(".py")).is_file()]


@cache
def fingerprint(file: Path) -> bytes:
    """A digest of a source file and of everything in nove that it imports, however indirectly."""
    digest, files = xxh3_128(IDENTITY.encode()), [file]
    for current in files:
        text, imported = _source(current)
        digest.update(text)
        files.extend(other for other in imported if other not in files)
    return digest.digest()


class Entry:
    """The place for one function's code. Stale or damaged contents count as absent."""

    def __init__(self, name: str, sources: list[Path]) -> None:
        folder = numba.config.CACHE_DIR or user_cache_dir("nove", appauthor=False)
        key = xxh3_128(f"{name} {sources} {IDENTITY}".encode()).hexdigest()
        self._path = Path(folder, "kernels", key)
        self._fingerprint = b"".join([name.encode(), *map(fingerprint, sources)])

    def _seal(self, contents: bytes) -> bytes:
        return xxh3_128(self._fingerprint + contents).digest()

    def read(self) -> bytes | None:
        """What `write` was given for this very function, source, interpreter and processor."""
        with suppress(OSError):
            stored = self._path.read_bytes()
            if stored[:16] == self._seal(stored[16:]):
                return stored[16:]
        return None

    def write(self, contents: bytes) -> None:
        """Store `contents` atomically. Where that fails, the next process compiles again."""
        draft = self._path.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(self._seal(contents) + contents)
                os.replace(draft, self._path)
            finally:
                draft.unlink(missing_ok=True)
