"""`nove.hub`: weights from a URL, kept in the folder where PyTorch keeps them."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from nove.errors import ArgumentError
from nove.store import load
from nove.store.load.sources import PathLike, as_path
from nove.vision.datasets.download import download_file

HASH_REGEX = re.compile(r"-([0-9a-f]+)\.")
_folder: str | None = None


def get_dir() -> str:
    """The folder for downloads: that of `set_dir`, `$TORCH_HOME/hub`, or `~/.cache/torch/hub`."""
    home = os.getenv("TORCH_HOME") or os.path.join(os.getenv("XDG_CACHE_HOME", "~/.cache"), "torch")
    return os.path.expanduser(_folder or os.path.join(home, "hub"))


def set_dir(d: PathLike) -> None:
    """Choose the folder for downloads."""
    global _folder
    _folder = os.fspath(d)


def download_url_to_file(
    url: str, dst: PathLike, hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Download a file, whole or not at all. Its SHA-256 must begin with `hash_prefix`."""
    download_file(url, as_path(dst), hash_prefix or "", "sha256", progress)


def load_state_dict_from_url(
    url: str,
    model_dir: PathLike | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """`nove.load` of a file that is downloaded once. Its name, `name-<hash>.pth`, has the hash."""
    name = file_name or os.path.basename(urlparse(url).path)
    path = as_path(model_dir or Path(get_dir(), "checkpoints")) / name
    if not path.is_file():
        found = HASH_REGEX.search(name) if check_hash else None
        if check_hash and not found:
            raise ArgumentError(f"check_hash needs a name such as net-1a2b3c4d.pth, not {name!r}.")
        download_url_to_file(url, path, found[1] if found else None, progress)
    return load(path, map_location)
