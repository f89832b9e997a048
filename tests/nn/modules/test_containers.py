import random
from collections import OrderedDict

import pytest

import nove
from nove import nn


class Append(nn.Module):
    def __init__(self, item):
        super().__init__()
        self.item = item

    def forward(self, items):
        return [*items, self.item]


def test_sequential_runs_in_order_and_slices_keep_their_names():
    chain = nn.Sequential(Append(0), Append(1), Append(2))
    assert chain([]) == [0, 1, 2]
    tail = chain[1:].append(Append(3))
    assert (tail([]), list(tail.store.children)) == ([1, 2, 3], ["1", "2", "3"])
    assert (chain[:1] * 2 + chain)([]) == [0, 0, 0, 1, 2]
    named = nn.Sequential(OrderedDict(a=Append("a"), b=Append("b")))
    named[0] = Append("c")
    assert (named([]), named.b) == (["c", "b"], named[-1])


@pytest.mark.parametrize("kind", [nn.Sequential, nn.ModuleList])
def test_sequences_behave_as_lists(kind):
    rng, container, expected = random.Random(0), kind(), []
    for _ in range(200):
        new, index = Append(0), rng.randrange(-len(expected), len(expected) or 1)
        edits = [("append", new), ("insert", index, new), ("extend", [new, new])]
        if expected:
            edits += [("pop", index), ("__setitem__", index, new), ("__delitem__", slice(index, 4))]
        method, *args = rng.choice(edits)
        getattr(container, method)(*args)
        getattr(expected, method)(*args)
        assert list(container) == expected
        assert list(container.store.children) == [str(n) for n in range(len(expected))]
    with pytest.raises(TypeError):
        container.insert(0, nove.relu)
    with pytest.raises(IndexError):
        container[len(expected)]
    assert list(container) == expected


def test_module_dict():
    one, two = Append(1), Append(2)
    modules = nn.ModuleDict({"b": one})
    modules.update([("a", two)])
    assert list(nn.ModuleDict(modules).items()) == [("b", one), ("a", two)]
    assert (modules.pop("b"), list(modules.children()), "b" in modules) == (one, [two], False)
    for key in "training", "keys":
        with pytest.raises(KeyError):
            modules[key]
        with pytest.raises(KeyError):
            modules[key] = one


def test_parameter_containers():
    listed = nn.ParameterList([nove.ones(1)]).append(nn.Parameter(nove.ones(2)))
    listed[-2] = nove.zeros(3)
    assert [param.shape for param in listed.parameters()] == [(3,), (2,)]
    assert listed[1:][0] is listed[1]
    keyed = nn.ParameterDict({"b": nove.ones(1), "a": listed[0]})
    assert list(keyed.state_dict()) == ["a", "b"] and keyed["a"] is listed[0]
    del keyed["a"]
    assert list(keyed.copy()) == ["b"]
    with pytest.raises(TypeError):
        keyed["c"] = 3


@pytest.mark.parity
def test_names_and_repr_are_pytorchs():
    import torch

    def build(library):
        layers = library.nn
        blocks = layers.ModuleList([layers.Linear(2, 2), layers.Linear(2, 2), layers.ReLU()])
        return layers.ModuleDict({"z": blocks, "a": layers.Sequential(blocks[0], layers.Tanh())})

    ours, theirs = build(nove), build(torch)
    assert repr(ours) == repr(theirs)
    for listing in "state_dict", "named_parameters", "named_modules", "named_children":
        assert list(dict(getattr(ours, listing)())) == list(dict(getattr(theirs, listing)()))
