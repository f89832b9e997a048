import numpy as np
import pytest

import nove
from tests.op_table import case, suite

TestCreation = suite(
    case("lib.tensor(1), lib.tensor([1.5, 2]), lib.tensor([[True]]), lib.tensor([])", order=0),
    case("lib.tensor(range(3), dtype=lib.float16), lib.tensor([lib.tensor(1), 2.5])", order=0),
    case("lib.as_tensor([1, 2]), lib.as_tensor(a), lib.as_tensor(a, dtype=lib.float64)", (2,)),
    case(
        "lib.zeros(2, 3), lib.ones((2,), dtype=lib.int32), lib.empty(0, 2), lib.ones(size=())",
        order=0,
    ),
    case(
        "lib.full((2,), 1), lib.full([2], 1.5), lib.full((), True), lib.eye(2), lib.eye(2, 3)",
        order=0,
    ),
    case(
        "lib.zeros_like(a), lib.ones_like(a, dtype=lib.bool), lib.full_like(a, 3)", (2, 3), order=0
    ),
    case("lib.empty_like(a), a.new_empty(0), a.new_zeros(2, 1), a.new_ones((2,))", (0,), order=0),
    case("a.new_full((2,), 7), a.new_tensor([1, 2]), a.new_zeros(size=(1,))", (1,), order=0),
    case(
        "lib.arange(4), lib.arange(1, 8, 3), lib.arange(5, 0, -2), lib.arange(0, 1, 0.3)", order=0
    ),
    case(
        "lib.arange(0), lib.arange(3.0), lib.arange(3, dtype=lib.bfloat16), lib.arange(end=2)",
        order=0,
    ),
    case(
        "lib.linspace(0, 1, 5), lib.linspace(2, -1, 1), lib.linspace(0, 9, 4, dtype=lib.long)",
        order=0,
    ),
    case("lib.Tensor([1, 2]), lib.Tensor(0, 2), lib.Tensor(), lib.FloatTensor([[1]])", order=0),
    case(
        "lib.LongTensor([1]), lib.IntTensor([1]), lib.BoolTensor([1, 0]), lib.ByteTensor([3])",
        order=0,
    ),
    case("lib.DoubleTensor([1])", order=0),
    case(
        "lib.logspace(0, 2, 3, 3, device=a.device), lib.scalar_tensor(2, device=a.device)",
        (),
        order=0,
    ),
    in_databases=True,
)


def test_tensor_copies_and_as_tensor_shares():
    array = np.zeros(2)
    copied, shared = nove.tensor(array), nove.as_tensor(array)
    array += 1
    assert (copied.tolist(), shared.tolist(), copied.dtype) == ([0, 0], [1, 1], nove.float64)


def test_reversed_and_big_endian_arrays_keep_their_values():
    assert nove.as_tensor(np.arange(3)[::-1]).tolist() == [2, 1, 0]
    assert nove.as_tensor(np.arange(3, dtype=">i4")).tolist() == [0, 1, 2]


def test_data_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(RuntimeError, match="at most 64 dimensions"):
        nove.tensor(loop)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nove.tensor([[1, 2], [3]]), "not a block"),
        (lambda: nove.tensor(["a"]), "not numeric"),
        (lambda: nove.tensor([1j], dtype=nove.float32), "cannot hold"),
        (lambda: nove.tensor([300], dtype=nove.uint8), "out of bounds"),
        (lambda: nove.tensor([1], requires_grad=True), "Only floating-point"),
        (lambda: nove.zeros(-1), "negative size"),
        (lambda: nove.zeros(1, dtype=np.float32), "must be a nove dtype"),
        (lambda: nove.full((1,), -1e9, dtype=nove.float16), "cannot hold"),
        (lambda: nove.arange(3, 0), "cannot get from 3 to 0"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(RuntimeError, match=message):
        make()
