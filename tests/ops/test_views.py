import numpy as np
import pytest

import nove
from tests.op_table import case, suite

TestViews = suite(
    case("a.reshape(4, -1), lib.reshape(a, (24,)), a.reshape(shape=(1, 24))", (2, 3, 4)),
    case("a.contiguous().view(6, 4), a.contiguous().view_as(b), a.reshape_as(b)", (2, 3, 4), (24,)),
    case("a.reshape(1, 1), a.flatten(), b.reshape(3, 0), b.flatten(1)", (), (0, 2, 3)),
    case("lib.flatten(a), a.flatten(1), a.flatten(0, 1), lib.unflatten(a, 2, (2, -1))", (2, 3, 4)),
    case("lib.squeeze(a), a.squeeze(0), a.squeeze(1), a.squeeze((0, -1))", (1, 3, 1)),
    case("lib.unsqueeze(a, 0), a.unsqueeze(-1), b.unsqueeze(-1), b.squeeze(0)", (2, 3), ()),
    case("lib.atleast_2d(a), lib.atleast_2d(a, b, c)", (), (3,), (2, 1, 2)),
    case(
        "a.permute(2, 0, 1), lib.permute(a, (1, -1, 0)), lib.transpose(a, 0, -1), a.mT", (2, 3, 4)
    ),
    case("a.T, lib.t(a), b.t(), c.t()", (2, 3), (3,), ()),
    case("lib.movedim(a, 0, -1), a.movedim((0, 1), (2, 0))", (2, 3, 4)),
    case("a.expand(2, -1, 4), a.expand_as(b), lib.broadcast_to(a, (3, 0))", (3, 1), (3, 2)),
    case("a.unfold(1, 3, 2), a.unfold(0, 2, 1)", (3, 7)),
    case("lib.diagonal(a), a.diagonal(1, 1, 2), a.diagonal(-1, 2, 0)", (3, 3, 4)),
)


def test_reshape_is_a_view_just_when_numpy_finds_one():
    rng = np.random.default_rng(0)
    for _ in range(300):
        x = nove.zeros(2, 6, 1, 4).permute(rng.permutation(4).tolist())
        x = x[tuple(slice(None, None, int(step)) for step in rng.choice([1, 1, 2], 4))]
        shape = [[-1], [x.shape[0], -1], [-1, x.shape[-1]], [1, -1, 1]][rng.integers(4)]
        expected = np.shares_memory(x.numpy().reshape(shape), x.numpy())
        assert np.shares_memory(x.reshape(shape).numpy(), x.numpy()) == expected


def test_view_refuses_strides_that_the_user_made():
    with pytest.raises(RuntimeError, match="use reshape"):
        nove.zeros(2, 3).t().view(6)


def test_view_of_a_channels_last_result_works_and_never_loses_a_write():
    image = nove.arange(24.0).view(1, 2, 3, 4).contiguous(nove.channels_last)
    flat = image.view(1, -1)
    assert flat.tolist() == [list(range(24))]
    for tensor in flat, image, flat.data, image.data, image.data.view(-1):
        with pytest.raises(RuntimeError, match="had to copy"):
            tensor.add_(1)
    del image, tensor
    assert flat.add_(1)[0, 0] == 1
