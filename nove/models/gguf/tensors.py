"""llama.cpp's names and layouts of tensors, to and from the published ones."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from operator import itemgetter
from typing import NamedTuple, TypeAlias

import numpy as np

from nove.backend.devices import to_host
from nove.backend.dtypes import Array
from nove.errors import MismatchError
from nove.models.gguf.config import ROPE_TENSORS, Header
from nove.store.files.saved import Derived, Saved, Stored

_KEY = re.compile(r"(?:blk\.(\d{1,4})\.)?(\w+)\.(weight|bias)", re.ASCII)


class _Key(NamedTuple):
    """The parts of a name such as "blk.3.attn_q.weight"."""

    block: int
    layer: str
    suffix: str


class _Piece(NamedTuple):
    """A published tensor. `undo` makes it from the file's, but for a last reshape."""

    name: str
    shape: tuple[int, ...]
    undo: Callable[[Array], Array] = lambda array: array


_Change: TypeAlias = Callable[[Header, _Key, tuple[int, ...]], list[_Piece] | None]
"""Gives the pieces of a tensor of this shape, or None if it has only been renamed."""


class _Layout(NamedTuple):
    """Published names by llama.cpp's: of layers outside the blocks, and of those inside one."""

    outside: Mapping[str, str]
    blocks: str
    inside: Mapping[str, str]
    changed: _Change = lambda header, key, shape: None
    change: Callable[[Header, str, Array], Array] = lambda header, layer, array: array
    """For writing: the inverse of `changed`, for a layer's tensor."""
    loose: Callable[[dict[str, Array], int], dict[str, Array]] = lambda arrays, block: {}
    """For writing: takes a block's parameters that belong to no layer, and gives llama.cpp's."""


def published(saved: Saved) -> Saved:
    """The same file as its family publishes it. A tensor that the family lacks keeps its name."""
    header, tensors = Header(saved), dict[str, Stored]()
    for key, stored in saved.tensors.items():
        for name, shape, undo in _pieces(header, key, stored.shape):
            if name in tensors:
                raise MismatchError(f"{saved.label} holds {name} twice.", mismatched=[name])
            tensors[name] = Derived(
                stored.file, name, stored.code, shape, stored.nbytes, stored, undo
            )
    return saved._replace(tensors=tensors)


def _pieces(header: Header, name: str, shape: tuple[int, ...]) -> Iterator[_Piece]:
    layout, found = _LAYOUTS[header.arch], _KEY.fullmatch(name)
    if name in ROPE_TENSORS:  # the config has it
        return
    if found is None:
        yield _Piece(name, shape)
        return
    key = _Key(int(found[1] or 0), found[2], found[3])
    names, prefix = (
        (layout.inside, f"{layout.blocks}.{key.block}.") if found[1] else (layout.outside, "")
    )
    pieces = layout.changed(header, key, shape)
    if pieces is None and key.layer not in names:
        yield _Piece(name, shape)
        return
    for piece in pieces or [_Piece(f"{names[key.layer]}.{key.suffix}", shape)]:
        yield piece._replace(name=prefix + piece.name)


def renamed(
    arch: str, depth: int, arrays: dict[str, Array], own_name: Callable[[str], str]
) -> dict[str, Array]:
    """Take from a model's `arrays` those that llama.cpp knows, and give them under its names."""
    layout, found = _LAYOUTS[arch], {}
    layers = dict(layout.outside)
    for block in range(depth):
        prefix = f"{layout.blocks}.{block}"
        layers |= {f"blk.{block}.{key}": f"{prefix}.{name}" for key, name in layout.inside.items()}
    for key, layer in layers.items():
        for suffix in "weight", "bias":
            if (name := own_name(f"{layer}.{suffix}")) in arrays:
                found[f"{key}.{suffix}"] = arrays.pop(name)
    for block in range(depth):
        found |= {f"blk.{block}.{key}.weight": x for key, x in layout.loose(arrays, block).items()}
    return found


def laid_out(header: Header, name: str, array: Array) -> Array:
    """One of the arrays from `renamed`, as llama.cpp holds it."""
    return _LAYOUTS[header.arch].change(header, name.split(".")[-2], array)


def is_multiplied(arch: str, name: str) -> bool:
    """Whether a matrix is a linear layer's or the tokens' table, which may be quantised."""
    layout, layer = _LAYOUTS[arch], name.split(".")[-2]
    return layer != "position_embd" and (layer in layout.inside or layer in layout.outside)


def _llama(header: Header, key: _Key, shape: tuple[int, ...]) -> list[_Piece] | None:
    """llama.cpp rotates neighbouring features, and the published layout a head's two halves."""
    if key.layer not in ("attn_q", "attn_k"):
        return None
    paired = -1, header.head_width // 2, 2, *shape[1:]
    name = f"self_attn.{key.layer[-1]}_proj.{key.suffix}"
    return [_Piece(name, shape, lambda array: array.reshape(paired).swapaxes(1, 2))]


