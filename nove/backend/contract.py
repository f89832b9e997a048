"""What a kernel asks of its arrays. The table checks it before the kernel or a stand-in runs.

Each array has a pattern, such as `"M K"`, with a word for each axis:

    K       a length, which is the same wherever the name appears
    4H, 6   a multiple of a name, or a constant
    B|1     that length, or 1 for an axis that is broadcast
    *S      any number of axes

`"N?"` may also be None. `"N of *s"` is a list of N arrays; names in lower case hold only among the
items at one position of the lists. `"int64 M"` gives the dtype that stand-ins take, which is
otherwise one of `TUNED_FLOATS`. `"any"` is an array of any shape, whose dtype the stand-in judges.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from inspect import signature
from operator import attrgetter
from typing import Any

import numpy as np

from nove.backend.devices import IndexRange
from nove.backend.dtypes import FLOAT32, Array, bfloat16, float16
from nove.backend.recorder import recorder
from nove.errors import ArgumentError, ShapeError

TUNED_FLOATS = frozenset({FLOAT32, float16.numpy_dtype, bfloat16.numpy_dtype})

_PATTERN = re.compile(r"(?:(\w+) of )?(?:(u?int\d+) )?([^?]*)(\?)?")
_MOST_VERDICTS = 512  # that a kernel remembers
_form = attrgetter("shape", "dtype")
_is_writable = attrgetter("flags.writeable")


class _Pattern:
    def __init__(self, text: str) -> None:
        self.count, dtype, axes, optional = _PATTERN.findall(text)[0]
        self.dtypes = {np.dtype(dtype)} if dtype else TUNED_FLOATS
        self.axes, self.optional = axes.split(), bool(optional)

    def __str__(self) -> str:
        return f"{self.count} of " * bool(self.count) + f"({', '.join(self.axes)})"

    def matches(self, shape: tuple[int, ...], sizes: dict[Any, Any], item: int) -> bool:
        """Whether a shape agrees with the `sizes` found so far, to which it adds its own."""
        lengths: list[Any] = list(shape)
        for start, axis in enumerate(self.axes):
            if axis.startswith("*") and len(shape) >= len(self.axes) - 1:
                stop = start + len(shape) - len(self.axes) + 1
                lengths[start:stop] = [shape[start:stop]]
        return len(lengths) == len(self.axes) and all(
            _binds(axis, length, sizes, item)
            for axis, length in zip(self.axes, lengths, strict=True)
        )


def _binds(axis: str, length: Any, sizes: dict[Any, Any], item: int) -> bool:
    if axis.isdigit():
        return length == int(axis)
    if axis.endswith("|1"):
        return length in (1, sizes[axis[:-2]])
    name, rest = axis.lstrip("*0123456789"), 0
    if axis[0].isdigit():
        length, rest = divmod(length, int(axis.removesuffix(name)))
    return not rest and sizes.setdefault((name, item) if name.islower() else name, length) == length


class Contract:
    """A kernel's patterns, and what patterns cannot say.

    `where` is a condition whose parameters are named for sizes and for the kernel's options.
    `writes` names the lists and arrays that change. `indices` takes the kernel's arguments, and
    raises for a value that points outside an array.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        patterns: dict[str, str],
        where: Callable[..., bool] | None,
        writes: Sequence[str],
        indices: Callable[..., None] | None,
    ) -> None:
        self._name, self._parameters = function.__name__, list(signature(function).parameters)
        place = self._parameters.index
        self._patterns = {
            place(name): _Pattern(text) for name, text in patterns.items() if text != "any"
        }
        self._where, self._indices = where, indices
        self._conditioned = list(signature(where).parameters) if where else []
        self._arrays = [at for at, pattern in self._patterns.items() if not pattern.count]
        self._lists = [at for at, pattern in self._patterns.items() if pattern.count]
        self._options = [place(name) for name in self._conditioned if name in self._parameters]
        self._written = [place(name) for name in writes]
        self._has_more = bool(self._lists or self._options or writes or indices)
        self._verdicts: dict[tuple[Any, ...], bool] = {}

    def check(self, args: Sequence[Any]) -> bool:
        """Raise for arguments that do not fit. Tells whether stand-ins take their dtypes."""
        key: Any = None  # all that the verdict depends on; nesting is quicker than appending
        for at in self._arrays:
            x = args[at]
            key = (key,) if x is None else (key, x.shape, x.dtype)
        if self._has_more:
            for at in self._lists:
                key = (key,) if args[at] is None else (key, *map(_form, args[at]))
            for at in self._options:
                key = key, args[at]
        verdict = self._verdicts.get(key)
        if verdict is None:
            if len(self._verdicts) >= _MOST_VERDICTS:
                self._verdicts.clear()
            verdict = self._verdicts[key] = self._examine(args)
        if self._has_more:
            for at in self._written:
                arrays = args[at] if at in self._lists else [args[at]]
                # Only NumPy has read-only arrays.
                is_numpy = arrays and type(arrays[0]) is np.ndarray
                if is_numpy and not all(map(_is_writable, arrays)) and recorder.recording is None:
                    raise ArgumentError(
                        f"{self._name} writes into {self._parameters[at]}, but the memory is "
                        "read-only. Use a copy of it, such as clone() gives."
                    )
            if self._indices:
                self._indices(*args)
        return verdict

    def _examine(self, args: Sequence[Any]) -> bool:
        sizes: dict[Any, Any] = {self._parameters[at]: args[at] for at in self._options}
        tunable = True
        for at, pattern in self._patterns.items():
            name, value = self._parameters[at], args[at]
            if value is None:
                if pattern.optional:
                    continue
                raise ArgumentError(f"{self._name}: {name} must be an array, not None.")
            if pattern.count and not _binds(pattern.count, len(value), sizes, 0):
                raise self._mismatch(f"{name} has {len(value)} arrays", args, 0)
            for item, x in enumerate(value if pattern.count else [value]):
                if not pattern.matches(x.shape, sizes, item):
                    raise self._mismatch(f"{name} has the wrong shape", args, item)
                tunable = tunable and x.dtype in pattern.dtypes
        if self._where and not self._where(*(sizes[name] for name in self._conditioned)):
            found = ", ".join(f"{name}={sizes[name]}" for name in self._conditioned)
            raise self._mismatch(f"{found} do not go together", args, 0)
        return tunable

    def _mismatch(self, problem: str, args: Sequence[Any], item: int) -> ShapeError:
        wanted, given = [], []
        for at, pattern in self._patterns.items():
            name, x = self._parameters[at], args[at]
            if x is not None and (not pattern.count or item < len(x)):
                wanted.append(f"{name} {pattern}")
                given.append(
                    f"{name}[{item}] {x[item].shape}" if pattern.count else f"{name} {x.shape}"
                )
        return ShapeError(
            f"{self._name}: {problem}. It takes {', '.join(wanted)}, and got {', '.join(given)}."
        )


def check_host_indices(what: str, indices: Array, low: int, limit: int) -> None:
    """Raise an `IndexError` for an index outside [low, limit), if the array is NumPy's.

    Reading a GPU's array would wait for it, so its kernels skip such an index and ops report it.
    """
    if type(indices) is np.ndarray and indices.size:
        least, most = indices.item(indices.argmin()), indices.item(indices.argmax())
        if not low <= least <= most < limit:
            IndexRange(what, low, limit).check(least, most)
