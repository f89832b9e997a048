"""State-tuned files: a trained first WKV state, `time_state`, for each of a model's blocks."""

from __future__ import annotations

from nove.autograd.tensor import Tensor
from nove.errors import MismatchError
from nove.models.base import Model
from nove.models.families.rwkv.layers import HeadMixer
from nove.models.families.rwkv.layout import Layout, as_published
from nove.models.families.rwkv.model import RWKV
from nove.ops.conversion import upcast
from nove.store.files.saved import Saved
from nove.store.load.mirror import mirror
from nove.store.load.source import FileSource
from nove.store.load.stages import LoadRequest, run


def is_tuned_state(saved: Saved) -> bool:
    """Whether an open file has such tensors."""
    return any(key.endswith(".att.time_state") for key in saved.tensors)


def recurrent_states(saved: Saved, model: Model, layout: Layout | None) -> dict[str, Tensor]:
    """The file's states, in main memory, as a cache holds them for this model's layers."""
    if not isinstance(model, RWKV) or model.version < 5:
        raise MismatchError(f"{saved.label} is a tuned state, which only RWKV 5, 6 and 7 have.")
    layers = model.named_modules()
    mixers = {f"{path}.time_state": m for path, m in layers if isinstance(m, HeadMixer)}
    like = upcast(model.emb.store["weight"].new_empty(0, device="meta"))
    states = {n: like.new_empty(m.heads, m.head_width, m.head_width) for n, m in mixers.items()}
    source = FileSource(as_published(saved, model.version, model.width, layout, "state_layout"))
    try:
        run(LoadRequest(mirror(states), source, source.root or "", device="cpu"))
    except MismatchError as error:
        odd = [*error.mismatched, *error.missing, *error.unexpected]
        raise MismatchError(
            f"{saved.label} is no tuned state for this model, which takes only a time_state of "
            f"shape {tuple(states['blocks.0.att.time_state'].shape)} for each of its "
            f"{len(states)} blocks. It differs in {', '.join(odd[:3])}.",
            error.missing,
            error.unexpected,
            error.mismatched,
        ) from None
    # Files hold a row for each value feature, and the recurrence one for each key feature.
    return {m.memory_name: states[name].mT[None].contiguous() for name, m in mixers.items()}
