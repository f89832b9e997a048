import numpy as np
import pytest

import nove
from tests.op_table import case, suite

TestEinsum = suite(
    case("lib.einsum('ij,jk', a, b), lib.einsum('ij, jk -> kij', [a, b])", (2, 3), (3, 2)),
    case("lib.einsum('bhid,bhjd->bhij', a, b)", (2, 1, 2, 3), (2, 2, 2, 3)),
    case("lib.einsum('ii', a), lib.einsum('ii->i', a), lib.einsum('ji', a)", (3, 3)),
    case("lib.einsum('...i,i...->...', a, b), lib.einsum('...i->i', a)", (2, 2, 3), (3, 2)),
    case("lib.einsum('i,j,ij,->', a, b, c, d), lib.einsum('i,j', a, b)", (2,), (3,), (2, 3), ()),
    in_databases=True,
)


@pytest.mark.parametrize("equation", ["ij,jk", "i", "ij->k", "ij->ii", "i1", "ii"])
def test_bad_equations_are_refused(equation):
    with pytest.raises(RuntimeError, match="einsum"):
        nove.einsum(equation, nove.ones(2, 3))


def _operand(rng, shape):
    """With its axes in any order in memory."""
    order = rng.permutation(len(shape))
    x = nove.tensor(rng.standard_normal([shape[axis] for axis in order]), requires_grad=True)
    return x.permute(np.argsort(order).tolist())


def test_random_equations_and_their_gradients_agree_with_numpy():
    rng = np.random.default_rng(0)
    for _ in range(300):
        sizes = dict(zip("abcdef", rng.permutation([1, 2, 2, 3, 3, 64]).tolist(), strict=True))
        terms = [
            "".join(rng.permutation([*sizes])[: rng.integers(7)]) for _ in range(rng.integers(1, 4))
        ]
        output = "".join(
            x for x in rng.permutation(sorted({*"".join(terms)})) if rng.random() < 0.7
        )
        equation = f"{','.join(terms)}->{output}"
        inputs = [_operand(rng, [sizes[x] if rng.random() < 0.9 else 1 for x in t]) for t in terms]
        arrays, y = [x.detach().numpy() for x in inputs], nove.einsum(equation, *inputs)
        np.testing.assert_allclose(
            y.detach(), np.einsum(equation, *arrays), 0, 1e-9, err_msg=equation
        )
        seed = rng.standard_normal(y.shape)
        for at, grad in enumerate(nove.autograd.grad(y, inputs, nove.tensor(seed))):
            step = rng.standard_normal(grad.shape)  # the result is linear in each operand
            change = np.einsum(equation, *arrays[:at], step, *arrays[at + 1 :])
            assert (grad.numpy() * step).sum() == pytest.approx((change * seed).sum()), equation


def test_a_gradient_has_its_operands_memory_order():
    q, k = nove.randn(2, 5, 3, requires_grad=True), nove.randn(2, 4, 3, requires_grad=True)
    for scores in q @ k.mT, nove.einsum("bid,bjd->bij", q, k):
        assert all(g.is_contiguous() for g in nove.autograd.grad(scores, [q, k], scores.detach()))


def test_only_products_without_a_sum_promote():
    a, b = nove.ones(3, requires_grad=True), nove.ones(3).double()
    assert nove.autograd.grad(nove.einsum("i,j", a, b).sum(), a)[0].tolist() == [3, 3, 3]
    with pytest.raises(RuntimeError, match="one dtype"):
        nove.einsum("i,i", a, b)
