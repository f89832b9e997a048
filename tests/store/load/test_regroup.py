import pytest

import nove
from tests.store.models import bits, store_of

SPLIT, JOIN = "*.qkv -> *.q, *.k, *.v", "*.q, *.k, *.v -> *.qkv"


def attention(**rows):
    shapes = {"weight": (4,), "bias": ()}
    tensors = {
        f"layers.{n}.{layer}.{name}": nove.randn(count, *shape)
        for n in range(2)
        for layer, count in {**rows, "out": 4}.items()
        for name, shape in shapes.items()
    }
    return store_of(tensors)


def test_a_fused_layer_is_split_and_joined_again(tmp_path):
    fused, apart, again, calls = attention(qkv=8), attention(q=4, k=2, v=2), attention(qkv=8), []

    def split(w):
        calls.append(w.shape)
        return w.split([4, 2, 2])

    assert len(apart.transfer(fused.save(tmp_path), convert={SPLIT: split}).loaded) == 16
    assert nove.equal(apart["layers.1.k.weight"], fused["layers.1.qkv.weight"][4:6])
    again.transfer(apart, convert={JOIN: lambda *parts: nove.cat(parts)})
    assert bits(again) == bits(fused)
    assert len(set(calls)) == 2 and len(calls) <= 12


def test_rules_follow_rename_and_each_other_and_skip_sees_their_names():
    store = store_of({"a": nove.zeros(2), "sum": nove.zeros(2)})
    convert = {"a": lambda a: -a, "x -> a, b, c, d": lambda x: x.chunk(4), "b, c -> sum": nove.add}
    store.transfer({"y": nove.arange(8.0)}, rename={"y": "x"}, convert=convert, skip="d")
    assert (store["a"].tolist(), store["sum"].tolist()) == ([0, -1], [6, 8])


@pytest.mark.parametrize(
    ("rule", "function", "message"),
    [
        (SPLIT, lambda w: w.chunk(2), "must give 3 tensors"),
        (SPLIT, lambda w: w.split([2, 2, 4]), "wrong shape"),
        (SPLIT, None, "convert must be"),
        ("*.qkv -> q, k, v", lambda w: w, "same number of"),
        ("*.qvk -> *.q", lambda w: w, "matches nothing"),
        ("*.qkv -> *.q, *.out", lambda w: w, "there already"),
        ("*.qkv, *.gate -> *.q", lambda w: w, r"needs 'layers\.0\.gate\.weight'"),
    ],
)
def test_a_bad_rule_changes_nothing(rule, function, message):
    store = attention(q=4, k=2, v=2)
    before = bits(store)
    with pytest.raises(nove.errors.NoveError, match=message):
        store.transfer(attention(qkv=8), convert={rule: function})
    assert bits(store) == before


def test_what_a_rule_reads_is_checked(tmp_path):
    path = store_of({"x": nove.ones(4)}).save(tmp_path)
    path.write_bytes(path.read_bytes()[:-1] + b"\0")
    store = store_of({"a": nove.zeros(2), "b": nove.zeros(2)})
    with pytest.raises(nove.CorruptFileError, match="checksum"):
        store.transfer(path, convert={"x -> a, b": lambda x: x.chunk(2)})
