"""Whether a GPU may round the operands of float32 products to TF32."""

from nove.errors import ArgumentError

_precision = "highest"
_cudnn_tf32: bool | None = None


def set_float32_matmul_precision(precision: str) -> None:
    """Keep float32 with "highest", the default, or allow TF32 with "high" or "medium".

    It holds for a GPU's matrix products and convolutions, in every thread. The CPU keeps float32.
    """
    global _precision
    if precision not in ("highest", "high", "medium"):
        raise ArgumentError(f'precision must be "highest", "high" or "medium", not {precision!r}.')
    _precision = precision


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` last set."""
    return _precision


def allows_tf32() -> bool:
    """Whether float32 products may use tensor cores."""
    return _precision != "highest"


def set_cudnn_tf32(allowed: bool | None) -> bool | None:
    """Give cuDNN a setting of its own, or with None that of products. Returns the one before."""
    global _cudnn_tf32
    before, _cudnn_tf32 = _cudnn_tf32, allowed
    return before


def cudnn_allows_tf32() -> bool:
    """Whether cuDNN's float32 convolutions may use tensor cores."""
    return allows_tf32() if _cudnn_tf32 is None else _cudnn_tf32
