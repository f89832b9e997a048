"""The exception types. All are `RuntimeError`s, which is what PyTorch raises for most faults."""

from collections.abc import Iterable

__all__ = [
    "ArgumentError", "AutogradError", "CompileError", "CorruptFileError", "DTypeError",
    "DeviceError", "DistributedError", "LinAlgError", "MismatchError", "NoModelError",
    "NonFiniteError", "NoveError", "OutOfMemoryError", "QueueFullError", "ShapeError", "StoreError",
]  # fmt: skip


class NoveError(RuntimeError):
    """The base of nove's own errors."""


class ArgumentError(NoveError, ValueError):
    """An argument is out of range, or asks for something that nove does not support."""


class ShapeError(NoveError, ValueError):
    """An op was given shapes that do not fit."""


class DTypeError(NoveError, TypeError):
    """An op was given a dtype that it cannot compute in."""


class DeviceError(NoveError):
    """A device is unknown or unavailable, or operands are on different devices."""


class OutOfMemoryError(DeviceError, MemoryError):
    """A device has no room for a result."""


class AutogradError(NoveError):
    """A gradient cannot be computed, or would be wrong."""


class CompileError(NoveError):
    """A compiled function was told not to run eagerly and must, or cannot do what is asked."""


class ExportError(NoveError):
    """A model has no ONNX graph that is right for all the inputs that were asked for."""


class LinAlgError(NoveError):
    """A matrix is singular, is not positive-definite, or cannot be decomposed."""


class NonFiniteError(NoveError, FloatingPointError):
    """Training has diverged: a loss or a weight is infinite or NaN."""


class NoModelError(NoveError):
    """A runtime was asked for text while it has no model."""


class QueueFullError(NoveError):
    """A runtime has as many requests waiting as it takes."""


class StoreError(NoveError):
    """A store refused a change, a save or a load."""


class MismatchError(StoreError):
    """A source does not fit a store. `missing`, `unexpected` and `mismatched` list the names."""

    def __init__(
        self,
        message: str,
        missing: Iterable[str] = (),
        unexpected: Iterable[str] = (),
        mismatched: Iterable[str] = (),
    ) -> None:
        super().__init__(message)
        self.missing = list(missing)
        self.unexpected = list(unexpected)
        self.mismatched = list(mismatched)


class CorruptFileError(StoreError):
    """A file is cut short, damaged, or in no format that nove reads."""


class DistributedError(NoveError):
    """The ranks of a job are out of step, or one of them failed."""
