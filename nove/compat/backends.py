"""`nove.backends`. The TF32 switches set the precision, and the others cannot change a result."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import nove.cuda
from nove.backend import matmul_precision
from nove.compat import advice
from nove.compat.switches import block, hint, never
from nove.errors import ArgumentError


class _Switches(ModuleType):
    """A module that can have properties."""

    def __init__(self, name: str) -> None:
        super().__init__(f"nove.backends.{name}")

    def __getattr__(self, name: str) -> Any:
        raise advice.no_attribute(self.__name__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return import_module, (self.__name__,)


class _Precision(_Switches):
    """Offers `allow_tf32` under its newer name too."""

    allow_tf32: Any

    @property
    def fp32_precision(self) -> str:
        return "tf32" if self.allow_tf32 else "ieee"

    @fp32_precision.setter
    def fp32_precision(self, precision: str) -> None:
        if precision not in ("tf32", "ieee", "none"):
            raise ArgumentError(f'fp32_precision is "tf32", "ieee" or "none", not {precision!r}.')
        self.allow_tf32 = precision == "tf32"


class _Matmul(_Precision):
    allow_fp16_reduced_precision_reduction = allow_bf16_reduced_precision_reduction = False

    @property
    def allow_tf32(self) -> bool:
        return matmul_precision.allows_tf32()

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        matmul_precision.set_float32_matmul_precision("high" if allowed else "highest")


class _Cuda(_Switches):
    matmul = _Matmul("cuda.matmul")
    is_built = staticmethod(lambda: find_spec("cupy") is not None)
    enable_flash_sdp = enable_mem_efficient_sdp = staticmethod(hint)
    enable_math_sdp = enable_cudnn_sdp = staticmethod(hint)
    sdp_kernel = staticmethod(block)


class _Cudnn(_Precision):
    enabled, benchmark, deterministic = True, False, False

    @property
    def allow_tf32(self) -> bool:
        return matmul_precision.cudnn_allows_tf32()

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        matmul_precision.set_cudnn_tf32(bool(allowed))

    @property
    def conv(self) -> _Cudnn:
        return self

    def is_available(self) -> bool:
        """Whether there is a GPU, and the "cudnn" extra is installed."""
        return nove.cuda.is_available() and find_spec("cudnn") is not None

    def version(self) -> int | None:
        """cuDNN's version, such as 92000, if it is available."""
        return import_module("cudnn").backend_version() if self.is_available() else None

    @contextmanager
    def flags(self, enabled: bool = False, allow_tf32: bool = True, **hints: Any) -> Iterator[None]:
        """Set `allow_tf32` in a block."""
        before = matmul_precision.set_cudnn_tf32(allow_tf32)
        try:
            yield
        finally:
            matmul_precision.set_cudnn_tf32(before)


class _Unavailable(_Switches):
    enabled = False
    is_available = is_built = staticmethod(never)


cuda, cudnn = _Cuda("cuda"), _Cudnn("cudnn")
mps, mkl, mkldnn, openmp = map(_Unavailable, ["mps", "mkl", "mkldnn", "openmp"])
