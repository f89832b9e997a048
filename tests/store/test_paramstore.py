import copy
import pickle
import random
import re

import pytest

import nove
from nove import nn
from nove.store import flags as freezing
from nove.store import patterns
from tests.store.models import bits, classifier, store_of, tied


def test_registration_keeps_order_and_replaces_in_place():
    store = store_of({"a": nove.ones(1), "b": nove.ones(1), "c": nove.ones(1)})
    store.set_param("a", nn.Parameter(nove.zeros(2)))
    store.set_buffer("b", nove.tensor(0))
    store.set_child(nove.ParamStore("own"), name="held")
    store["held"].set_buffer("n", nove.tensor(1))
    assert list(store.state_dict()) == ["a", "c", "b", "held.n"]
    assert (store["a"].shape, store["held"].name, "held.n" in store) == ((2,), "own", True)
    store.remove("held")
    assert not store.children
    with pytest.raises(TypeError):
        store.params["d"] = None
    with pytest.raises(KeyError, match="held"):
        store.remove("held")


@pytest.mark.parametrize("name", ["", "a.b", "a/b", "a\\b", "a\0", ".."])
def test_bad_names_are_refused(name):
    for attempt in nove.ParamStore, lambda name: nove.ParamStore().set_buffer(name, None):
        with pytest.raises(nove.StoreError, match="cannot be a name"):
            attempt(name)


def test_cycles_and_wrong_types_are_refused():
    store = classifier()
    for holder in store, store["head"]:
        with pytest.raises(nove.StoreError, match="cycle"):
            holder.set_child(store)
    with pytest.raises(TypeError, match="Parameter"):
        store.set_param("w", nove.ones(1))
    assert len(store.state_dict()) == 5


def test_none_and_transient_entries_are_not_counted():
    store = nove.ParamStore()
    store.set_param("bias", None)
    store.set_buffer("cache", nove.ones(2), persistent=False)
    assert (store.state_dict(), store["bias"], str(store)) == (
        {},
        None,
        "model  [0 tensors, 0 values]",
    )


def test_select():
    store = classifier()
    assert list(store.select("*.bias")) == ["encoder.bias", "head.bias"]
    assert list(store.select(["head", "*steps"])) == ["encoder.steps", "head.weight", "head.bias"]
    with pytest.raises(nove.StoreError, match=r"matches nothing\. Did you mean 'encoder'"):
        store.select(["head", "encode"])


def test_patterns_agree_with_their_regular_expression():
    rng = random.Random(0)
    for _ in range(5000):
        pattern = "".join(rng.choices("ab.*[", k=rng.randint(1, 5)))
        name = "".join(rng.choices("ab.[", k=rng.randint(1, 7)))
        regex = ".*".join(map(re.escape, pattern.split("*"))) + r"(\..*)?"
        assert patterns.matches(pattern, name) == bool(re.fullmatch(regex, name)), (pattern, name)


def test_freeze_and_unfreeze():
    store = classifier()
    store["encoder"].set_child(nove.ParamStore("plain_norm"))
    store["encoder.weight"].grad = nove.ones(4, 5)
    store.freeze("encoder")
    assert (store.frozen, store["encoder"].frozen, store["encoder.plain_norm"].frozen) == (0, 1, 1)
    assert store["encoder.weight"].grad is None
    assert freezing.frozen_names(store) == set(store.select("encoder"))
    flags = freezing.read_flags(store)
    store.unfreeze()
    store.freeze("*.bias")
    assert freezing.frozen_names(store) == {"encoder.bias", "head.bias"}
    store.freeze("head.*")
    assert (store["head"].frozen, store["encoder"].frozen) == (True, False)
    freezing.write_flags(store, flags)
    assert freezing.read_flags(store) == flags


def test_freezing_half_a_tie_raises():
    store = tied()
    with pytest.raises(nove.StoreError, match="tied"):
        store.freeze("head")
    assert store["head.weight"].requires_grad
    store.freeze(["head", "embed"])
    assert not store["head.weight"].requires_grad


def test_printed_tree():
    store = tied()
    store.freeze("bias")
    assert str(store).splitlines() == [
        "model  [3 tensors, 14 values]",
        "  bias  (2,)  float32  no grad",
        "  embed  [1 tensor, 12 values]",
        "    weight  (6, 2)  float32",
        "  head  [1 tensor, 0 values]",
        "    weight  (6, 2)  float32  tied to embed.weight",
    ]


def test_snapshot_is_a_copy(device):
    store = tied(device)
    snapshot, before = store.snapshot(), bits(store)
    store["head.weight"].data.zero_()
    assert bits(snapshot) == before != bits(store)


def count_load(path, store):
    store.loads = getattr(store, "loads", 0) + 1


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_ties_flags_and_hooks_but_no_parent(clone):
    parent, store = nove.ParamStore(), tied()
    parent.unpicklable = (n for n in ())
    parent.set_child(store)
    store.freeze(["head", "embed"])
    store.register_load_hook(count_load)
    twin = clone(store)
    assert twin["head.weight"] is twin["embed.weight"] is not store["head.weight"]
    assert freezing.read_flags(twin) == freezing.read_flags(store)
    twin.transfer(store)
    assert (twin.loads, hasattr(store, "loads")) == (1, False)
