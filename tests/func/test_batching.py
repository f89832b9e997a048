import pytest

import nove
from nove import nn, vmap
from nove.errors import ArgumentError, DTypeError, NoveError, ShapeError


def test_dimensions_may_be_given_for_each_part(device):
    a, b = nove.randn(3, 4, device=device), nove.randn(4, 3, device=device)

    def one(pair, factor, *, shift):
        return {"sum": pair["a"] + pair["b"] * factor + shift, "rest": (pair["a"], "kept")}

    mapped = vmap(one, ({"b": -1, "a": 0}, None), {"sum": 1, "rest": (0, None)}, chunk_size=2)
    found = mapped({"a": a, "b": b}, 2, shift=1)
    assert nove.equal(found["sum"], a.T + b * 2 + 1)
    assert nove.equal(found["rest"][0], a) and found["rest"][1] == "kept"
    assert nove.allclose(vmap(vmap(nove.dot, (None, 1)), (0, None))(a, b), a @ b, atol=1e-6)


def test_an_empty_batch_gives_an_empty_result():
    assert vmap(lambda x: x.outer(x), out_dims=-1)(nove.ones(0, 3)).shape == (3, 3, 0)


def test_randomness():
    def rows(randomness):
        draw = vmap(lambda x: nn.functional.dropout(x) + nove.rand(()), randomness=randomness)
        return {tuple(row) for row in draw(nove.ones(5, 9)).tolist()}

    assert len(rows("different")) == 5
    assert len(same := rows("same")) == 1
    assert rows("same") != same
    with pytest.raises(NoveError, match="randomness="):
        rows("error")
    inner = vmap(lambda x: x + nove.rand(()), randomness="different")
    first, second = vmap(inner, randomness="same")(nove.zeros(2, 3)).tolist()
    assert first == second and len(set(first)) == 3


def test_a_slice_may_be_changed_but_not_what_slices_share():
    x = nove.zeros(3, 2, 4)
    vmap(lambda row: row.add_(nove.zeros(1).add_(1)))(x)
    assert x.sum().item() == 24
    with pytest.raises(NoveError, match="all slices share"):
        vmap(nn.BatchNorm1d(4))(x)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda x: vmap(nove.add)(x, x.T), ShapeError, r"\[2, 3\]"),
        (lambda x: vmap(nove.add)(x, 1), DTypeError, "in_dims"),
        (lambda x: vmap(nove.sin, None)(x), ShapeError, "to map over"),
        (lambda x: vmap(nove.sin, 2)(x), ShapeError, "dimension 2"),
        (lambda x: vmap(nove.sin, (0, 0))(x), ArgumentError, "in_dims has the structure"),
        (lambda x: vmap(len)(x), DTypeError, "out_dims"),
        (lambda x: vmap(nove.sin, out_dims=None)(x), ArgumentError, "differs"),
        (lambda x: vmap(nove.sin, randomness="any"), ArgumentError, "randomness"),
        (lambda x: vmap(nove.sin, chunk_size=0), ArgumentError, "chunk_size"),
    ],
)
def test_misuse_is_refused(call, error, cause):
    with pytest.raises(error, match=cause):
        call(nove.randn(2, 3))
