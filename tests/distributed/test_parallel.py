from collections import OrderedDict, UserDict, defaultdict, namedtuple
from types import MappingProxyType

import pytest

import nove
from nove import nn

Pair = namedtuple("Pair", "x name")


class Echo(nn.Module):
    def forward(self, batch, *, again):
        return batch, again


@pytest.mark.parametrize(
    ("make", "key"),
    [
        (lambda x: Pair(x, "a"), 0),
        (lambda x: [x, None], 0),
        (lambda x: OrderedDict(x=x), "x"),
        (lambda x: UserDict(x=x), "x"),
        (lambda x: defaultdict(list, x=x), "x"),
        (lambda x: MappingProxyType({"x": x}), "x"),
    ],
)
def test_a_batch_is_moved_in_containers_of_its_own_types(make, key, device):
    x = nove.ones(2)
    batch, model = make(x), nn.parallel.DistributedDataParallel(Echo(), device_ids=[device])
    first, (second,) = model(batch, again=(batch,))
    for moved in first, second:
        assert (type(moved), len(moved), moved[key].device.type) == (
            type(batch),
            len(batch),
            device,
        )
    assert batch[key] is x
