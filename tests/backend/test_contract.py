import numpy as np
import pytest

from nove.backend import contract
from nove.errors import ArgumentError, ShapeError
from nove.kernels.attention import attention
from nove.kernels.conv import conv
from nove.kernels.linalg import linear
from nove.kernels.optim import adam, sgd
from nove.kernels.softmax import cross_entropy
from nove.kernels.windows import Window


def ones(*shape, dtype="f8"):
    return np.ones(shape, dtype)


def test_a_refusal_names_the_argument_and_all_shapes():
    linear(ones(2, 3), ones(4, 3), ones(4))
    with pytest.raises(ShapeError) as caught:
        linear(ones(2, 3), ones(4, 3), ones(1))  # NumPy would broadcast it
    assert str(caught.value) == (
        "linear: bias has the wrong shape. It takes x (M, K), weight (N, K), bias (N), "
        "and got x (2, 3), weight (4, 3), bias (1,)."
    )
    with pytest.raises(ArgumentError, match="linear: weight must be an array, not None"):
        linear(ones(2, 3), None, None)


def test_lists_agree_item_by_item():
    params, settings = [ones(2), ones(3, 4)], (1, 0, 0, 0, False)
    with pytest.raises(ShapeError, match=r"params\[1\] \(3, 4\), grads\[1\] \(4, 3\)"):
        sgd(params, [ones(2), ones(4, 3)], None, *settings)
    with pytest.raises(ShapeError, match="grads has 1 arrays"):
        sgd(params, [ones(2)], None, *settings)
    assert all((param == 1).all() for param in params)


def test_an_update_with_a_read_only_parameter_changes_no_state():
    params, grads, means, squares = ([ones(2), ones(3)] for _ in range(4))
    params[1].flags.writeable = False
    with pytest.raises(ArgumentError, match="adam writes into params, but the memory is read-only"):
        adam(params, grads, means, squares, None, 1, 0.1, 0.9, 0.9, 0, 0.5, False)
    assert all((x == 1).all() for x in params + means + squares)


def test_a_remembered_verdict_does_not_cover_other_options_dtypes_or_indices():
    args = ones(1, 4, 5), ones(6, 2, 3), None, Window((3,), (1,), (0,), (1,), (5,), (3,))
    conv(*args, 2)
    with pytest.raises(ShapeError, match="groups=1 do not go together"):
        conv(*args, 1)
    logits = ones(1, 3, dtype="f4")
    assert cross_entropy.contract.check((logits, ones(1, dtype="i8")))
    assert not cross_entropy.contract.check((logits, ones(1, dtype="i4")))
    with pytest.raises(IndexError, match="target 3 is out of range"):
        cross_entropy.contract.check((logits, np.array([3])))


def test_only_an_axis_of_one_is_broadcast():
    heads = [ones(2, 4, 3, 5)] * 3
    attention(*heads, ones(2, 1, 1, 3), False, 1.0)
    with pytest.raises(ShapeError, match="mask"):
        attention(*heads, ones(2, 2, 1, 3), False, 1.0)


def test_ever_new_shapes_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(contract, "_MOST_VERDICTS", 5)
    for rows in range(50, 70):
        linear(ones(rows, 1), ones(1, 1), None)
    assert len(linear.contract._verdicts) <= 5
