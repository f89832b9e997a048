"""NCCL's calls against a double that stands for a second rank with the same values."""

import inspect
import re
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from nove_cuda import nccl
from tests.cuda.mock.memory import at_address
from tests.strict_device import check_call, in_cupy

CODES = {f"NCCL_{name.upper()}": name for name in (*nccl.REDUCIBLE, "SUM", "PROD", "MIN", "MAX")}


def seen_at(pointer, count, datatype):
    return at_address(pointer, getattr(ml_dtypes, datatype, datatype), (count,))


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        assert (ndev, commId, rank) == (2, b"name", 0)

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        assert (op, stream) == ("SUM", "side")
        seen_at(recvbuf, count, datatype)[:] = 2 * seen_at(sendbuf, count, datatype)

    def broadcast(self, sendbuff, recvbuff, count, datatype, root, stream):
        seen_at(recvbuff, count, datatype)[:] = root

    def allGather(self, sendbuf, recvbuf, count, datatype, stream):
        seen_at(recvbuf, 2 * count, datatype)[:] = np.tile(seen_at(sendbuf, count, datatype), 2)


def test_collectives_wait_for_the_computation_and_it_for_them(monkeypatch):
    waits = []

    def stream(name, **options):
        in_cupy("cuda.Stream.record"), in_cupy("cuda.Stream.wait_event")
        check_call("cuda.get_current_stream", (), {})
        return SimpleNamespace(
            ptr=name, record=lambda: name, wait_event=lambda event: waits.append((name, event))
        )

    cuda = SimpleNamespace(
        Stream=lambda non_blocking: stream("side"), get_current_stream=lambda: stream("main")
    )
    library = SimpleNamespace(
        NcclCommunicator=NcclCommunicator, get_unique_id=lambda: b"name", **CODES
    )
    monkeypatch.setattr(nccl, "_library", lambda xp: library)
    comm = nccl.Communicator(SimpleNamespace(cuda=cuda), 0, 2, lambda value: [value, None])
    values = np.array([1, 2], ml_dtypes.bfloat16)
    comm.all_reduce(values, "SUM").wait()
    assert values.tolist() == [2, 4] and waits == [("side", "main"), ("main", "side")]
    data, rows = np.array([5, 6], np.uint8), np.zeros((2, 2), np.uint8)
    comm.all_gather(data, rows).wait()
    comm.broadcast(data, 1).wait()
    assert (rows.tolist(), data.tolist()) == ([[5, 6], [5, 6]], [1, 1])


@pytest.mark.skipif(not find_spec("cupy"), reason="needs CuPy")
def test_the_double_has_cupys_names():
    """CuPy's module cannot load without NCCL, so the names are read from its file."""
    folder = Path(find_spec("cupy_backends").origin).parent
    binary = next(folder.glob("cuda/libs/nccl.*.so")).read_bytes()
    assert [name for name in [*CODES, "get_unique_id"] if name.encode() not in binary] == []
    for name in "allReduce", "broadcast", "allGather":
        listed = re.search(rb"NcclCommunicator\.%b\((self.*?)\)" % name.encode(), binary)[1]
        theirs = tuple(part.split()[-1] for part in listed.decode().split(","))
        assert theirs == tuple(inspect.signature(getattr(NcclCommunicator, name)).parameters)
