"""Downloads that are checked, and that appear whole or not at all."""

import hashlib
from pathlib import Path
from typing import Any, BinaryIO

from nove.errors import CorruptFileError
from nove.store.files.atomic import staging, through_links
from nove.store.load.sources import as_path

_TIMEOUT_SECONDS = 60
_MAX_BYTES = 1 << 30


def download_file(
    url: str, path: Path, checksum: str, algorithm: str = "md5", progress: bool = True
) -> Path:
    """Fetch `url`, whose hash begins with `checksum`. A failure leaves `path` as it was."""

    def fetch(hidden: Path) -> None:
        with hidden.open("wb") as file:
            found = _copy(url, file, path, algorithm, progress)
        if not found.startswith(checksum):
            raise CorruptFileError(
                f"The download of {url} is cut short or is not the published file: its "
                f"{algorithm.upper()} is {found}, not {checksum}. Nothing was kept. Try again, or "
                f"put the file at {path}."
            )

    target = through_links(as_path(path))
    with staging(target, interruptible=True) as stage:
        stage.add(target.name, fetch)
        stage.commit()
    return path


def _length(response: Any) -> int | None:
    text = response.headers.get("Content-Length", "")
    return int(text) if text.isdecimal() else None


def _copy(url: str, file: BinaryIO, path: Path, algorithm: str, progress: bool) -> str:
    """Write what `url` holds to `file`, and return its hash."""
    from http.client import HTTPException
    from urllib.request import urlopen

    from tqdm import tqdm

    digest = hashlib.new(algorithm, usedforsecurity=False)
    try:
        with (
            urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
            tqdm(
                desc=path.name,
                total=_length(response),
                unit="B",
                unit_scale=True,
                disable=not progress,
            ) as bar,
        ):
            while chunk := response.read(1 << 16):
                if file.tell() > _MAX_BYTES:
                    raise OSError(f"it is over the limit of {_MAX_BYTES} bytes")
                file.write(chunk)
                digest.update(chunk)
                bar.update(len(chunk))
            if file.tell() < (_length(response) or 0):
                raise OSError("it was cut short")
    except (OSError, HTTPException) as error:
        raise OSError(f"Could not download {url} to {path.parent}: {error}") from error
    return digest.hexdigest()
