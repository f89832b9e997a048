"""Downloads that are checked, and that appear whole or not at all."""

import hashlib
from pathlib import Path
from typing import BinaryIO

from nove.errors import CorruptFileError
from nove.store.files.atomic import staging, through_links
from nove.store.load.sources import as_path

_TIMEOUT_SECONDS = 60
_MAX_BYTES = 1 << 30


def download_file(url: str, path: Path, md5: str) -> Path:
    """Fetch `url` to `path`, with a progress bar. A failure leaves `path` as it was."""

    def fetch(hidden: Path) -> None:
        with hidden.open("wb") as file:
            found = _copy(url, file, path)
        if found != md5:
            raise CorruptFileError(
                f"The download of {url} is cut short or is not the published file: its MD5 is "
                f"{found}, not {md5}. Nothing was kept. Try again, or put the file at {path}."
            )

    target = through_links(as_path(path))
    with staging(target, interruptible=True) as stage:
        stage.add(target.name, fetch)
        stage.commit()
    return path


def _copy(url: str, file: BinaryIO, path: Path) -> str:
    """Write what `url` holds to `file`, and return its MD5."""
    from http.client import HTTPException
    from urllib.request import urlopen

    from tqdm import tqdm

    digest = hashlib.md5(usedforsecurity=False)
    try:
        with (
            urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
            tqdm(desc=path.name, total=response.length, unit="B", unit_scale=True) as bar,
        ):
            while chunk := response.read(1 << 16):
                if file.tell() > _MAX_BYTES:
                    raise OSError(f"it is over the limit of {_MAX_BYTES} bytes")
                file.write(chunk)
                digest.update(chunk)
                bar.update(len(chunk))
    except (OSError, HTTPException) as error:
        raise OSError(f"Could not download {url} to {path.parent}: {error}") from error
    return digest.hexdigest()
