"""A run's record of the calls of `fit` that are over, so that a rerun of the script passes them."""

from __future__ import annotations

import json
import warnings
from pathlib import Path
from typing import NamedTuple

from nove.errors import StoreError
from nove.store.files.atomic import write_bytes
from nove.store.files.format import digest

FITS = "fits.json"
_VERSION = 1
_MOST_BYTES = 100_000_000


class FinishedFit(NamedTuple):
    """A call's `epochs`, and the run's steps and whole epochs when it returned."""

    epochs: int
    step: int
    done: int

    def copy_name(self) -> str:
        """The folder for a copy of the call's last checkpoint, if it needs one."""
        return f"fit-end-{self.done}-{self.step}"


def read_fits(run: Path) -> list[FinishedFit]:
    """The calls after which another has trained, in order."""
    path = run / FITS
    try:
        with open(path, "rb") as file:
            fields = json.loads(file.read(_MOST_BYTES))
        if fields.pop("digest") != digest(fields):
            raise ValueError("wrong digest")
        if fields["version"] > _VERSION:
            raise StoreError(f"{path} is in version {fields['version']}. Upgrade nove.")
        return [FinishedFit(**each) for each in fields["fits"]]
    except FileNotFoundError:
        return []
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        message = f"{path} is damaged. Each fit's epochs= alone will tell whether it is over."
        warnings.warn(message, stacklevel=2)
        return []


def write_fits(run: Path, fits: list[FinishedFit]) -> None:
    """Replace the record. A run with one call has none."""
    if not fits:
        (run / FITS).unlink(missing_ok=True)
        return
    fields = {"version": _VERSION, "fits": [each._asdict() for each in fits]}
    write_bytes(run / FITS, json.dumps({**fields, "digest": digest(fields)}).encode())
