"""Rows of token ids as batches: padding them, and packing several into one."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nove.autograd.tensor import Tensor
from nove.backend.arguments import whole_number
from nove.backend.devices import DeviceLike
from nove.data import default_collate
from nove.errors import ArgumentError, ShapeError
from nove.ops.creation import as_tensor

Row: TypeAlias = Mapping[str, Any]

IGNORED = -100
"""The label of a token that does not count in the loss."""


class Encoding(dict[str, Any]):
    """What a `Tokenizer` gives: a dict of a model's keywords, which are also its attributes."""

    _words: Sequence[list[int | None]] = ()
    _sequences: Sequence[list[int | None]] = ()

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The tokenizer's result has {', '.join(self)}, and no {name}.")
        return self[name]

    def to(self, device: DeviceLike) -> Encoding:
        """Move its tensors to a device."""
        self.update({name: x.to(device) for name, x in self.items() if isinstance(x, Tensor)})
        return self

    def word_ids(self, batch_index: int = 0) -> list[int | None]:
        """For each token of one row, its word's number. None for special tokens and padding."""
        return self._of(self._words, batch_index)

    def sequence_ids(self, batch_index: int = 0) -> list[int | None]:
        """For each token of one row, 0 in the text, 1 in its pair, and otherwise None."""
        return self._of(self._sequences, batch_index)

    def _of(self, rows: Sequence[list[int | None]], index: int) -> list[int | None]:
        if not rows:
            raise ArgumentError("Only the result of calling a tokenizer.json knows its words.")
        return rows[index]


def pad(
    rows: Sequence[Row], pad_id: int, length: int | None, multiple: int, left: bool
) -> Encoding:
    """One tensor for each field. Sequences are padded to `length`, or else to their longest."""
    rows = [{"attention_mask": [1] * len(_ids(row))} | dict(row) for row in rows]
    if not rows:
        raise ArgumentError("There are no rows to pad.")
    if odd := [row for row in rows if row.keys() != rows[0].keys()]:
        raise ArgumentError(f"One row has the fields {[*rows[0]]}, and another {[*odd[0]]}.")
    longest = max(len(row["input_ids"]) for row in rows)
    if length is not None and longest > length:
        raise ShapeError(f"A row has {longest} tokens, over max_length={length}. Truncate it.")
    fillers = {"input_ids": pad_id, "decoder_input_ids": pad_id, "labels": IGNORED}
    batch = Encoding()
    for name in sorted(rows[0], key="input_ids".__ne__):
        column = [row[name] for row in rows]
        if _is_of_tokens(name, column[0]):
            # An encoder-decoder's labels have a length of their own.
            aligned = all(len(row[name]) == len(row["input_ids"]) for row in rows)
            size = (length or longest) if aligned else max(map(len, column))
            size = -(-size // multiple) * multiple
            batch[name] = _padded(column, size, fillers.get(name, 0), left and aligned)
        elif np.asarray(column[0]).dtype.kind == "f":  # such as a score, or a row of targets
            batch[name] = as_tensor(np.asarray(column, np.float32))
        else:
            batch[name] = default_collate(column)
    return batch


def _ids(row: object) -> Any:
    if not isinstance(row, Mapping) or np.ndim(row.get("input_ids", 0)) != 1:
        raise ArgumentError(f"A row is a dict with a list of input_ids, not {row!r:.80}.")
    return row["input_ids"]


def _is_of_tokens(name: str, value: object) -> bool:
    if name.endswith(("_ids", "_mask")) or name == "offset_mapping":
        return np.ndim(value) > 0  # type: ignore[arg-type]
    return name == "labels" and np.ndim(value) > 0 and np.asarray(value).dtype.kind != "f"  # type: ignore[arg-type]


def _padded(column: list[Any], size: int, filler: int, left: bool) -> Tensor:
    arrays = [np.asarray(values, np.int64) for values in column]
    batch = np.full((len(arrays), size, *max(x.shape[1:] for x in arrays)), filler, np.int64)
    for row, values in zip(batch, arrays, strict=True):
        if len(values):
            row[slice(-len(values), None) if left else slice(len(values))] = values
    return as_tensor(batch)


def pack(rows: Iterable[Row], length: int) -> list[dict[str, list[int]]]:
    """Rows of at most `length` tokens, of whole texts: longest first, each where it fits best."""
    length, texts = whole_number("length", length, 1), list(rows)
    for index, text in enumerate(texts):
        if (size := len(_ids(text))) > length:
            raise ShapeError(
                f"Row {index} has {size} tokens, over length={length}. Truncate it with "
                "max_length= when you encode it."
            )
        if np.shape(text.get("labels", text["input_ids"])) != (size,):
            raise ShapeError(f"Row {index} needs one label for each of its {size} tokens.")
        if not np.all(text.get("attention_mask", 1)):
            raise ArgumentError(f"Row {index} is padded. Pack the rows first, and then pad them.")
    packed: list[dict[str, list[int]]] = []
    room: list[tuple[int, int]] = []  # each packed row's free tokens and its index, sorted
    for text in sorted(texts, key=lambda text: -len(text["input_ids"])):
        ids = np.asarray(text["input_ids"]).tolist()
        if not ids:
            break
        if (place := bisect.bisect_left(room, (len(ids), 0))) == len(room):
            room.append((length, len(packed)))
            packed.append({"input_ids": [], "position_ids": [], "labels": []})
        free, index = room.pop(place)
        bisect.insort(room, (free - len(ids), index))
        packed[index]["input_ids"] += ids
        packed[index]["position_ids"] += range(len(ids))
        # Nothing in its own text predicts a text's first token.
        packed[index]["labels"] += [IGNORED, *np.asarray(text.get("labels", ids)).tolist()[1:]]
    return packed
