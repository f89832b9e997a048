"""The types that compiled code is annotated with, and the two ways to extend its vocabulary."""

import inspect
import operator
from collections.abc import Callable
from typing import Any, Concatenate, NamedTuple, ParamSpec, Protocol, TypeAlias, TypeVar

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

Builder: TypeAlias = Any
"""An `llvmlite.ir.IRBuilder`."""

Value: TypeAlias = Any
"""An `llvmlite.ir.Value`."""

I1, I8, I32, I64, F32 = ir.IntType(1), ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()
MAX_DIMENSIONS = 5


class Floats(Protocol):
    """A pointer to float32 values. It is false if it stands for None."""

    def __add__(self, offset: int) -> "Floats": ...
    def __getitem__(self, offset: int) -> float: ...
    def __setitem__(self, offset: int, value: float) -> None: ...


class Ints(Protocol):
    """A pointer to int64 values. It is false if it stands for None."""

    def __add__(self, offset: int) -> "Ints": ...
    def __getitem__(self, offset: int) -> int: ...
    def __setitem__(self, offset: int, value: int) -> None: ...


class View(NamedTuple):
    """A float32 array with strides in elements. Axes that it lacks have length 1 and stride 0."""

    data: Floats
    shape: tuple[int, int, int, int, int]
    strides: tuple[int, int, int, int, int]


class Raw(NamedTuple):
    """Like `View`, for an array of any dtype and alignment, with strides in bytes."""

    address: int
    shape: tuple[int, int, int, int, int]
    strides: tuple[int, int, int, int, int]


class Matrix(NamedTuple):
    """Element (i, j) is `data[i * row + j * column]`. Compiled code makes one with `matrix`."""

    data: Floats
    row: int
    column: int


class _Pointer(types.CPointer):  # type: ignore[misc]
    """Numba's pointer as a type of our own, so that its operators reach nobody else's code."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"nove_{dtype}*"


register_model(_Pointer)(models.PointerModel)
_FLOATS, _INTS = _Pointer(types.float32), _Pointer(types.int64)
_AXES = types.UniTuple(types.int64, MAX_DIMENSIONS)

NUMBA_TYPES: dict[object, Any] = {
    None: types.none,
    bool: types.boolean,
    int: types.int64,
    float: types.float64,
    Floats: _FLOATS,
    Ints: _INTS,
    View: types.NamedTuple((_FLOATS, _AXES, _AXES), View),
    Raw: types.NamedTuple((types.int64, _AXES, _AXES), Raw),
    Matrix: types.NamedTuple((_FLOATS, types.int64, types.int64), Matrix),
}
"""What each annotation means to Numba."""

OPTIONS = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
"""Compiled code neither raises nor allocates, and Python reaches it only through the pool."""


def annotations(function: Callable[..., Any]) -> list[Any]:
    """The annotations of a function's parameters, in order."""
    return [p.annotation for p in inspect.signature(function).parameters.values()]


def signature_of(function: Callable[..., Any], skip: int = 0) -> Any:
    """The Numba signature that a function's annotations spell, less its first parameters."""
    parameters = (NUMBA_TYPES[annotation] for annotation in annotations(function)[skip:])
    return NUMBA_TYPES[function.__annotations__["return"]](*parameters)


def define(name: object, signature: Any, lower: Callable[..., Value]) -> None:
    """Make `name` callable in compiled code, with arguments converted to fit `signature`."""
    template = type("Template", (templates.ConcreteTemplate,), {"key": name, "cases": [signature]})
    templates.infer_global(name, types.Function(template))
    lower_builtin(name, *signature.args)(lower)


def primitive(emit: Callable[Concatenate[Builder, P], R]) -> Callable[P, R]:
    """Decorator: a function for compiled code, given as the LLVM instructions that it emits.

    Python code, such as another primitive, calls it as `emitter(function)(builder, ...)`.
    """
    function: Callable[..., Any] = emit

    def lower(context: Any, builder: Builder, signature: Any, args: list[Value]) -> Value:
        result = function(builder, *args)
        return context.get_dummy_value() if signature.return_type == types.none else result

    define(emit, signature_of(emit, skip=1), lower)
    return function


def emitter(function: Callable[..., Any]) -> Callable[..., Value]:
    """A primitive as what it is to Python: a function of a builder and LLVM values."""
    return function


def inline(function: F) -> F:
    """Decorator: a small Python function that is compiled into each of its callers."""
    compiled = numba.njit(forceinline=True, **OPTIONS)(function)
    # Numba would compile it anew for each constant that it is given.
    typed = compiled.get_call_template
    compiled.get_call_template = lambda args, named: typed([*map(types.unliteral, args)], named)
    return compiled


def call(builder: Builder, name: str, result: Any, *args: Value) -> Value:
    """Emit a call of an LLVM intrinsic or of an external symbol."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _define_pointer_operators(pointer: Any) -> None:
    def advance(context: Any, builder: Builder, signature: Any, args: list[Value]) -> Value:
        return builder.gep(args[0], [args[1]])

    def is_given(context: Any, builder: Builder, signature: Any, args: list[Value]) -> Value:
        return cgutils.is_not_null(builder, args[0])

    define(operator.add, pointer(pointer, types.int64), advance)
    define(bool, types.boolean(pointer), is_given)


_define_pointer_operators(_FLOATS)
_define_pointer_operators(_INTS)


@primitive
def matrix(builder: Builder, data: Floats, row: int, column: int) -> Matrix:
    """The matrix at `data` with these strides."""
    return cgutils.make_anonymous_struct(builder, [data, row, column])


@primitive
def nothing(builder: Builder) -> Floats:
    """The pointer that stands for None."""
    return F32.as_pointer()(None)


@inline
def ceil_div(count: int, unit: int) -> int:
    """The number of units that cover `count`."""
    return (count + unit - 1) // unit
