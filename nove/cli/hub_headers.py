"""The headers of a Hub model's weights, without the weights."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NoReturn

from nove.backend.dtypes import NumpyDType
from nove.backend.extras import require
from nove.errors import StoreError
from nove.store.files import reader
from nove.store.files.format import INDEX_SUFFIX, SUFFIX, Notes, from_metadata
from nove.store.load.sources import OTHER_SUFFIXES

_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*", re.ASCII)


class _Listed(reader.Stored):
    def _read(self, dtype: NumpyDType) -> NoReturn:
        raise StoreError(f"Only the header of {self.file} was fetched.")


def is_hub_name(text: str) -> bool:
    """Whether `text` is "owner/name", and not a mistyped path."""
    match = _NAME.fullmatch(text)
    is_file = text.endswith((SUFFIX, INDEX_SUFFIX, *OTHER_SUFFIXES))
    return match is not None and not is_file and not os.path.lexists(match[1])


def open_headers(name: str) -> reader.Saved:
    """A model's tensors, which cannot be read. Offline, they are those in the Hub's cache."""
    from nove.models import hub  # which no other use of `inspect` needs

    if require("huggingface_hub.constants", "hub").HF_HUB_OFFLINE:
        return reader.open_path(hub.locate(name).weights())
    client, errors = require("huggingface_hub", "hub"), require("huggingface_hub.errors", "hub")
    require("huggingface_hub.utils", "hub").disable_progress_bars()
    try:
        files = client.get_safetensors_metadata(name).files_metadata
    except errors.NotASafetensorsRepoError:
        raise FileNotFoundError(
            f"There is no folder {Path(name)}, and the Hub shows no model of that name with "
            "safetensors weights. To inspect another format, download its file."
        ) from None
    except Exception as error:  # the client's own types, and those of its HTTP library
        raise OSError(f"There is no folder {Path(name)}, and the Hub failed: {error}") from error
    parts = []
    for file, header in files.items():
        label, metadata = f"{name}/{file}", dict(header.metadata or {})
        entry = from_metadata(metadata, label)
        metadata.pop("nove", None)
        tensors: dict[str, reader.Stored] = {}
        for key, each in header.tensors.items():
            start, end = each.data_offsets
            tensors[key] = _Listed(label, key, each.dtype, tuple(each.shape), end - start)
        notes = Notes() if entry is None else entry.notes
        parts.append(reader.Saved(label, tensors, notes, metadata, (entry,), entry is not None))
    return reader.merge(name, parts)
