"""`Lanes`: an LLVM vector with Python's operators, for code that emits instructions itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from nove.cpu.jit.language import F32, I1, I32, I64, Builder, Value, call
from nove.cpu.jit.target import LANES

F64 = ir.DoubleType()


def vector_of(element: Any) -> Any:
    """The type of `LANES` such elements."""
    return ir.VectorType(element, LANES)


class Lanes:
    """Floats, integers or a mask. An operator emits one instruction, and takes numbers too.

    Nothing is fused or reordered, except by `fma`. A comparison with NaN is false, but for `!=`.
    """

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder, self.value, self.element = builder, value, value.type.element

    def like(self, other: Lanes | float) -> Lanes:
        """`other` if it is a vector, or else that number in every lane of this type."""
        if isinstance(other, Lanes):
            return other
        return Lanes(self.builder, self.value.type([self.element(other)] * LANES))

    def emit(self, instruction: str, *others: Lanes | float) -> Lanes:
        """Any of the builder's instructions."""
        values = (self.like(other).value for other in others)
        return Lanes(self.builder, getattr(self.builder, instruction)(self.value, *values))

    def intrinsic(self, name: str, *others: Lanes | float) -> Lanes:
        """An LLVM intrinsic whose arguments and result all have this type."""
        name = f"llvm.{name}.v{LANES}{self.element.intrinsic_name}"
        values = (self.like(other).value for other in others)
        return Lanes(self.builder, call(self.builder, name, self.value.type, self.value, *values))

    def to(self, instruction: str, element: Any) -> Lanes:
        """A conversion, such as "fpext", to another type of element."""
        return Lanes(
            self.builder, getattr(self.builder, instruction)(self.value, vector_of(element))
        )

    def bits(self) -> Lanes:
        """The floats' bits as integers."""
        return self.to("bitcast", I32 if self.element == F32 else I64)

    def floats(self) -> Lanes:
        """The floats that have these bits."""
        return self.to("bitcast", F32 if self.element == I32 else F64)

    def number(self) -> Lanes:
        """Itself, or for a mask 0.0 and 1.0."""
        return self.to("uitofp", F32) if self.element == I1 else self

    def mask(self) -> Lanes:
        """Itself if it is a mask, or else where it is not zero."""
        return self if self.element == I1 else self.compare("!=", 0)

    def compare(self, symbol: str, other: Lanes | float) -> Lanes:
        """A mask."""
        floating = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        emit = getattr(self.builder, "icmp_signed" if self._is_whole else floating)
        return Lanes(self.builder, emit(symbol, self.value, self.like(other).value))

    @property
    def _is_whole(self) -> bool:
        return isinstance(self.element, ir.IntType)

    def __add__(self, other: Lanes | float) -> Lanes:
        return self.emit("add" if self._is_whole else "fadd", other)

    def __sub__(self, other: Lanes | float) -> Lanes:
        return self.emit("sub" if self._is_whole else "fsub", other)

    def __mul__(self, other: Lanes | float) -> Lanes:
        return self.emit("fmul", other)

    def __truediv__(self, other: Lanes | float) -> Lanes:
        return self.emit("fdiv", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Lanes:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Lanes:
        return self.like(other) / self

    def __neg__(self) -> Lanes:
        return self.emit("fneg")

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs")

    def __and__(self, other: Lanes | int) -> Lanes:
        return self.emit("and_", other)

    def __or__(self, other: Lanes | int) -> Lanes:
        return self.emit("or_", other)

    def __lshift__(self, count: int) -> Lanes:
        return self.emit("shl", count)

    def __rshift__(self, count: int) -> Lanes:
        return self.emit("ashr", count)

    def __lt__(self, other: Lanes | float) -> Lanes:
        return self.compare("<", other)

    def __gt__(self, other: Lanes | float) -> Lanes:
        return self.compare(">", other)


def select(mask: Lanes, a: Lanes | float, b: Lanes | float) -> Lanes:
    """`a` where `mask` holds, and `b` elsewhere. One of them is a vector."""
    model: Any = a if isinstance(a, Lanes) else b
    return mask.emit("select", model.like(a), model.like(b))


def fma(a: Lanes, b: Lanes | float, c: Lanes | float) -> Lanes:
    """`a * b + c`, rounded once where the processor can."""
    return a.intrinsic("fmuladd", b, c)


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """By Horner's rule. The highest power comes first."""
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient)
    return total


def clamp(x: Lanes, low: float, high: float) -> Lanes:
    """`x` limited to a range. NaN stays."""
    x = select(x < low, low, x)
    return select(x > high, high, x)
