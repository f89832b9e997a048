import inspect
from collections import OrderedDict, namedtuple
from collections.abc import Mapping

import numpy as np
import pytest

import nove
import nove.utils.data

pytestmark = pytest.mark.parity

NAMES = [name for name in nove.utils.data.__all__ if callable(getattr(nove.utils.data, name))]
ADDED = {"DistributedSampler": [("pad", inspect.Parameter.KEYWORD_ONLY, True)]}
Point = namedtuple("Point", "x y")


@pytest.mark.parametrize("name", NAMES)
def test_signatures(name):
    import torch

    def described(function):
        return [
            (p.name, p.kind, None if p.default is torch.default_generator else p.default)
            for p in inspect.signature(function).parameters.values()
        ]

    expected = described(getattr(torch.utils.data, name)) + ADDED.get(name, [])
    assert described(getattr(nove.utils.data, name)) == expected


def outline(value):
    if type(value).__name__ == "Tensor":
        return str(value.dtype).split(".")[-1], tuple(value.shape), value.tolist()
    if isinstance(value, Mapping):
        return type(value), [(key, outline(item)) for key, item in value.items()]
    if isinstance(value, (list, tuple)):
        return type(value), [outline(item) for item in value]
    return value


SAMPLES = [
    lambda lib, i: i,
    lambda lib, i: i / 3,
    lambda lib, i: i > 0,
    lambda lib, i: i / 2 if i else 0,
    lambda lib, i: str(i),
    lambda lib, i: (b"x", "y", i),
    lambda lib, i: (np.float32(i), np.float64(i), np.uint8(i), np.int32(i), np.bool_(i)),
    lambda lib, i: [np.full((2, 1), i, np.float16), np.array(i), np.zeros(0)],
    lambda lib, i: (lib.full((2,), i), lib.tensor(0.5)),
    lambda lib, i: Point(i, [i, (1.5, "a")]),
    lambda lib, i: OrderedDict(b=i, a={"c": np.ones(2, "f"), "d": "text"}),
]


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("batch_size", [None, 2])
def test_collation(sample, batch_size):
    import torch

    ours, theirs = (
        list(lib.utils.data.DataLoader([sample(lib, i) for i in range(3)], batch_size))
        for lib in (nove, torch)
    )
    assert outline(ours) == outline(theirs)


@pytest.mark.parametrize("drop_last", [False, True])
def test_workers_take_turns_at_an_iterable_dataset(drop_last):
    import torch

    def batches(data):
        class Uneven(data.IterableDataset):
            def __iter__(self):
                number = data.get_worker_info().id
                return iter(range(100 * number, 100 * number + (3, 8)[number]))

        return outline(list(data.DataLoader(Uneven(), 2, num_workers=2, drop_last=drop_last)))

    assert batches(nove.utils.data) == batches(torch.utils.data)


def test_tensor_datasets_and_split_sizes():
    import torch

    def results(lib):
        data = lib.utils.data
        dataset = data.TensorDataset(lib.arange(46.0).reshape(23, 2), lib.arange(23))
        sizes = [len(part) for part in data.random_split(dataset, [0.35, 0.3, 0.35])]
        return outline([sizes, dataset[3], *data.DataLoader(data.Subset(dataset, [5, -1, 2]), 2)])

    assert results(nove) == results(torch)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_picks_the_pixels_that_pytorch_picks(mode):
    import torch

    sizes = np.random.default_rng(0).integers(1, 120, (150, 4)).tolist()
    for height, width, *size in sizes:
        pixels = np.arange(height * width, dtype="f").reshape(1, 1, height, width)
        expected = torch.nn.functional.interpolate(torch.from_numpy(pixels), size, mode=mode)
        resized = nove.data.transforms.Resize(size, mode)(nove.from_numpy(pixels))
        assert resized.tolist() == expected.tolist()
