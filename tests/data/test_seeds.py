import random

import numpy as np
import pytest

import nove
from nove.data import DataLoader, IterableDataset
from tests.data.samples import augmented, plain, seed_all, share

PICKS = {
    "python": (random.seed, random.randrange),
    "numpy": (np.random.seed, lambda count: int(np.random.randint(count))),
    "nove": (nove.manual_seed, lambda count: nove.randint(count, ()).item()),
}


@pytest.mark.parametrize("peeks", [False, True])
@pytest.mark.parametrize("how", ["manual_seed", "set_rng_state", "generator"])
def test_one_epoch_a_launch_has_new_draws_in_each(how, peeks):
    def launches():
        saved = None
        for epoch in range(4):
            nove.manual_seed(0)
            generator = nove.Generator() if how == "generator" else None
            loader = DataLoader(augmented(12), 6, shuffle=True, generator=generator)
            if peeks:
                next(iter(loader))
            if how != "set_rng_state":
                (generator or nove).manual_seed(epoch)
            elif saved is not None:
                nove.set_rng_state(saved)
            yield str(plain(list(loader)))
            saved = nove.get_rng_state()

    assert len(set(launches())) == 4
    assert list(launches()) == list(launches())


def test_loaders_that_are_reseeded_together_stay_different():
    loaders = [DataLoader(range(20), 20, shuffle=True) for _ in range(2)]
    nove.manual_seed(77)
    assert plain(list(loaders[0])) != plain(list(loaders[1]))


def test_the_seed_depends_neither_on_draws_nor_on_when_the_loader_is_first_saved():
    def epochs(saves):
        nove.manual_seed(0)
        loader = DataLoader(range(20), 20, shuffle=True)
        nove.manual_seed(1)
        if saves:
            loader.state_dict()
        nove.rand(3)
        first = list(loader)
        nove.manual_seed(2 + saves)
        return plain([first, list(loader)])

    assert epochs(saves=True) == epochs(saves=False)


class Shuffled(IterableDataset):
    """Every copy shuffles all 60 as it goes, and keeps its share."""

    def __init__(self, stream, seed):
        self.stream, self.seed = stream, seed

    def __iter__(self):
        (seed, pick), (number, count), pool = PICKS[self.stream], share(), list(range(60))
        if self.seed is not None:
            seed(self.seed)
        for place in range(60):
            item = pool.pop(pick(len(pool)))
            if place % count == number:
                yield item


def samples(loader):
    return [item for batch in loader for item in batch.tolist()]


@pytest.mark.parametrize("stream", PICKS)
def test_a_seed_that_a_dataset_or_a_sampler_sets_holds_for_the_epoch(stream):
    dataset = Shuffled(stream, 7)
    expected = list(dataset)
    assert samples(DataLoader(dataset, 4)) == expected
    assert samples(DataLoader(range(60), 4, sampler=dataset)) == expected
    assert sorted(samples(DataLoader(dataset, 4, num_workers=2))) == list(range(60))


def test_copies_that_worker_init_fn_seeds_alike_draw_alike():
    for stream in PICKS:
        options = {"persistent_workers": True, "worker_init_fn": lambda _: seed_all(7)}
        loader = DataLoader(Shuffled(stream, None), 4, num_workers=2, **options)
        first, second = samples(loader), samples(loader)
        assert sorted(first) == sorted(second) == list(range(60))
        assert first != second
