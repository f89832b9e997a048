"""What the small PyTorch files in tests/store/golden/pytorch hold, and the script that wrote them.

Usage, where PyTorch is installed: python -m tests.store.formats.samples FOLDER
"""

import enum
import os
import sys
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict, deque
from pathlib import Path
from unittest import mock

import numpy as np

GOLDEN = Path(__file__).parents[1] / "golden" / "pytorch"
DTYPES = """bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float8_e4m3fn float8_e5m2 float16
    bfloat16 float32 float64 complex64 complex128""".split()  # noqa: SIM905
OLDER_DTYPES = [
    name for name in DTYPES if not name.startswith(("uint1", "uint3", "uint6", "float8"))
]


def every_dtype(lib, names=DTYPES):
    return {name: lib.tensor([0.0, 1.0, 3.0]).to(getattr(lib, name)) for name in names}


def views(lib):
    grid = lib.arange(24.0).reshape(4, 6)
    weight = lib.nn.Parameter(lib.arange(2.0))
    return {
        "grid": grid,
        "transposed": grid.T,
        "sliced": grid[1:, ::2],
        "scalar": grid[1, 1],
        "expanded": grid[2].expand(3, 6),
        "empty": lib.zeros(0, 3),
        "weight": weight,
        "tied": weight.detach(),
        "frozen": lib.nn.Parameter(lib.ones(1), requires_grad=False),
        "tracked": lib.ones(1, requires_grad=True),
    }


def plain_values(lib):
    return {
        "python": [None, True, -3, 2**70, 0.5, "é", b"\0\xff", b"", bytearray(b"a"), 1j, range(3)],
        "containers": [(1, (2,)), {3}, frozenset([4]), deque([5], 2), {(1, 2): {}}],
        "dicts": [OrderedDict(a=1), Counter({30: 2}), defaultdict(list, a=[1]), defaultdict(int)],
        "torch": [lib.Size([2, 3]), lib.bfloat16, lib.device("cuda", 1), lib.device("cpu")],
        "scalars": [np.float64(0.25), np.int16(-2), np.True_, np.str_("ab"), np.str_("")],
        "times": [np.datetime64("2020-01-02T03:04", "m"), np.timedelta64(5, "10ms")],
        "arrays": [np.arange(6).reshape(2, 3).T, np.array(["a", "bc"]), np.zeros((0, 2), "f2")],
        "dtype": np.dtype("float32"),
        "args": Namespace(lr=0.1, layers=[1, 2]),
    }


def network(lib):
    model = lib.nn.Sequential(lib.nn.Linear(2, 2), lib.nn.BatchNorm1d(2), lib.nn.Linear(2, 2))
    model[2].weight = model[0].weight
    model.register_buffer("cache", lib.ones(1), persistent=False)
    with lib.no_grad():
        for number, parameter in enumerate(model.parameters()):
            parameter.copy_(lib.arange(parameter.numel()).reshape(parameter.shape) / 4 + number)
    return model


class Stage(enum.Enum):
    FIT = 1


class Marker:
    """Unpickling it creates a folder."""

    def __reduce__(self):
        return os.mkdir, ("marker",)


def lightning(torch):
    model = network(torch)
    optimizer = torch.optim.SGD(model[0].parameters(), 0.5, 0.9)
    optimizer.state[model[0].bias]["momentum_buffer"] = torch.ones(2)
    return {
        "epoch": 3,
        "state_dict": OrderedDict((f"net.{k}", v) for k, v in model.state_dict().items()),
        "callbacks": {
            "ModelCheckpoint{'monitor': 'loss'}": {"best_model_score": torch.tensor(0.5)}
        },
        "optimizer_states": [optimizer.state_dict()],
        "lr_schedulers": [torch.optim.lr_scheduler.MultiStepLR(optimizer, [2]).state_dict()],
        "hyper_parameters": {"stage": Stage.FIT, "loss": torch.nn.functional.l1_loss},
        "marker": Marker(),
    }


def write(folder):
    import torch

    folder.mkdir(parents=True, exist_ok=True)
    for suffix, zipped in ("zip", True), ("older", False):
        contents = {
            "dtypes": every_dtype(torch, DTYPES if zipped else OLDER_DTYPES),
            "views": views(torch),
            "values": plain_values(torch),
            "lightning": lightning(torch),
        }
        for name, value in contents.items():
            with mock.patch("torch.serialization.location_tag", lambda storage: "cuda:1"):
                path = folder / f"{name}-{suffix}.pt"
                torch.save(value, path, _use_new_zipfile_serialization=zipped)
    torch.save(network(torch), folder / "model-zip.pt", pickle_protocol=4)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
