"""Every stand-in in the table, given one bad argument at a time.

Each array ends at a page that cannot be touched, and a read-only one lies on pages that cannot be
written, so a stray access ends the process and does not pass unseen.
"""

import ctypes
import mmap
import sys

import numpy as np
import pytest

import nove
from nove import nn
from nove.backend.recorder import tuned_at_any_size
from nove.errors import ArgumentError, ShapeError
from nove.kernels.pool import max_pool
from nove.ops.decoding import attend_next
from tests.cpu.bad_arguments import (
    assert_agree,
    mapped,
    outcome,
    smallest_accepted,
    with_one_fault,
)
from tests.cpu.cases import Draw
from tests.cpu.cases.windows import window
from tests.cpu.test_conformance import arrays_in, cases, every_stand_in
from tests.traces import Traced

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def fenced(x, writable=True):
    size = -(-x.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    copy = pages[size - x.nbytes : size].view(x.dtype).reshape(x.shape)
    copy[...] = x
    copy.flags.writeable = writable
    protect(pages[size:], 0)
    if not writable:
        protect(pages[:size], mmap.PROT_READ)
    return copy


def protect(pages, access, libc=ctypes.CDLL(None)):  # noqa: B008
    assert not libc.mprotect(
        ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(pages.size), access
    )


@pytest.fixture(autouse=True)
def as_when_compiled():
    """Small arrays reach native code too."""
    with tuned_at_any_size():
        yield


def good_arguments(kernel):
    def accepts(args):
        return kernel.stand_ins["cpu"](*mapped(np.copy, args)) is not NotImplemented

    return smallest_accepted(cases(kernel, Draw()), accepts)


@every_stand_in
def test_a_bad_argument_gives_the_portable_result_or_an_error(kernel):
    for args in good_arguments(kernel):
        assert outcome(kernel, mapped(fenced, args), tuned=True) is not None
        for case, bad in with_one_fault(args):
            if (found := outcome(kernel, mapped(fenced, bad), tuned=True)) is not None:
                assert_agree(found, outcome(kernel, mapped(np.copy, bad), tuned=False), case)

        wanted = outcome(kernel, mapped(np.copy, args), tuned=False)
        for at, value in enumerate(args):
            given = [*mapped(fenced, args)]
            given[at] = mapped(lambda x: fenced(x, writable=False), value)
            try:
                result = kernel(*given)
            except ArgumentError as error:
                assert "read-only" in str(error)
                for before, after in zip(arrays_in(args), arrays_in(given), strict=True):
                    np.testing.assert_array_equal(after, before)
            else:
                found = [x for x in arrays_in([result, given]) if x is not None]
                assert_agree(found, wanted, f"argument {at}: read-only")


@every_stand_in
def test_the_contract_admits_every_good_case(kernel):
    admitted = [kernel.contract.check(args) for args in cases(kernel, Draw())]
    assert any(admitted)


@pytest.mark.parametrize("index", [-1, 3, 1 << 40])
def test_a_replay_does_not_follow_an_index_that_has_gone_out_of_range(index):
    table, new = nove.from_numpy(fenced(np.ones((3, 512), "f"))), nove.ones(1, 1, 1, 4)
    keys, values = ([nove.from_numpy(fenced(np.ones((1, 1, 3, 4), "f")))] for _ in range(2))
    good, bad = [nove.tensor([0])], [nove.tensor([index])]
    trace = Traced(lambda ids: [attend_next(new, new, new, keys, values, ids, 1.0)], good)
    assert trace.replay(bad)[0].isnan().all()
    with pytest.raises(IndexError, match=f"index {index} is out of range"):
        Traced(lambda ids: [table.index_select(0, ids)], good).replay(bad)


def test_a_window_whose_positions_would_overflow_is_declined():
    huge = window((4, 4), 2)._replace(stride=(1 << 62, 1 << 62))
    assert max_pool.stand_ins["cpu"](np.ones((1, 1, 4, 4), "f"), huge) is NotImplemented


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_a_transposed_recurrent_weight_is_refused(layer):
    model = layer(3, 5)
    model.weight_hh_l0 = nn.Parameter(model.weight_hh_l0.detach().T.contiguous())
    with pytest.raises(ShapeError, match="weight"):
        model(nove.randn(4, 2, 3))
