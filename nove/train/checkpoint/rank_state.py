"""What each rank but the first adds to a checkpoint: its streams, and the values that may differ.

Stores, plain optimizers and moving averages are alike on all ranks, so only the first writes them.
"""

from __future__ import annotations

from typing import Any

from nove.data.seeds import read_streams
from nove.distributed.ranks import Ranks
from nove.store.files.nested import pack
from nove.store.files.writer import Contents
from nove.train.checkpoint.optimizer_names import TensorNames, by_name
from nove.train.checkpoint.state import CheckpointState


def gather_part(state: CheckpointState, save: str) -> Contents:
    """This rank's file, marked with `save`. The arrays are live, so hold `exclusive()`."""
    names, own, shards = TensorNames(state.stores()), {}, {}
    for key, kind in state.kinds().items():
        value = state.values[key]
        if Ranks().is_sharded(value):
            shards[key] = by_name(key, value, names)["state"]
        elif kind in ("dict", "object") and not getattr(value, "_alike_on_ranks", False):
            own[key] = dict(value) if kind == "dict" else value.state_dict()
    arrays, notes = pack({"random": read_streams(), "values": own, "shards": shards})
    return Contents(arrays, notes._replace(extra={"save": save}))


def merge_parts(values: dict[str, Any], random: Any, parts: list[dict[str, Any]]) -> Any:
    """Turn the first rank's `values` into this rank's, and give this rank's streams.

    On another number of ranks, all keep the first's values, and the streams go round.
    """
    ranks, saved_by = Ranks(), len(parts) + 1
    for part in parts:
        for key in part["shards"].keys() & values.keys():
            values[key]["state"].update(part["shards"][key])
    if ranks.size == saved_by and not ranks.is_main:
        own = parts[ranks.rank - 1]["values"]
        values.update({key: own[key] for key in own.keys() & values.keys()})
    return [random, *(part["random"] for part in parts)][ranks.rank % saved_by]
