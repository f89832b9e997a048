"""A checkpoint fitted to a script that has since gained or lost objects, or changed its loaders."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nove.data.loader import DataLoader, carry_over
from nove.store.files.layout import Manifest
from nove.train.trainer.progress import Progress
from nove.train.trainer.settings import Edit

_TOLD_BY_SETTINGS = ("scheduler", "ema", "trainer")


class _CarriedLoader:
    """Stands for a DataLoader in a restore, and takes the state of one that was built otherwise."""

    def __init__(self, loader: DataLoader[Any], keep_place: bool) -> None:
        self.loader, self._keep_place = loader, keep_place
        self.differences: dict[str, tuple[Any, Any]] = {}

    def state_dict(self) -> dict[str, Any]:
        return self.loader.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.differences = carry_over(self.loader, state_dict, self._keep_place)


class Refit:
    """`state` is what of the script's objects a checkpoint can restore. The others start afresh."""

    def __init__(
        self, given: dict[str, Any], manifest: Manifest, saved: Progress, edits: Mapping[str, Edit]
    ) -> None:
        held = manifest.kinds.keys() - ({"scheduler"} & edits.keys())  # not one of another kind
        self.has_new_schedule = "scheduler" in given and "scheduler" not in held
        self.state = {key: value for key, value in given.items() if key in held}
        self._edits = edits
        # The first release saved fewer kinds of things, so there an absence shows nothing.
        self._added = [key for key in given if key not in held and saved.fit is not None]
        self._removed = [key for key in manifest.kinds if key not in given]
        self._loaders: dict[str, _CarriedLoader] = {}
        for phase in "train", "val":
            if isinstance(loader := self.state.get(f"{phase}_loader"), DataLoader):
                # A validation that counted some samples twice would be wrong, so it begins again.
                keep_place = phase == "train" and saved.batches[phase] > 0
                carried = self._loaders[phase] = _CarriedLoader(loader, keep_place)
                self.state[f"{phase}_loader"] = carried

    def finish(self, progress: Progress) -> list[str]:
        """After the restore: bring the passes into line, and say what is no longer exact."""
        since = f"after step {progress.step}"
        lines = [f"{key}: added, and starts afresh {since}" for key in self._added]
        lines += [f"{key}: removed, and its state is dropped" for key in self._removed]
        lines = [line for line in lines if line.partition(":")[0] not in _TOLD_BY_SETTINGS]
        old, new = self._edits.get("metrics", ([], []))
        if progress.has_new_steps():
            added = [name for name in new if name not in old]
            lines += [
                f"{name}: its next training value covers what comes {since}" for name in added
            ]
            if added:
                progress.end_pass("val")
        if "ema" in self._added:
            lines.append(f"ema: the average begins {since}")
        if self.has_new_schedule:
            lines.append(f"scheduler: the steps up to {progress.step} were taken at other rates")
        for phase in "train", "val":
            if f"{phase}_loader" in (*self._added, *self._removed):
                progress.end_pass(phase)
            elif phase in self._loaders and self._loaders[phase].differences:
                lines.append(self._move_pass(phase, progress))
        return lines

    def _move_pass(self, phase: str, progress: Progress) -> str:
        carried, within = self._loaders[phase], progress.batches[phase] > 0
        progress.end_pass(phase)
        progress.batches[phase] = place = carried.loader.state_dict()["batches"] if within else 0
        differences = dict(carried.differences)
        if len(differences) > 1:
            differences.pop("length", None)  # in batches, so it follows from the others
        what = ", ".join(f"{name} {old} -> {new}" for name, (old, new) in differences.items())
        if phase == "val":
            effect = "the history's earlier val_ numbers were measured with the old loader"
        elif place:
            effect = f"epoch {progress.epoch} goes on, and may repeat less than a batch of samples"
        elif within:
            effect = f"epoch {progress.epoch} begins its data again, so some samples are repeated"
        else:
            effect = "it takes over with the next epoch"
        return f"{phase}_loader: {what}; {effect}"
