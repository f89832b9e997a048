"""PyTorch's other names for ops, and the in-place methods that only store an op's result.

`python -m tests.make_stubs` writes the types of the methods that are made here.
"""

from nove.autograd.tensor import Tensor
from nove.ops import arithmetic, comparison, join, linalg, unary, views
from nove.ops.op import Method, in_place

__all__ = [
    "absolute", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
    "concatenate", "divide", "fix", "ger", "greater", "greater_equal", "less", "less_equal",
    "moveaxis", "multiply", "negative", "not_equal", "row_stack", "subtract", "swapaxes",
    "swapdims", "true_divide",
]  # fmt: skip

absolute = unary.abs
arccos = unary.acos
arccosh = unary.acosh
arcsin = unary.asin
arcsinh = unary.asinh
arctan = unary.atan
arctan2 = arithmetic.atan2
arctanh = unary.atanh
concatenate = join.cat
divide = true_divide = arithmetic.div
fix = unary.trunc
ger = linalg.outer
greater = comparison.gt
greater_equal = comparison.ge
less = comparison.lt
less_equal = comparison.le
moveaxis = views.movedim
multiply = arithmetic.mul
negative = arithmetic.neg
not_equal = comparison.ne
row_stack = join.vstack
subtract = arithmetic.sub
swapaxes = swapdims = views.transpose

_IN_PLACE = """
    addbmm addmm addmv addr atan2 baddbmm bitwise_and bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor copysign cumprod cumsum digamma eq erfc float_power fmod gcd ge
    gt heaviside hypot i0 index_reduce lcm ldexp le lgamma logical_and logical_not logical_or
    logical_xor logit lt masked_scatter mvlgamma ne nextafter polygamma put renorm scatter_reduce
    xlogy
"""


def _by_name(name: str) -> Method:
    """A method that may not have been loaded yet."""
    return lambda self, *args, **kwargs: getattr(Tensor, name)(self, *args, **kwargs)


MADE: list[str] = []
"""The names of the methods."""

for _name in _IN_PLACE.split():
    setattr(Tensor, f"{_name}_", in_place(_by_name(_name), _name))
    MADE.append(f"{_name}_")
for _name in __all__:
    for _suffix in "", "_":
        if _method := vars(Tensor).get(globals()[_name].__name__ + _suffix):
            setattr(Tensor, _name + _suffix, _method)
            MADE.append(_name + _suffix)
