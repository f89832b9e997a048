import json
import random
from pathlib import Path

import pytest

import nove
from nove.data import DataLoader, RandomSampler, TensorDataset, WeightedRandomSampler
from nove.errors import NoveError
from tests.data.samples import (
    Bookmarked,
    Calling,
    Counting,
    Lapping,
    LazySampler,
    RotatingSampler,
    augmented,
    draws,
    plain,
    seed_all,
    set_streams,
    streams,
)

EPOCHS = 3
INDEXED = {
    "tensors": lambda n: {"dataset": TensorDataset(nove.arange(n)), "shuffle": True},
    "shuffled": lambda n: {"dataset": augmented(n), "shuffle": True},
    "generator": lambda n: {
        "dataset": augmented(n),
        "shuffle": True,
        "generator": nove.Generator().manual_seed(random.randrange(1000)),
    },
    "weighted": lambda n: {
        "dataset": augmented(n),
        "sampler": WeightedRandomSampler(range(1, n + 1), n + 2),
    },
    "sampler's generator": lambda n: {
        "dataset": augmented(n),
        "sampler": RandomSampler(range(n), generator=nove.Generator()),
    },
    "lazy sampler": lambda n: {"dataset": augmented(n), "sampler": LazySampler(n)},
    "sampler with state": lambda n: {"dataset": augmented(n), "sampler": RotatingSampler(n)},
}
ITERABLE = {
    "replayed": lambda n: {"dataset": Counting(n)},
    "bookmarked": lambda n: {"dataset": Bookmarked(n)},
}


def run(loader):
    """The log of a training loop, and a checkpoint at every place where one could be taken."""
    log, stops = [], []

    def stop():
        stops.append((len(log), loader.state_dict(), streams()))

    stop()
    for epoch in range(loader.epoch, EPOCHS):
        for batch in loader:
            assert loader.epoch == epoch
            log.append((epoch, plain(batch), draws()))
            stop()
        stop()
    return log, stops


@pytest.mark.parametrize("kind", [*INDEXED, *ITERABLE])
@pytest.mark.parametrize("workers", range(4))
def test_a_run_stopped_anywhere_goes_on_with_the_same_bits(kind, workers):
    chance = random.Random(f"{kind} {workers}")
    length, batch_size = chance.randint(5, 9), chance.choice([None, 1, 2, 3, 4])
    drop_last = batch_size is not None and chance.random() < 0.3

    def build(seed, workers):
        seed_all(seed)
        options = (INDEXED | ITERABLE)[kind](length)
        if workers:
            options["persistent_workers"] = chance.random() < 0.7
            options["prefetch_factor"] = chance.randint(1, 3)
        return DataLoader(
            batch_size=batch_size, drop_last=drop_last, num_workers=workers, **options
        )

    log, stops = run(build(1, workers))
    if kind in INDEXED or workers == 1:
        assert run(build(1, 0))[0] == log
    resumes = [(stop, workers) for stop in chance.sample(stops, 3)]
    if kind in INDEXED or workers < 2:
        resumes += [(stop, 0) for stop in stops]
    for (done, state, saved_streams), count in resumes:
        loader = build(2, count)
        loader.load_state_dict(state)
        assert plain(loader.state_dict()) == plain(state)
        set_streams(saved_streams)
        assert run(loader)[0] == log[done:]


@pytest.mark.parametrize("rewinds", [False, True])
@pytest.mark.parametrize(("workers", "given"), [(0, 0), (2, 1)])
def test_a_dataset_that_has_given_nothing_yet_keeps_what_earlier_epochs_left(
    rewinds, workers, given
):
    loader, twin = (
        DataLoader(Lapping(rewinds), None, num_workers=workers, persistent_workers=workers > 0)
        for _ in range(2)
    )
    list(loader)
    batches = iter(loader)
    for _ in range(given):
        next(batches)
    twin.load_state_dict(loader.state_dict())
    assert [list(twin), list(twin)] == [list(batches), list(loader)]


