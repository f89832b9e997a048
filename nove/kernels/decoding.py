"""Attention of one new token in each of several sequences, over what they have kept."""

from typing import Any

from nove.backend.devices import IndexRange, namespace
from nove.backend.dtypes import Array
from nove.backend.table import exact_kernel, expects
from nove.kernels.attention import attention, heads_share_evenly


def _check_lengths(*args: Any) -> None:
    keys, _, lengths = args[3:6]
    for kept, length in zip(keys, lengths.tolist(), strict=True):
        IndexRange("attend_next: the length", 0, kept.shape[2]).check(length)


@expects(
    query="B H D",
    key="B G D",
    value="B G D",
    keys="B of 1 G capacity D",
    values="B of 1 G capacity D",
    lengths="int64 B",
    where=heads_share_evenly,
    writes=["keys", "values"],
    indices=_check_lengths,
)
@exact_kernel
def attend_next(
    query: Array,
    key: Array,
    value: Array,
    keys: list[Array],
    values: list[Array],
    lengths: Array,
    scale: float,
    window: int = 0,
) -> Array:
    """Put each sequence's new key and value after its first `lengths`, and attend to all of them.

    `query` and the result are `(sequences, H, D)`, and `key` and `value` `(sequences, G, D)`. Each
    of `keys` and `values` is `(1, G, capacity, D)`, with space for one more.
    `lengths` is on the host. With a `window`, only so many last tokens count, the new one included.
    """
    (_, heads, width), results = query.shape, []
    for i, end in enumerate((lengths + 1).tolist()):
        first = max(end - window, 0) if window > 0 else 0
        own_keys, own_values = keys[i][:, :, first:end], values[i][:, :, first:end]
        own_keys[0, :, -1], own_values[0, :, -1] = key[i], value[i]
        # The heads that share a key head become its queries, and read it once.
        grouped = query[i].reshape(1, key.shape[1], -1, width)
        mixed, _ = attention(grouped, own_keys, own_values, None, False, scale)
        results.append(mixed.reshape(1, heads, width))
    return namespace(query).concatenate(results)
