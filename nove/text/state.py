"""`State`: where a model stands after some tokens, and its file."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from nove.autograd.tensor import Tensor, wrap
from nove.backend.devices import CPU, device
from nove.errors import CorruptFileError, StoreError
from nove.models.base import Model
from nove.models.families.rwkv.layout import Layout
from nove.models.families.rwkv.tuned_state import is_tuned_state, recurrent_states
from nove.store.files import nested, reader, writer
from nove.store.files.format import checksum, digest
from nove.store.load.sources import PathLike, as_path, store_file
from nove.text.decode.kv_cache import KVCache
from nove.text.decode.settings import Logits

_KIND, _VERSION = "session", 1


class State:
    """Tokens, and one model's KV cache or recurrent state for them. It holds no model."""

    _tuned: Mapping[Any, Tensor] = MappingProxyType({})
    """The recurrent states before the first token, if they came from a state-tuned file."""
    _for_encoder: Sequence[int] = ()
    """The prompt, if an encoder reads it. Such a state lasts for one request."""

    def __init__(self, model: str) -> None:
        self._model = model  # its fingerprint
        self._tokens: list[int] = []  # the model has yet to read those past `_cache.length`
        self._generated: list[int] = []  # the indices of the tokens that it generated
        self._cache = KVCache()
        self._logits: Logits | None = None  # after the last token that it has read

    @property
    def tokens(self) -> list[int]:
        """The tokens so far, fed and generated."""
        return list(self._tokens)

    @property
    def id(self) -> str:
        """Sixteen hex digits that depend only on the contents."""
        contents = self._contents()
        sums = {key: checksum(key, array) for key, array in contents.arrays.items()}
        return digest({"model": self._model, **sums})

    def clone(self) -> Self:
        """A copy that goes on by itself."""
        other = copy.copy(self)
        other._copy_from(self)
        return other

    def __deepcopy__(self, memo: object) -> Self:
        return self.clone()  # a session's model is not part of it

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if (old := vars(self).pop("_memory", None)) is not None:  # a pickle of version 1
            self._cache = cache = KVCache()
            self._generated = vars(self).pop("_said")
            cache.length, cache.recurrent = old.length, old.carried
            cache.buffers = {layer: (wrap(k), wrap(v)) for layer, (k, v) in old.attended.items()}

    def save(self, file: PathLike) -> Path:
        """Write a safetensors file, atomically; in a folder, session.safetensors."""
        path = as_path(file)
        target = store_file(path, _KIND) if path.is_dir() else path
        return Path(writer.write(target, self._contents()))

    @property
    def _unread(self) -> int:
        return len(self._tokens) - self._cache.length

    def _copy_from(self, other: State, where: device | None = None) -> None:
        self._tokens, self._generated = list(other._tokens), list(other._generated)
        self._cache, self._logits = other._cache.copy(where), other._logits
        self._tuned = {name: x.to(device=where) for name, x in other._tuned.items()}

    def _shared_with(self, tokens: Sequence[int]) -> int:
        """How many first tokens a `_rewind` can keep, on the way to `tokens`."""
        pairs = enumerate(zip(self._tokens, tokens[:-1], strict=False))
        shared = next((n for n, (a, b) in pairs if a != b), min(len(self._tokens), len(tokens) - 1))
        return 0 if self._cache.recurrent and shared < self._cache.length else shared

    def _rewind(self, length: int) -> None:
        del self._tokens[length:]
        self._generated = [place for place in self._generated if place < length]
        if length < self._cache.length:
            self._logits, self._cache.length = None, length
            self._cache.recurrent = dict(self._tuned)

    def _contents(self) -> writer.Contents:
        used = self._cache.used()
        contents = nested.pack(
            {
                "tokens": np.array(self._tokens, np.int64),
                "generated": np.array(self._generated, np.int64),
                "read": self._cache.length,
                "logits": self._logits,
                "keys": {layer: keys for layer, (keys, _) in used.items()},
                "values": {layer: values for layer, (_, values) in used.items()},
                "recurrent": self._cache.recurrent,
                **({"tuned": dict(self._tuned)} if self._tuned else {}),
                **({"long": True} if self._cache.long else {}),
            }
        )
        extra = {"kind": _KIND, "version": _VERSION, "model": self._model}
        return writer.Contents(contents.arrays, contents.notes._replace(extra=extra))


def header_of(saved: reader.Saved, kind: str, version: int) -> dict[str, Any] | None:
    """The `extra` of a file of this kind, or None for any other. A newer version is refused."""
    extra = saved.notes.extra
    if not isinstance(extra, dict) or extra.get("kind") != kind:
        return None
    if not isinstance(found := extra.get("version"), int) or found > version:
        raise StoreError(
            f"{saved.label} is in version {found} of the {kind} format, and this nove reads up to "
            f"version {version}. Upgrade nove."
        )
    return extra


def as_state(source: State | PathLike) -> State:
    """The state itself, or the one in a file or in a folder's session.safetensors."""
    if isinstance(source, State):
        return source
    return read_state(_open(source))


def _open(file: PathLike) -> reader.Saved:
    path = as_path(file)
    return reader.open_path(store_file(path, _KIND) if path.is_dir() else path)


def initial_state(
    source: State | PathLike, model: Model, fingerprint: str, layout: Layout | None = None
) -> State:
    """`as_state`, which for this model also takes an RWKV's state-tuned file."""
    if isinstance(source, State):
        return source
    if not is_tuned_state(saved := _open(source)):
        return read_state(saved)
    state = State(fingerprint)
    state._tuned = recurrent_states(saved, model, layout)
    state._cache.recurrent = {layer: own for layer, own in state._tuned.items()}
    return state


def read_state(saved: reader.Saved) -> State:
    """The state in an open file, verified and in main memory."""
    if (header := header_of(saved, _KIND, _VERSION)) is None:
        raise StoreError(f"{saved.label} is not a session; those are written by session.save.")
    parts = nested.unpack(saved, CPU)
    try:
        state = State(header["model"])
        state._tokens, state._generated = parts["tokens"].tolist(), parts["generated"].tolist()
        state._logits, cache = parts["logits"], state._cache
        cache.length, cache.recurrent = parts["read"], parts["recurrent"]
        state._tuned, cache.long = dict(parts.get("tuned", {})), parts.get("long", False)
        for layer, keys in parts["keys"].items():
            cache.buffers[layer] = keys.detach(), parts["values"][layer].detach()
    except (LookupError, TypeError, AttributeError) as error:
        raise CorruptFileError(f"{saved.label} is a damaged session: {error!r}.") from None
    return state