def numbers(length=6, batch_size=2, **options):
    return DataLoader(range(length), batch_size, **options)


def restored(loader, **options):
    twin = numbers(**options)
    twin.load_state_dict(loader.state_dict())
    return twin


def test_a_state_from_before_any_iteration_gives_all_of_epoch_0():
    loader = numbers(shuffle=True)
    twin = restored(loader, shuffle=True)
    assert plain(list(twin)) == plain(list(loader))
    assert twin.epoch == loader.epoch == 0


@pytest.mark.parametrize("loop_ended", [False, True])
def test_a_used_up_epoch_is_empty_once(loop_ended):
    loader = numbers()
    batches = iter(loader)
    for _ in range(3 + loop_ended):
        next(batches, None)
    twin = restored(restored(loader))
    assert (list(twin), twin.epoch) == ([], 0)
    assert (len(list(twin)), twin.epoch) == (3, 1)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}])
def test_after_a_break_only_a_restored_loader_goes_on(options):
    loader = numbers(**options)
    for _ in loader:
        break
    assert plain(list(restored(loader))) == [[2, 3], [4, 5]]
    assert (plain(list(loader)), loader.epoch) == ([[0, 1], [2, 3], [4, 5]], 1)


def test_a_look_at_one_batch_inside_the_loop_does_not_lose_the_place():
    loader = numbers(shuffle=True)
    outer = iter(loader)
    next(outer), next(iter(loader)), next(outer)
    twin = restored(loader, shuffle=True)
    assert plain([list(twin), list(twin)]) == plain([list(outer), list(loader)])


def test_skipped_samples_are_not_read_again():
    read = []
    loader = DataLoader(Calling(6, lambda index: read.append(index) or index), 2)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    list(loader)
    assert read == [0, 1, 2, 3, 4, 5]

    first, second = DataLoader(Bookmarked(6), 2), DataLoader(Bookmarked(6), 2)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert (len(list(second)), second.dataset.reads) == (2, 4)


def test_a_batch_that_failed_is_read_again_after_a_restore():
    loader = DataLoader(Calling(6, lambda index: 1 // (index - 3)), 2)
    with pytest.raises(ZeroDivisionError):
        list(loader)
    assert plain(list(restored(loader))) == [[2, 3], [4, 5]]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"length": 5}, ["dataset_length"]),
        ({"batch_size": 3}, ["length", "batch_size"]),
        ({"shuffle": True}, ["shuffle"]),
        ({"sampler": [0, 1]}, ["length"]),
    ],
)
def test_another_loaders_state_is_refused_by_name_and_changes_nothing(options, names):
    loader = numbers(**options)
    before = loader.state_dict()
    with pytest.raises(nove.MismatchError, match=names[-1]) as caught:
        loader.load_state_dict(numbers().state_dict())
    assert caught.value.mismatched == names
    assert loader.state_dict() == before


def test_an_iterable_dataset_needs_the_same_number_of_workers_and_enough_samples():
    loader = DataLoader(Counting(9), 2)
    batches = iter(loader)
    next(batches), next(batches)
    with pytest.raises(nove.MismatchError, match="dataset_copies  saved 1, loader 2"):
        DataLoader(Counting(9), 2, num_workers=2).load_state_dict(loader.state_dict())
    shorter = DataLoader(Counting(3), 2)
    shorter.load_state_dict(loader.state_dict())
    with pytest.raises(nove.MismatchError, match="shorter"):
        list(shorter)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "version 3"),
        ({"peeks": 1}, "peeks is 1"),
        ({"shards": [{"streams": "{}"}]}, "damaged"),
        ({"epoch": -1}, "epoch is -1"),
        ({"batches": 4}, "batch 4 of 3"),
        ({"seed": "7"}, "seed is '7'"),
        ({"loader": None}, "loader is None"),
        ({"shards": [3]}, "damaged"),
        ({"generators": [nove.zeros(2)]}, "damaged"),
        ({"samplers": [{}]}, "samplers  saved 1, loader 0"),
    ],
)
def test_a_damaged_state_changes_nothing(change, message):
    loader = numbers()
    before = loader.state_dict()
    with pytest.raises(nove.StoreError, match=message):
        loader.load_state_dict(numbers().state_dict() | change)
    assert loader.state_dict() == before


