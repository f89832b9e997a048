import pytest

import nove
from nove.errors import ArgumentError


def test_print_options(request):
    request.addfinalizer(lambda: nove.set_printoptions(profile="default"))
    x = nove.tensor([1e-5, 1 / 3])
    nove.set_printoptions(precision=6, sci_mode=False)
    assert repr(x) == "tensor([0.000010, 0.333333])"
    nove.set_printoptions(profile="short", threshold=4)
    assert repr(x) == "tensor([1.00e-05, 3.33e-01])"
    assert repr(nove.arange(9)) == "tensor([0, 1, ..., 7, 8])"
    nove.set_printoptions(profile="full", linewidth=20000)
    assert repr(nove.ones(2000).long()) == f"tensor({[1] * 2000})"
    with pytest.raises(ArgumentError, match="full"):
        nove.set_printoptions(profile="all")
