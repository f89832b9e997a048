"""Against a double of `datasets.IterableDataset`, and the real one where it is installed."""

import importlib.util
import json
import random
from pathlib import Path

import pytest

from nove.data import DataLoader


class Streamed:
    """Like the real one, it has a `__getitem__` for columns and a state that loses samples."""

    def __init__(self, files):
        self.files, self._epoch = files, 0

    num_shards = property(lambda self: len(self.files))
    epoch = property(lambda self: self._epoch)

    def set_epoch(self, epoch):
        self._epoch = epoch

    def shard(self, num_shards, index, contiguous=True):
        assert index < num_shards <= self.num_shards
        return Streamed(self.files[index::num_shards])

    def __iter__(self):
        rows = [json.loads(row) for file in self.files for row in Path(file).read_text().split()]
        return iter(random.Random(self.epoch).sample(rows, len(rows)))

    def __getitem__(self, column):
        raise NotImplementedError

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


def real(files):
    import datasets

    cache = str(Path(files[0]).parent)
    rows = datasets.IterableDataset.from_json(files, cache_dir=cache)
    return rows.shuffle(seed=0, buffer_size=5)


@pytest.fixture(params=[Streamed, *[real] * bool(importlib.util.find_spec("datasets"))])
def stream(request, tmp_path):
    files = [tmp_path / f"{number}.jsonl" for number in range(3)]
    for number, file in enumerate(files):
        file.write_text("".join(f'{{"id":{row}}}\n' for row in range(number, 25, 3)))
    return lambda: request.param(list(map(str, files)))


def ids(batches):
    return [row for batch in batches for row in batch["id"].tolist()]


@pytest.mark.parametrize("workers", [0, 2, 4])
def test_each_sample_comes_once_an_epoch_and_a_resume_loses_none(stream, workers):
    loader, twin = (
        DataLoader(stream(), 2, num_workers=workers, persistent_workers=workers > 0)
        for _ in range(2)
    )
    first = ids(loader)
    for each in loader, twin:
        each.dataset.set_epoch(1)
    batches = iter(loader)
    start = ids(next(batches) for _ in range(5))
    twin.load_state_dict(loader.state_dict())
    rest = ids(batches)
    assert ids(twin) == rest
    assert sorted(first) == sorted(start + rest) == list(range(25))
    assert first != start + rest