def test_something_elses_state_is_refused():
    with pytest.raises(nove.MismatchError, match="not a DataLoader's state"):
        numbers().load_state_dict({"last_epoch": 3})


def test_a_restore_ends_the_iteration_in_progress():
    loader = numbers()
    state, batches = loader.state_dict(), iter(loader)
    next(batches)
    loader.load_state_dict(state)
    with pytest.raises(NoveError, match="restored during this iteration"):
        next(batches)
    assert len(list(loader)) == 3


@pytest.mark.parametrize("kind", ["sampler's generator", "sampler with state", "bookmarked"])
def test_a_state_goes_through_a_file(kind, tmp_path):
    loader, twin = (DataLoader(batch_size=2, **(INDEXED | ITERABLE)[kind](7)) for _ in range(2))
    list(loader)
    batches = iter(loader)
    next(batches)
    nove.save(loader.state_dict(), tmp_path / "loader.safetensors")
    twin.load_state_dict(nove.load(tmp_path / "loader.safetensors"))
    assert plain([list(twin), list(twin)]) == plain([list(batches), list(loader)])


def test_a_version_1_state_gives_the_batches_that_it_always_gave():
    golden = json.loads(Path(__file__).with_name("loader-state-1.json").read_text())
    loader = numbers(10, shuffle=True)
    loader.load_state_dict(golden["state"])
    assert plain([list(loader), list(loader)]) == golden["epochs"]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("kind", ["lazy sampler", *ITERABLE])
def test_a_stored_state_gives_the_draws_that_it_always_gave(kind, version):
    golden = json.loads(Path(__file__).with_name(f"loader-draws-{version}.json").read_text())[kind]
    loader, twin = (DataLoader(batch_size=2, **(INDEXED | ITERABLE)[kind](5)) for _ in range(2))
    loader.load_state_dict(golden["state"])
    twin.load_state_dict(loader.state_dict())
    for each in loader, twin:
        assert each.epoch == 1
        assert plain([list(each), list(each)]) == golden["epochs"]


LOOKS = {
    "one batch": lambda loader: next(iter(loader)),
    "twice": lambda loader: (next(iter(loader)), next(iter(loader))),
    "a whole pass": list,
}


@pytest.mark.parametrize("look", LOOKS)
@pytest.mark.parametrize("kind", ["shuffled", "sampler with state", "replayed"])
def test_a_look_before_the_restore_loses_no_epoch(kind, look, tmp_path):
    def script(folder, stop=None):
        seed_all(0)
        loader, log = DataLoader(batch_size=2, **(INDEXED | ITERABLE)[kind](6)), []
        LOOKS[look](loader)
        with nove.Checkpointer(tmp_path / folder, {"loader": loader}) as checkpoints:
            step = checkpoints.restore()
            if step == stop:
                checkpoints.save(step)
                return log
            for epoch in range(loader.epoch, 3):
                for batch in loader:
                    log.append((epoch, loader.epoch, plain(batch)))
                    if len(log) == stop:
                        checkpoints.save(stop)
                        return log
        return log

    whole = script("whole")
    assert [row[:2] for row in whole] == [(step // 3, step // 3) for step in range(9)]
    for stop in 0, 1, 4, 6:
        assert script(str(stop), stop) + script(str(stop)) == whole


def test_peeks_have_orders_of_their_own_and_are_not_epochs():
    loader, orders = numbers(40, 20, shuffle=True), []
    for epoch in range(3):
        held = iter(loader)
        orders += [next(held), next(iter(loader)), list(loader)[0]]  # noqa: RUF015
        assert loader.epoch == restored(loader, length=40, batch_size=20, shuffle=True).epoch
        assert loader.epoch == epoch
    assert len({tuple(order.tolist()) for order in orders}) == 9
