"""web-rwkv's layout, which renames some of the published tensors and transposes others."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from nove.backend.dtypes import Array
from nove.errors import ArgumentError, MismatchError
from nove.store.files.saved import Saved, Stored

Layout: TypeAlias = Literal["published", "web-rwkv"]

_TRANSPOSED = re.compile(r".*(\.att\.(time_(mix|decay)_w[12]|[wavg][12]|time_state)|\.lora\.0)")
_ONLY_CONVERTED = re.compile(r".*\.(att\.time_mix_(x|w[12]?)|lora\.[01])")
_ONLY_PUBLISHED = re.compile(r".*\.(time_maa_\w+|time_faaaa|lora_[AB])")
_FIRST_FACTOR = re.compile(r".*\.att\.[wavg]1")  # published as (width, rank)


def check_layout(option: str, layout: object) -> None:
    """Refuse what is neither None nor the name of a layout."""
    if layout is not None and layout not in get_args(Layout):
        raise ArgumentError(f'{option} must be "published" or "web-rwkv", not {layout!r:.80}.')


def converted_files(saved: Saved, width: int, layout: Layout | None, option: str) -> set[str]:
    """Those of the open files that were converted. Where one cannot tell, `layout` has to."""
    files: dict[str, dict[str, Stored]] = {}
    for key, stored in saved.tensors.items():
        files.setdefault(stored.file, {})[key] = stored
    converted = set()
    for file, tensors in files.items():
        shown = (_shown_by(key, stored.shape, width) for key, stored in tensors.items())
        found = next(filter(None, shown), None)
        doubtful = [stored for key, stored in tensors.items() if _TRANSPOSED.fullmatch(key)]
        # web-rwkv's converter writes only safetensors of float16, and calls them .st.
        if found is None and doubtful and "safetensors" in saved.format and not saved.notes.root:
            if layout is None and (doubtful[0].code == "F16" or file.endswith(".st")):
                raise MismatchError(
                    f"{file} may have been converted for web-rwkv, which transposes "
                    f"{doubtful[0].key!r}, and its shape cannot tell. Say which it is with "
                    f'{option}="web-rwkv" or "published", or give the original .pth file.'
                )
            found = layout
        if found == "web-rwkv":
            converted.add(file)
    return converted


def _shown_by(key: str, shape: tuple[int, ...], width: int) -> Layout | None:
    if _ONLY_CONVERTED.fullmatch(key):
        return "web-rwkv"
    if _ONLY_PUBLISHED.fullmatch(key):
        return "published"
    if key.endswith(".att.time_first"):  # version 4's and 5.0's are vectors
        return "web-rwkv" if len(shape) == 2 else "published"
    if _FIRST_FACTOR.fullmatch(key) and len(shape) == 2 and shape[0] != shape[1]:
        return "web-rwkv" if shape[1] == width else "published"
    return None


@dataclass(eq=False, slots=True)
class _Transposed(Stored):
    stored: Stored

    def array(self) -> Array:
        return self.stored.array().swapaxes(-1, -2)

    def is_sound(self) -> bool:
        return self.stored.is_sound()


def as_published(
    saved: Saved, version: int, width: int, layout: Layout | None, option: str = "layout"
) -> Saved:
    """The open files with the conversion undone, in those that have had it."""
    converted = converted_files(saved, width, layout, option)
    names = {".lora.0": ".lora_A", ".lora.1": ".lora_B"}
    names |= {".time_first": ".time_faaaa"} if version in (5, 6) else {}
    names |= {".time_mix_": ".time_maa_"} if version == 6 else {}
    tensors: dict[str, Stored] = {}
    for key, stored in saved.tensors.items():
        name = key
        if stored.file in converted:
            if _TRANSPOSED.fullmatch(key) and len(stored.shape) > 1:
                shape = *stored.shape[:-2], stored.shape[-1], stored.shape[-2]
                stored = _Transposed(stored.file, key, stored.code, shape, stored.nbytes, stored)
            for old, new in names.items():
                name = name.replace(old, new)
        if tensors.setdefault(name, stored) is not stored:
            raise MismatchError(f"{saved.label} has {name!r} in both layouts.", mismatched=[name])
    return saved._replace(tensors=tensors)
