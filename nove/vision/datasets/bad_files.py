"""Finding the files that would fail in the middle of an epoch."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nove.backend.arguments import whole_number
from nove.backend.threads import get_num_threads
from nove.errors import CorruptFileError
from nove.vision.images import pillow

MAX_PIXELS = 89_478_485
"""Above this, Pillow warns of a decompression bomb."""
_MOST_THREADS = 8  # each may hold an image of that size


def find_bad_images(
    paths: Sequence[str], loader: Callable[[str], Any], max_pixels: int
) -> dict[str, str]:
    """What is wrong with each file that is too large, or that `loader` fails on."""
    from multiprocessing.pool import ThreadPool  # these two are slow to import

    from tqdm import tqdm

    check = partial(_fault, loader, whole_number("max_pixels", max_pixels, least=1))
    with warnings.catch_warnings(), ThreadPool(min(get_num_threads(), _MOST_THREADS)) as pool:
        warnings.simplefilter("ignore", pillow().DecompressionBombWarning)
        results = pool.imap(check, paths, chunksize=8)
        faults = list(tqdm(results, "Checking", len(paths), leave=False, disable=None, delay=1))
    return {path: fault for path, fault in zip(paths, faults, strict=True) if fault}


def _fault(loader: Callable[[str], Any], max_pixels: int, path: str) -> str | None:
    if not os.path.isfile(path):
        return "a broken link" if os.path.islink(path) else "not a file"
    if os.path.getsize(path) == 0:
        return "empty"
    known = True
    try:
        with pillow().open(path) as header:
            width, height = header.size
        if width * height > max_pixels:
            return f"too large: {width} x {height} is over {max_pixels:,} pixels"
    except pillow().DecompressionBombError as error:
        return f"too large: {error}"
    except Exception as error:  # the loader has the last word, as it may know other formats
        known = not isinstance(error, pillow().UnidentifiedImageError)
    try:
        loader(path)
    except (MemoryError, ImportError):  # no fault of the file's
        raise
    except CorruptFileError as error:
        cause = str(error.__cause__ or error)
        kind = "truncated" if "truncated" in cause.lower() else f"damaged: {cause}"
        return kind if known else "not an image, or its header is damaged"
    except Exception as error:
        return f"unreadable: {type(error).__name__}: {error}"
    return None
