"""A run's record of the calls of `fit` that are over, so that a rerun of the script passes them."""

from __future__ import annotations

import json
import warnings
from typing import Any, NamedTuple

from nove.errors import CorruptFileError
from nove.store.files.format import digest
from nove.store.files.layout import read_json
from nove.store.files.storage import AnyPath, storage_of

FITS = "fits.json"
_VERSION = 2


class Limit(NamedTuple):
    """A call's `epochs` and `steps`. It ends at whichever the run reaches first."""

    epochs: int | None
    steps: int | None


class FinishedFit(NamedTuple):
    """A call's limit, and the run's steps, whole epochs and history rows when it returned."""

    epochs: int | None
    steps: int | None
    step: int
    done: int
    reported: int

    def copy_name(self) -> str:
        """The folder for a copy of the call's last checkpoint, if it needs one."""
        return f"fit-end-{self.done}-{self.step}"


def read_fits(run: AnyPath) -> list[FinishedFit]:
    """The calls after which another has trained, in order."""
    if not (path := run / FITS).exists():
        return []
    try:
        return read_json(path, _VERSION, lambda own: [_parse(fit) for fit in own["fits"]])
    except CorruptFileError as error:
        warnings.warn(f"{error} Each fit's limit alone will tell if it is over.", stacklevel=2)
        return []


def _parse(fit: dict[str, Any]) -> FinishedFit:
    return FinishedFit(
        **{"steps": None, "reported": fit["done"], **fit}
    )  # version 1 lacks these two


def write_fits(run: AnyPath, fits: list[FinishedFit]) -> None:
    """Replace the record. A run with one call has none."""
    if not fits:
        (run / FITS).unlink(missing_ok=True)
        return
    fields = {"version": _VERSION, "fits": [each._asdict() for each in fits]}
    storage_of(run).write_bytes(
        run / FITS, json.dumps({**fields, "digest": digest(fields)}).encode()
    )
