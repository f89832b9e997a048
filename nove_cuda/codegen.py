"""CUDA C from a formula's steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nove.backend.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    LOW_PRECISION,
    NumpyDType,
    is_floating,
)
from nove.kernels.program import Program, Steps
from nove_cuda.launch import ELEMENTS, source, starter

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}

TYPES: dict[NumpyDType, str] = {
    **ELEMENTS,
    FLOAT64: "double",
    BOOL: "bool",
    **{np.dtype(f"i{size}"): f"signed {name}" for size, name in _INTEGERS.items()},
    **{np.dtype(f"u{size}"): f"unsigned {name}" for size, name in _INTEGERS.items()},
}
"""The dtypes that generated kernels take, and their names in C."""

BITS = {size: np.dtype(f"i{size}") for size in _INTEGERS}
"""By an element's size: the dtype as which it is copied, so that no bit changes."""

POSITION, KEY = np.dtype("S1"), np.dtype("S8")
"""Mark the operands of dropout's step `kept`. A position is an offset, with no memory."""

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_LOGIC = {"and": "{} & {}", "or": "{} | {}", "xor": "{} ^ {}", "invert": "!{}"}
_TESTS = {"isnan", "isinf", "isfinite"}
_ARITHMETIC = {
    "add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "neg": "-{}", "abs": "magnitude({})",
    "floordiv": "floor_divide({}, {})", "mod": "modulo({}, {})", "fmod": "truncated_rest({}, {})",
    "maximum": "maximum({}, {})", "minimum": "minimum({}, {})", "sign": "sign({})",
}  # fmt: skip
_OF_FLOATS = {
    "truediv": "{} / {}", "pow": "pow({}, {})", "arctan2": "atan2({}, {})",
    "round": "round_to({}, {})",
    **{f"arc{name}": f"a{name}({{}})" for name in ("cos", "sin", "tan", "tanh")},
    **{
        name: f"{name}({{}})"
        for name in (
            "ceil", "cos", "cosh", "erf", "exp", "expm1", "floor", "log", "log1p", "log2", "log10",
            "logistic", "normal_cdf", "normal_pdf", "rint", "sin", "sinh", "sqrt", "tan", "tanh",
            "trunc",
        )
    },
    **{f"as_{dtype}": f"rounded<{TYPES[dtype]}>({{}})" for dtype in LOW_PRECISION & {*ELEMENTS}},
}  # fmt: skip
_OF_ANY = {"array", "constant", "where", *_COMPARISONS, *_LOGIC}

# A fused kernel must round each product as the separate kernels do.
_OPTIONS = "--std=c++17", "--fmad=false", "-DELEMENT=float"


class Formula(NamedTuple):
    """Steps, the dtype in which they are computed, and the bytes of their constants."""

    steps: Steps
    computed_in: NumpyDType
    constants: bytes = b""


def _carrier(dtype: NumpyDType) -> NumpyDType:
    return dtype if is_floating(dtype) else INT64


def formula_of(program: Program, computed_in: NumpyDType) -> Formula | None:
    """None if C would not compute it in this dtype as NumPy does."""
    names = {name for name, *_ in program.steps} - _OF_ANY
    if computed_in not in TYPES:
        return None
    if is_floating(computed_in):
        if not names <= {*_ARITHMETIC, *_OF_FLOATS, *_TESTS}:
            return None
    else:
        is_bool = computed_in == BOOL
        least, most = (0, 1) if is_bool else (np.iinfo(computed_in).min, np.iinfo(computed_in).max)
        fit = (type(x) is not float and least <= x <= min(most, 2**63 - 1) for x in program.numbers)
        if not (names <= ({"add", "mul"} if is_bool else {*_ARITHMETIC}) and all(fit)):
            return None
    with np.errstate(over="ignore"):
        numbers = np.array(program.numbers, FLOAT64 if is_floating(computed_in) else INT64)
        return Formula(program.steps, computed_in, numbers.astype(_carrier(computed_in)).tobytes())


