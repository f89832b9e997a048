"""RWKV's own LoRA files, as its trainers write them or as converted for web-rwkv.

One holds `lora_A` and `lora_B` for some linear layers, and whole tensors that were trained too.
"""

from __future__ import annotations

import re
import warnings
from pathlib import Path

from nove.autograd.autocast import casting
from nove.autograd.modes import no_grad
from nove.autograd.tensor import Tensor, shape_of
from nove.errors import MismatchError
from nove.models.families.rwkv.layout import as_published, converted_files
from nove.models.families.rwkv.model import RWKV
from nove.ops.conversion import upcast
from nove.store.files import reader
from nove.store.load.source import FileSource

_FACTOR = re.compile(r"((?:blocks\.|head).*)\.lora[_.]([AB01])")
_PROJECTION = re.compile(r"blocks\.\d+\.(att|ffn)\.(key|value|receptance|gate|output)\.weight")
_SMALL_MATRIX = re.compile(r".*\.att\.(time_(maa|decay)_w[12]|[wavg][12]|r_k)")


def is_lora_file(path: Path) -> bool:
    """Whether it is such a file, and not one of a PEFT adapter's."""
    if not path.is_file() or path.suffix == ".json":
        return False
    return any(map(_FACTOR.fullmatch, reader.open_path(path).tensors))


class Lora:
    """A file that has been checked against a model, which may still be on the meta device."""

    def __init__(self, path: Path, alpha: float, model: RWKV) -> None:
        saved, version, width = reader.open_path(path), model.version, model.width
        self._is_converted = bool(converted_files(saved, width, None, "layout"))
        self._source, self._alpha = FileSource(as_published(saved, version, width, None)), alpha
        shapes = {name: shape_of(tensor) for name, tensor in model.store.state_dict().items()}
        if odd := [key for key in self._source if not self._fits(key, shapes)]:
            raise MismatchError(
                f"{path} does not fit this RWKV-{version} of width {width} in {len(odd)} tensors, "
                f"such as {odd[0]!r} of shape {self._shape(odd[0])}. It needs the model that it "
                "was trained on, not yet quantised.",
                mismatched=odd,
            )
        self._source.verify(self._source)

    def _shape(self, key: str) -> tuple[int, ...]:
        return self._source.info(key).shape if key in self._source else ()

    def _fits(self, key: str, shapes: dict[str, tuple[int, ...]]) -> bool:
        if (factor := _FACTOR.fullmatch(key)) is None:
            return shapes.get(key) == self._shape(key) or bool(re.fullmatch(RWKV._LEFT_OVER, key))
        down, up = (self._shape(f"{factor[1]}.lora_{letter}") for letter in "AB")
        are_factors = len(down) == len(up) == 2 and down[0] == up[1] > 0
        return are_factors and shapes.get(f"{factor[1]}.weight") == (up[0], down[1])

    def blend(self, name: str, tensor: Tensor) -> None:
        """Change the model's tensor of this name in place, if the file has anything for it."""
        layer = name.removesuffix(".weight")
        with no_grad(), casting({}):
            if name in self._source:
                self._blend_whole(name, tensor, self._read(name, tensor))
            if f"{layer}.lora_A" in self._source:
                down, up = (self._read(f"{layer}.lora_{letter}", tensor) for letter in "AB")
                tensor.add_(up @ down, alpha=self._alpha / len(down))

    def _read(self, key: str, like: Tensor) -> Tensor:
        return self._source[key].to(upcast(like.new_empty(0)))

    def _blend_whole(self, name: str, tensor: Tensor, values: Tensor) -> None:
        """It takes the model's place, except that web-rwkv adds a block's matrix to the model's."""
        is_projection = _PROJECTION.fullmatch(name)
        if not (self._is_converted and (is_projection or _SMALL_MATRIX.fullmatch(name))):
            tensor.copy_(values)
            return
        if (values - tensor).norm() < values.norm():
            warnings.warn(
                f"{self._source.label} has whole matrices that look like trained copies of the "
                "model's. They are added to the model's, as in web-rwkv. To have them replace "
                "those, as in training, give the original .pth file.",
                stacklevel=1,
            )
        tensor.add_(values, alpha=self._alpha if is_projection else 1)
