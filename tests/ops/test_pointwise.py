import math
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import nove
import nove.nn.functional  # declares the rest of the primitives
from nove.autograd.primitive import PRIMITIVES
from nove.compat.paths import DEFERRED
from nove.kernels.formulas import VOCABULARY, math_for
from nove.ops.pointwise import UNARY, Pointwise, unary
from nove.ops.reduction import Reduction

for _home in *DEFERRED, "special":
    import_module(f"nove.{_home}")

POINTWISE = [name for name, each in PRIMITIVES.items() if isinstance(each, Pointwise)]
OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "and": "&", "or": "|", "xor": "^", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">",
    "ge": ">=",
}  # fmt: skip


class Source:
    """A back end that writes source code, and so cannot look at an element."""

    def __init__(self, text):
        self.text = text

    def __repr__(self):
        return self.text

    def __bool__(self):
        raise TypeError("A formula branched on an element.")

    def __getattr__(self, name):
        assert self.text == "m" and name in VOCABULARY
        return lambda *operands: Source(f"m.{name}{operands}")


for _name, _sign in OPERATORS.items():
    setattr(Source, f"__{_name}__", lambda a, b, sign=_sign: Source(f"({a} {sign} {b})"))
    setattr(Source, f"__r{_name}__", lambda a, b, sign=_sign: Source(f"({b} {sign} {a})"))
for _name, _sign in {"neg": "-", "invert": "~", "abs": "abs"}.items():
    setattr(Source, f"__{_name}__", lambda a, sign=_sign: Source(f"({sign}({a}))"))


@pytest.mark.parametrize("name", POINTWISE)
def test_another_back_end_can_evaluate_each_formula(name):
    primitive, rng = PRIMITIVES[name], np.random.default_rng(0)
    flags = {"approximate": True, "digits": 1}
    whole = name.startswith("bitwise") or name.endswith("_int")
    arrays = {
        each: rng.integers(1, 9, 7) if whole else rng.uniform(0.1, 0.9, 7) + ("acosh" in name)
        for each in primitive.parameters
    }
    source = primitive.formula(Source("m"), *(flags.get(each, Source(each)) for each in arrays))
    found = eval(
        source.text, {"m": math_for(np.ones(1)), "inf": math.inf, "nan": math.nan, **arrays}
    )
    expected = primitive.kernel(*(flags.get(each, array) for each, array in arrays.items()))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "name", [n for n, each in PRIMITIVES.items() if isinstance(each, Reduction)]
)
def test_a_reduction_is_the_fold_that_it_declares(name):
    primitive, x = PRIMITIVES[name], np.random.default_rng(0).standard_normal((4, 5))
    x = x > 0.5 if primitive.combine.startswith("logical") else x
    total = getattr(np, primitive.combine).reduce(x, 1)
    expected = primitive.finish(math_for(x), total, 5) if primitive.finish else total
    np.testing.assert_allclose(primitive.kernel(x, (1,), False), expected)


def test_one_declaration_makes_an_op():
    asinh = unary(
        "asinh_here",
        "The inverse hyperbolic sine.",
        lambda m, x: m.log(x + m.sqrt(x * x + 1)),
        lambda g, x: g * (x * x + 1).rsqrt(),
    )
    try:
        assert asinh(nove.tensor(2)).item() == pytest.approx(math.asinh(2))
        x = nove.randn(3, dtype=nove.float64, requires_grad=True)
        assert nove.autograd.gradgradcheck(lambda x: x.asinh_here().asinh_here_(), x)
        with nove.profile() as profile:
            asinh(x).sum().backward()
        assert profile.ops["asinh_here"].backward > 0
    finally:
        del nove.Tensor.asinh_here, nove.Tensor.asinh_here_, PRIMITIVES[UNARY.pop()]


def test_the_manuals_declaration_works_where_it_says_to_put_it():
    page = (Path(__file__).parents[2] / "docs/contributing.md").read_text("utf-8")
    declaration = re.search(r"^exp2 = .*?^\)", page, re.M | re.S)[0]
    names = dict(vars(nove.ops.unary))
    exec(declaration.replace("exp2", "example"), names)
    try:
        assert names["example"](nove.full((5000,), 3.0)).tolist() == [8] * 5000
        x = nove.randn(3, dtype=nove.float64, requires_grad=True)
        assert nove.autograd.gradcheck(nove.Tensor.example, x)
    finally:
        del nove.Tensor.example, nove.Tensor.example_, PRIMITIVES["example_backward"]
        del PRIMITIVES[UNARY.pop()]
