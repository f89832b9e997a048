import numpy as np
import pytest

import nove
from tests.op_table import case, given, ints, mask, suite

TestIndexing = suite(
    case("a[0], a[-1, 1], a[1, 2, 3], a[..., 1:], a[:, None, ::2], a[None], a[5:]", (2, 3, 4)),
    case("a[...], a[None], a[()], a[True], a[False]", ()),
    case("a[[0, 0]], a[:, [2, -1]], a[[0, 1], :, [3, 0]], a[[]], a[range(2), [1, 2]]", (2, 3, 4)),
    case("a[0, :, [1, 2]], a[[0, 1], 1, [1, 2]], a[None, [0], ..., None]", (2, 3, 4)),
    case("a[b], a[:, b, b], a[c], a[c:, c]", (3, 3, 4), ints((2, 2), 3, -3), ints((), 2)),
    case("a[b], a[..., c], a[b, 1:3], a[b, c[:1].long()]", (2, 3, 4), mask((2, 3)), mask((4,))),
    case(
        "put(a * 1, 0, b), put(a * 1, (..., slice(1, 3)), 2), put(a * 1, (1, 2), c)",
        (3, 4),
        (4,),
        (),
    ),
    case(
        "put(a * 1, [2, 0], b), put(a * 1, (1, [0, 3]), b[:2]), put(a * 1, c, 0)",
        (3, 4),
        (4,),
        mask((3, 4)),
    ),
    case("put(lib.zeros_like(a), 1, b[None, None]), put(a * 1, ..., b)", (3, 4), (4,)),
    case("put(a.clone(), b, 2.7), put(a.clone(), 0, True)", ints((4,), 5), mask((4,)), order=0),
    case("a.index_put((c,), b, accumulate=True)", (3, 4), (3, 4), given([0, 0, 2], "int64")),
    case("(a * 1).index_put_((c, c), b)", (3, 4), (2,), given([0, 2], "int64")),
    case("(a * 1).copy_(b) * a, (a * 1).fill_(c) * a, (a * 1).zero_() + a", (3, 4), (4,), ()),
)


def test_a_repeated_index_adds_its_gradients(device):
    x = nove.ones(3, device=device, requires_grad=True)
    x[[0, 0]].sum().backward()
    assert x.grad.tolist() == [2, 0, 0]


def test_numpy_indices_and_values(device):
    x = nove.arange(6, device=device)
    x[np.array([0, 1])] = np.array([7, 8])
    assert x[np.int64(1)].item() == 8
    assert x[np.arange(6) < 2].tolist() == [7, 8]


def test_overlapping_assignment_reads_before_it_writes(device):
    x = nove.arange(5, device=device)
    x[1:] = x[:-1]
    assert x.tolist() == [0, 0, 1, 2, 3]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (5, "5 is out of bounds"),
        ((0, 0, 0), "Too many indices"),
        (slice(None, None, -1), "use flip"),
        (0.5, "float cannot be an index"),
        (nove.tensor([0.0]), "must be long, int or bool"),
        (nove.tensor([True]), r"mask of shape \(1,\) does not fit shape \(2, 3\)"),
    ],
)
def test_bad_keys(key, message):
    with pytest.raises(IndexError, match=message):
        nove.zeros(2, 3)[key]


def test_the_keys_that_pytorch_deprecates_mean_the_same_and_warn():
    x, mask = nove.arange(6).view(2, 3), nove.ByteTensor([0, 1])
    for key, wanted in [
        ([[0, 1], [1, 2]], [1, 5]),
        ([nove.tensor(1), nove.tensor(2)], 5),
        ([slice(None), 0], [0, 3]),
        (mask, [[3, 4, 5]]),
    ]:
        with pytest.warns(UserWarning, match="tuple|uint8") as caught:
            assert x[key].tolist() == wanted
        assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="uint8"):
        assert nove.where(mask, 7, 8).tolist() == [8, 7]
    assert x[[nove.tensor(1)] * 32].shape == (32, 3)


@pytest.mark.parametrize(
    "key", ["i,", "i, j", ":, j", ":, i, j", "i, :, j", "i[:, None], j[:9]", "i, j, i", "mask"]
)
def test_many_indices_read_and_add_as_in_numpy(key, device):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((6, 6, 6), np.float32)
    arrays = {name: rng.integers(-6, 6, 1100) for name in "ij"} | {"mask": values[0] > 0}
    plain = eval(f"np.s_[{key}]", {"np": np}, arrays)
    tensors = {name: nove.tensor(array, device=device) for name, array in arrays.items()}
    ours = eval(f"np.s_[{key}]", {"np": np}, tensors)
    x = nove.tensor(values, device=device, requires_grad=True)
    y = x[ours]
    y.backward(y.detach())
    sums = np.zeros_like(values)
    np.add.at(sums, plain, values[plain])
    np.testing.assert_array_equal(y.detach().cpu().numpy(), values[plain])
    np.testing.assert_allclose(x.grad.cpu().numpy(), sums, 1e-5)
    added = nove.zeros_like(x).index_put(ours if type(ours) is tuple else [ours], y, True)
    np.testing.assert_allclose(added.detach().cpu().numpy(), sums, 1e-5)
