import pytest

import nove
from nove.errors import ArgumentError
from tests.fingerprints import fingerprint_test

CALLS = [
    "add(a, b, alpha=2)", "add_(a, 1.5)", "sub(a, [1, 2])", "mul_(a, b[0].sum())", "div(a, b)",
    "addcmul_(a, b, b, 0.5)", "addcdiv_(a, b, b, [2, 3])", "addcmul(a, b, b, value=2)",
    "lerp_(a, b, 0.25)", "sqrt(a)", "sign_(a)", "zero_(a)", "copy_(a, b)", "norm(a)", "norm(a, 1)",
    "maximum_(a, b)", "minimum(a, 2.5)", "clamp_min_(a, 2.5)", "pow(2, a)", "pow_(a, 2)", "max(a)",
]  # fmt: skip


def results(lib, call):
    a = [lib.tensor([1.0, 4.0]), lib.tensor([[2.0, 3.0, 5.0]])]
    b = [lib.tensor([3.0, 2.0]), lib.tensor([[7.0, 1.0, 4.0]])]
    found = eval(f"lib._foreach_{call}", {"lib": lib, "a": a, "b": b})
    return [("float32", "float32", x.numpy()) for x in (*found, *a)]


test_fingerprint = fingerprint_test(results, CALLS, lambda call: ("foreach", call))


def test_lists_of_two_lengths_change_nothing():
    tensors = [nove.ones(1), nove.ones(1)]
    with pytest.raises(ArgumentError, match="one length"):
        nove._foreach_add_(tensors, [1])
    assert tensors[0].item() == 1
    assert not hasattr(nove, "_foreach_backward")
