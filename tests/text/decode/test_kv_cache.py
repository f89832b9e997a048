"""Prefill runs through primitives, so its traces can be replayed."""

import pytest

import nove
from nove.text.decode.kv_cache import KVCache, PackedCache
from tests.models.configs import error
from tests.text import small
from tests.traces import Traced, portable_kernels

each_family = pytest.mark.parametrize("family", small.CONFIGS)


def inputs_for(caches, counts, device):
    starts = [cache.length for cache in caches]
    positions = [a + n for a, count in zip(starts, counts, strict=True) for n in range(count)]
    ids = nove.randint(small.TOKENS, (1, len(positions)))
    return ids.to(device), nove.tensor([positions], device=device)


def logits(model, packed, ids, positions):
    found = model.forward_head(model.forward_features(ids, None, positions, packed))
    packed.commit()
    return found


def contents(caches):
    """The keys, values and recurrent states."""
    pairs = [pair for cache in caches for pair in cache.used().values()]
    states = [state for cache in caches for state in cache.recurrent.values()]
    return [x for pair in pairs for x in pair] + states


def filled(model, lengths, device):
    caches = [KVCache() for _ in lengths]
    for cache, length in zip(caches, lengths, strict=True):
        if length:
            logits(model, PackedCache([cache], [length]), *inputs_for([cache], [length], device))
    return caches


def assert_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert error(ours, theirs) < 1e-5


@each_family
@pytest.mark.parametrize(
    ("lengths", "counts"),
    [([0], [7]), ([5], [4]), ([0, 3, 2], [6, 1, 70]), ([4], [1]), ([4, 9], [1, 1])],
    ids=["prefill", "next chunk", "mixed batch", "decoding", "decoding two"],
)
@nove.no_grad()
@portable_kernels()
def test_a_pass_is_closed_and_replays_on_other_tokens(family, lengths, counts, device):
    model = small.model(family).to(device)
    caches = filled(model, lengths, device)

    def run(ids, positions):
        copies = [cache.copy() for cache in caches]
        return [logits(model, PackedCache(copies, counts), ids, positions), *contents(copies)]

    trace = Traced(run, inputs_for(caches, counts, device))
    assert trace.obstacle is None
    inputs = inputs_for(caches, counts, device)
    assert_close(trace.replay(inputs), run(*inputs))
