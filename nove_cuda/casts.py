"""Conversions from one dtype to another."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from nove.backend import table
from nove.backend.dtypes import Array, NumpyDType
from nove_cuda import loops
from nove_cuda.geometry import Form, form_of
from nove_cuda.launch import generated


@lru_cache(maxsize=2048)
def _caster(form: Form, dtype: NumpyDType) -> Callable[[Array], Array] | None:
    return loops.copier(loops.result_form(dtype, form, form), form)


@generated(table.cast)
def converted(x: Array, dtype: NumpyDType) -> Any:
    """A copy in the same memory order."""
    copy = _caster(form_of(x), dtype)
    return NotImplemented if copy is None else copy(x)