def copying(source: NumpyDType, target: NumpyDType) -> Formula:
    """The formula that converts one dtype to another."""
    computed_in = FLOAT32 if target in ELEMENTS or source in ELEMENTS else source
    return Formula((("array", 0),), computed_in)


def dropping(p: float) -> Formula:
    """The formula of dropout, whose operands are the array, a `POSITION` and a `KEY`."""
    high, low = divmod(int(p * 2**32), 1 << 16)  # which floats hold exactly
    leaves = [*(("array", at) for at in range(3)), *(("constant", at) for at in range(4))]
    steps = *leaves, ("kept", 2, 1, 3, 4), ("where", 7, 5, 6), ("mul", 0, 8)
    return Formula(steps, FLOAT32, np.array([high, low, 1 / (1 - p), 0], FLOAT32).tobytes())


def operand_type(dtype: NumpyDType) -> str:
    """The C type in which a formula gets an operand."""
    return "Index" if dtype in (POSITION, KEY) else "V"


def name_of(steps: Steps) -> str:
    """What a profiler is to call the kernel."""
    names = dict.fromkeys(name for name, *_ in steps if name not in ("array", "constant"))
    return "_".join(["map", *[*names][:6]]) if names else f"copy_{steps[-1][0]}"


def formula_struct(steps: Steps, computed_in: NumpyDType, operands: Sequence[NumpyDType]) -> str:
    """The C type `V` of the arithmetic, and a `Formula` with the constants and the steps."""
    lines: list[str] = []
    truths: set[int] = set()  # the steps of type bool; the others are V
    has_bits = computed_in.kind in "iu"
    for at, (name, *taken) in enumerate(steps):
        values = [f"(V)s{each}" for each in taken]
        if name == "array" and operands[taken[0]] in (POSITION, KEY):
            lines.append(f"    Index s{at} = x{taken[0]};\n")
            continue
        if name == "array":
            text, is_truth = f"x{taken[0]}", operands[taken[0]] == BOOL
        elif name == "kept":
            text, is_truth = "is_kept(s{}, s{}, s{}, s{})".format(*taken), True
        elif name == "constant":
            text, is_truth = f"constants[{taken[0]}]", False
        elif name == "where":
            text, is_truth = "s{} ? {} : {}".format(taken[0], *values[1:]), truths >= {*taken[1:]}
        elif name in _COMPARISONS:
            text, is_truth = f" {_COMPARISONS[name]} ".join(values), True
        elif name in _LOGIC and has_bits and not truths >= {*taken}:
            text, is_truth = _LOGIC[name].replace("!", "~").format(*values), False
        elif name in _LOGIC or name == "as_bool":
            text, is_truth = _LOGIC.get(name, "{}").format(*(f"(bool)s{x}" for x in taken)), True
        elif name in _TESTS:
            text, is_truth = f"{name}({values[0]})", True
        else:
            text, is_truth = (_ARITHMETIC.get(name) or _OF_FLOATS[name]).format(*values), False
        truths.update([at] * is_truth)
        lines.append(f"    {'bool' if is_truth else 'V'} s{at} = {text};\n")
    count = max([1, *(step[1] + 1 for step in steps if step[0] == "constant")])
    parameters = ", ".join(f"{operand_type(dtype)} x{at}" for at, dtype in enumerate(operands))
    return (
        f"typedef {TYPES[computed_in]} V;\n"
        f"struct Formula {{\n  {TYPES[_carrier(computed_in)]} constants[{count}];\n"
        f"  __device__ __forceinline__ V operator()({parameters}) const {{\n"
        f"{''.join(lines)}    return s{len(steps) - 1};\n  }}\n}};\n"
    )


def compiled(code: str, name: str, kinds: str) -> Callable[..., None]:
    """`starter` for generated code, which follows `common.cuh` and `loops.cuh`."""
    return starter(f"{source('common.cuh')}\n{source('loops.cuh')}\n{code}", _OPTIONS, name, kinds)


def macros(**values: object) -> str:
    """A `#define` for each."""
    return "".join(f"#define {name} {value}\n" for name, value in values.items())