def _interleaved(header: Header, layer: str, array: Array) -> Array:
    if layer not in ("attn_q", "attn_k"):
        return array
    halves = array.reshape(-1, 2, header.head_width // 2, *array.shape[1:])
    return halves.swapaxes(1, 2).reshape(array.shape)


def _gemma(header: Header, key: _Key, shape: tuple[int, ...]) -> list[_Piece] | None:
    """Gemma's norms multiply by `1 + weight`, and llama.cpp holds that sum."""
    layer = (_GEMMA_BLOCK | _LLAMA_OUTSIDE).get(key.layer)
    if layer is None or not key.layer.endswith("norm"):
        return None
    return [_Piece(f"{layer}.{key.suffix}", shape, lambda array: array - array.dtype.type(1))]


def _plus_one(header: Header, layer: str, array: Array) -> Array:
    return array + 1 if layer.endswith("norm") else array


def _phi(header: Header, key: _Key, shape: tuple[int, ...]) -> list[_Piece] | None:
    """Files made from Phi's first release have the three projections in one."""
    if key.layer != "attn_qkv":
        return None
    queries, keys = header.heads * header.head_width, header.kv_heads * header.head_width
    parts = {"q": (queries, slice(queries)), "k": (keys, slice(queries, queries + keys))}
    parts["v"] = keys, slice(queries + keys, None)
    return [
        _Piece(f"self_attn.{letter}_proj.{key.suffix}", (count, *shape[1:]), itemgetter(rows))
        for letter, (count, rows) in parts.items()
    ]


def _bert(header: Header, key: _Key, shape: tuple[int, ...]) -> list[_Piece] | None:
    """A table of one segment may have lost its first dimension."""
    if key.layer != "token_types" or len(shape) != 1:
        return None
    return [_Piece("embeddings.token_type_embeddings.weight", (1, *shape))]


_RWKV_BLOCK = {
    "attn_norm": "ln1",
    "attn_norm_2": "ln2",
    "time_mix_ln": "att.ln_x",
    **{f"time_mix_{n}": f"att.{n}" for n in ("key", "value", "receptance", "gate", "output")},
    **{f"channel_mix_{n}": f"ffn.{n}" for n in ("key", "value", "receptance")},
}


def _row(shape: tuple[int, int], number: int, array: Array) -> Array:
    return array.reshape(shape)[number]


class _RWKV(NamedTuple):
    """The parameters of one version that belong to no layer, and how llama.cpp holds them."""

    vectors: Mapping[str, str]
    """Published as `(1, 1, width)`."""
    transposed: Mapping[str, str]
    by_head: Mapping[str, str]
    """Published as `(heads, head_size)`."""
    fused: list[str]
    """The vectors that are stacked in "time_mix_lerp_fused"."""

    def pieces(self, header: Header, key: _Key, shape: tuple[int, ...]) -> list[_Piece] | None:
        """This version's `_Change`."""
        layer, vector = key.layer, (1, 1, header.width)
        if layer == "time_mix_lerp_fused":
            rows = len(self.fused), header.width
            return [
                _Piece(name, vector, partial(_row, rows, n)) for n, name in enumerate(self.fused)
            ]
        if layer in self.vectors:
            return [_Piece(self.vectors[layer], vector)]
        if layer in self.transposed:
            turned = shape[:-2] + shape[-2:][::-1]
            return [_Piece(self.transposed[layer], turned, lambda array: array.mT)]
        if layer in self.by_head:
            size = header.size("wkv.head_size")
            return [_Piece(self.by_head[layer], (header.width // size, size))]
        every = header.size("rescale_every_n_layers", 0, least=0)
        if layer in ("time_mix_output", "channel_mix_value") and 0 < every <= key.block:
            # llama.cpp halves the hidden states that often, and has scaled these to match.
            name, gain = f"{_RWKV_BLOCK[layer]}.{key.suffix}", 2 ** min(key.block // every, 64)
            return [_Piece(name, shape, lambda array: array * array.dtype.type(gain))]
        return None

    def loose(self, arrays: dict[str, Array], block: int) -> dict[str, Array]:
        """This version's `_Layout.loose`."""

        def taken(names: Mapping[str, str]) -> Iterator[tuple[str, Array]]:
            for key, name in names.items():
                if f"blocks.{block}.{name}" in arrays:
                    yield key, to_host(arrays.pop(f"blocks.{block}.{name}"))

        shares = [share for _, share in taken({name: name for name in self.fused})]
        found = {"time_mix_lerp_fused": np.stack(shares)}
        found |= {key: array.reshape(-1) for key, array in taken(self.vectors)}
        found |= {key: array.mT for key, array in taken(self.transposed)}
        for key, array in taken(self.by_head):
            found[key] = array.reshape(-1) if key == "time_mix_r_k" else array
        if "time_mix_a0" in found and not block:  # unused, but llama.cpp demands them
            like = {n: arrays.get(f"blocks.1.att.v{n}") for n in "012"}
            for n, array in like.items():
                shape = found[f"time_mix_a{n}"].shape if array is None else array.shape[::-1]
                found[f"time_mix_v{n}"] = np.zeros(shape[:1] if n == "0" else shape, np.float32)
        return found


_RWKV6 = _RWKV(
    vectors={
        "time_mix_decay": "att.time_decay",
        **{f"time_mix_lerp_{letter}": f"att.time_maa_{letter}" for letter in "xwkvrg"},
        **{f"channel_mix_lerp_{letter}": f"ffn.time_maa_{letter}" for letter in "kr"},
    },
    transposed={
        **{f"time_mix_w{n}": f"att.time_maa_w{n}" for n in "12"},
        **{f"time_mix_decay_w{n}": f"att.time_decay_w{n}" for n in "12"},
    },
    by_head={"time_mix_first": "att.time_faaaa"},
    fused=[f"att.time_maa_{letter}" for letter in "wkvrg"],
)
_RWKV7 = _RWKV(
    vectors={
        "channel_mix_lerp_k": "ffn.x_k",
        **{f"time_mix_{name}": f"att.{name}" for name in ("w0", "a0", "v0", "k_k", "k_a")},
    },
    transposed={f"time_mix_{letter}{n}": f"att.{letter}{n}" for letter in "wavg" for n in "12"},
    by_head={"time_mix_r_k": "att.r_k"},
    fused=[f"att.x_{letter}" for letter in "rwkvag"],
)
_RWKV_OUTSIDE = dict(
    token_embd="emb", token_embd_norm="blocks.0.ln0", output_norm="ln_out", output="head"
)

_LLAMA_OUTSIDE = dict(token_embd="model.embed_tokens", output_norm="model.norm", output="lm_head")
_PHI3_BLOCK = dict(
    attn_norm="input_layernorm",
    attn_qkv="self_attn.qkv_proj",
    attn_output="self_attn.o_proj",
    ffn_norm="post_attention_layernorm",
    ffn_up="mlp.gate_up_proj",
    ffn_down="mlp.down_proj",
)
_LLAMA_BLOCK = dict(
    attn_norm="input_layernorm",
    attn_q="self_attn.q_proj",
    attn_k="self_attn.k_proj",
    attn_v="self_attn.v_proj",
    attn_output="self_attn.o_proj",
    ffn_norm="post_attention_layernorm",
    ffn_gate="mlp.gate_proj",
    ffn_up="mlp.up_proj",
    ffn_down="mlp.down_proj",
)
_QWEN3_BLOCK = _LLAMA_BLOCK | dict(attn_q_norm="self_attn.q_norm", attn_k_norm="self_attn.k_norm")
_GEMMA_BLOCK = _QWEN3_BLOCK | dict(
    post_attention_norm="post_attention_layernorm",
    ffn_norm="pre_feedforward_layernorm",
    post_ffw_norm="post_feedforward_layernorm",
)

_LAYOUTS = {
    "llama": _Layout(_LLAMA_OUTSIDE, "model.layers", _LLAMA_BLOCK, _llama, _interleaved),
    "qwen2": _Layout(_LLAMA_OUTSIDE, "model.layers", _LLAMA_BLOCK),
    "qwen3": _Layout(_LLAMA_OUTSIDE, "model.layers", _QWEN3_BLOCK),
    "gemma3": _Layout(_LLAMA_OUTSIDE, "model.layers", _GEMMA_BLOCK, _gemma, _plus_one),
    "phi3": _Layout(_LLAMA_OUTSIDE, "model.layers", _PHI3_BLOCK),
    "phi2": _Layout(
        dict(
            token_embd="model.embed_tokens", output_norm="model.final_layernorm", output="lm_head"
        ),
        "model.layers",
        dict(
            attn_norm="input_layernorm",
            attn_q="self_attn.q_proj",
            attn_k="self_attn.k_proj",
            attn_v="self_attn.v_proj",
            attn_output="self_attn.dense",
            ffn_up="mlp.fc1",
            ffn_down="mlp.fc2",
        ),
        _phi,
    ),
    "gpt2": _Layout(
        dict(token_embd="wte", position_embd="wpe", output_norm="ln_f", output="lm_head"),
        "h",
        dict(
            attn_norm="ln_1",
            attn_qkv="attn.c_attn",
            attn_output="attn.c_proj",
            ffn_norm="ln_2",
            ffn_up="mlp.c_fc",
            ffn_down="mlp.c_proj",
        ),
    ),
    "bert": _Layout(
        dict(
            token_embd="embeddings.word_embeddings",
            position_embd="embeddings.position_embeddings",
            token_types="embeddings.token_type_embeddings",
            token_embd_norm="embeddings.LayerNorm",
        ),
        "encoder.layer",
        dict(
            attn_q="attention.self.query",
            attn_k="attention.self.key",
            attn_v="attention.self.value",
            attn_output="attention.output.dense",
            attn_output_norm="attention.output.LayerNorm",
            ffn_up="intermediate.dense",
            ffn_down="output.dense",
            layer_output_norm="output.LayerNorm",
        ),
        _bert,
    ),
    "rwkv6": _Layout(_RWKV_OUTSIDE, "blocks", _RWKV_BLOCK, _RWKV6.pieces, loose=_RWKV6.loose),
    "rwkv7": _Layout(_RWKV_OUTSIDE, "blocks", _RWKV_BLOCK, _RWKV7.pieces, loose=_RWKV7.loose),
}
