"""Calls on which CuPy, left to itself, differs from the CPU."""

from math import inf, nan

import numpy as np
import pytest

import nove
from nove.data import DataLoader, TensorDataset
from nove.errors import NoveError

pytestmark = pytest.mark.usefixtures("cuda")

CASES = {
    "remainder": lambda T: T([1e12, 1.0, 5.0]) % T([6.2831855, 0.1, inf]),
    "floor division": lambda T: T([1.0]) // 0.1,
    "argmax with NaN": lambda T: T([[1.0, nan, nan]] * 2).argmax(1),
    "cumsum of 0-d": lambda T: T(2.0).cumsum(0),
    "unique rows of bool": lambda T: T([[True, False], [False, True]]).unique(dim=0),
    "unique rows of int8": lambda T: T([[-100, 1], [100, 1], [0, 1]]).to(nove.int8).unique(dim=0),
    "unique rows with inf": lambda T: T([[inf, 2.0], [inf, 1.0], [inf, 2.0]]).unique(dim=0),
    "reciprocal of 0-d -0.0": lambda T: T(-0.0).reciprocal(),
    "negative power of an integer": lambda T: T([2]) ** -1,
    "cat of 0-d": lambda T: nove.cat([T(1.0), T(2.0)]),
    "from_dlpack": lambda T: nove.from_dlpack(T([1.0])),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_result_or_the_error_is_the_cpus(case):
    def on(device):
        return np.array(case(lambda values: nove.tensor(values, device=device)).tolist())

    try:
        expected = on("cpu")
    except Exception as error:
        with pytest.raises(type(error)):
            on("cuda")
    else:
        np.testing.assert_allclose(on("cuda"), expected, rtol=1e-3, strict=True)


def test_workers_read_a_data_set_on_the_gpu_or_name_the_cure():
    loader = DataLoader(TensorDataset(nove.arange(4.0).cuda()), 2, num_workers=1)
    try:
        assert [x.tolist() for (x,) in loader] == [[0, 1], [2, 3]]
    except NoveError as error:
        assert "worker" in str(error)
