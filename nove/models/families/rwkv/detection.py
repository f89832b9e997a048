"""RWKV's files come with no config, so its version and sizes are read from names and shapes."""

from __future__ import annotations

import re

from nove.errors import MismatchError
from nove.models.config import Config
from nove.models.families.rwkv.layout import Layout, as_published
from nove.store.files.saved import Saved
from nove.store.load.rename import below

MODEL_TYPE = "rwkv_lm"
"""Not "rwkv", which transformers uses for files with other names."""

_ATT = "blocks.0.att."
_SIZES = {
    4: {},
    5: {},
    6: {
        "head_size": (_ATT + "time_faaaa", 1),
        "mix_rank": (_ATT + "time_maa_w2", 1),
        "decay_rank": (_ATT + "time_decay_w1", 1),
    },
    7: {
        "head_size": (_ATT + "r_k", 1),
        "decay_rank": (_ATT + "w1", 1),
        "erase_rank": (_ATT + "a1", 1),
        "gate_rank": (_ATT + "g1", 1),
    },
}
"""For each version's own options, the tensor and the dimension that show them."""


def _shapes(saved: Saved) -> dict[str, tuple[int, ...]]:
    names = below(saved.notes.root or "", saved.tensors)
    return {name: saved.tensors[key].shape for name, key in names.items()}


def recognise(saved: Saved, layout: Layout | None) -> Config | None:
    """The config of the RWKV that has these tensors, or None if they are no RWKV's."""
    shapes, label = _shapes(saved), saved.label
    if "emb.weight" not in shapes or "blocks.0.ln0.weight" not in shapes:
        return None

    def size(name: str, axis: int) -> int:
        if axis >= len(shapes.get(name, ())):
            raise MismatchError(f"{label} looks like an RWKV, but has no fitting {name}.", [name])
        return shapes[name][axis]

    marks = {"r_k": 7, "time_maa_x": 6, "time_mix_x": 6, "ln_x.weight": 5}
    version = next((number for mark, number in marks.items() if _ATT + mark in shapes), 4)
    shapes = _shapes(as_published(saved, version, size("emb.weight", 1), layout))
    blocks = {found[1] for name in shapes if (found := re.match(r"blocks\.(\d+)\.", name))}
    config: Config = {
        "model_type": MODEL_TYPE,
        "version": version,
        "vocab_size": size("emb.weight", 0),
        "hidden_size": size("emb.weight", 1),
        "num_hidden_layers": len(blocks),
        "intermediate_size": size("blocks.0.ffn.key.weight", 0),
        "time_state": _ATT + "time_state" in shapes,
        "eos_token_id": 0,
        **{option: size(*where) for option, where in _SIZES[version].items()},
    }
    if version == 5:
        config["head_size"] = config["hidden_size"] // max(size(_ATT + "time_decay", 0), 1)
        config["rate_per_head"] = len(shapes[_ATT + "time_decay"]) == 1
        config["log_bonus"] = _ATT + "time_first" in shapes
        config["gate"] = _ATT + "gate.weight" in shapes
    if version == 7 and len(blocks) > 1:
        config["value_rank"] = size("blocks.1.att.v1", 1)
    return config
