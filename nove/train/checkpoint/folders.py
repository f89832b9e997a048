"""What it takes to put a checkpoint's folder in place, and to take it away, in any storage."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

from nove.distributed.ranks import Ranks
from nove.store.files.layout import Manifest
from nove.store.files.storage import Stage

P = TypeVar("P", contravariant=True)
S = TypeVar("S", bound=Stage)


class Folders(Protocol[P, S]):
    """Only the holder of the run's writer lock calls these, but for the two that take `ranks`."""

    def staging(self, ranks: Ranks, target: P) -> AbstractContextManager[S]:
        """A place for each rank to write its files of `target`, where no reader looks."""

    def collect(self, ranks: Ranks, stage: S, manifest: Manifest, target: P) -> None:
        """Bring all ranks' files to where the first can commit them."""

    def commit(self, stage: S, manifest: Manifest, target: P) -> None:
        """Make them the checkpoint at `target`. An earlier one there is valid until then."""

    def recover(self, run: P) -> None:
        """Finish or undo whatever a killed writer began."""

    def prune(self, folder: P, manifest: Manifest) -> None:
        """Remove a checkpoint, and leave whatever else its folder holds."""

    def copy(self, folder: P, target: P) -> None:
        """Copy a checkpoint."""

    def erase(self, copies: P) -> None:
        """Remove a folder of such copies, if there is one."""
