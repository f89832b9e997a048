import numpy as np
import pytest

from nove.backend.arguments import flag, real_number, whole_number
from nove.errors import ArgumentError


def test_numpy_values_come_back_as_python_values():
    given = (
        whole_number("n", np.int64(4), 1),
        real_number("x", np.float32(0.5)),
        flag("f", np.True_),
    )
    assert [(type(value), value) for value in given] == [(int, 4), (float, 0.5), (bool, True)]


@pytest.mark.parametrize("value", [True, 2.0, "2", None, 0, 9])
def test_a_whole_number_is_an_integer_within_its_bounds(value):
    with pytest.raises(ArgumentError, match="rank must be a whole number from 1 to 8"):
        whole_number("rank", value, 1, 8)


@pytest.mark.parametrize("value", [True, "0.1", None, -1e-5, float("nan")])
def test_a_real_number_is_within_its_bounds(value):
    with pytest.raises(ArgumentError, match="eps must be a number of at least 0"):
        real_number("eps", value, 0)


@pytest.mark.parametrize("value", ["False", 2, 0.5, []])
def test_a_flag_is_not_whatever_has_a_truth_value(value):
    with pytest.raises(ArgumentError, match="batch_first must be True or False"):
        flag("batch_first", value)
