"""Editing a `state_dict` as scripts for PyTorch do."""

from __future__ import annotations

from collections.abc import MutableMapping
from typing import Any

from nove.errors import ArgumentError


def consume_prefix_in_state_dict_if_present(
    state_dict: MutableMapping[str, Any], prefix: str
) -> None:
    """Take `prefix`, such as "module.", off the keys that have it, in place."""
    renamed = {key.removeprefix(prefix): value for key, value in state_dict.items()}
    if len(renamed) < len(state_dict):
        raise ArgumentError(f"Without {prefix!r}, two keys would be the same. Nothing was changed.")
    state_dict.clear()
    state_dict.update(renamed)
    metadata = getattr(state_dict, "_metadata", {})
    for path in [path for path in metadata if f"{path}.".startswith(prefix)]:
        metadata[path[len(prefix) :]] = metadata.pop(path)
