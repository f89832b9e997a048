import sys
import time
import weakref
from contextlib import suppress
from itertools import combinations, count

import numpy as np
import pytest

from nove.cpu.jit.memory import IDLE_SWEEPS, Blocks

BYTE = np.dtype(np.uint8)


def take(blocks, size):
    return blocks.take((size,), BYTE, size)


def test_a_block_is_reused_only_when_its_last_view_is_gone():
    blocks = Blocks()
    first = take(blocks, 1000)
    address, view = first.ctypes.data, memoryview(first.reshape(10, 100).T[3:])
    del first
    second = take(blocks, 1000)
    assert second.ctypes.data != address
    del view
    assert take(blocks, 900).ctypes.data == address
    assert address % 64 == 0


def test_live_arrays_never_overlap_and_idle_memory_is_bounded():
    blocks, random, live = Blocks(), np.random.default_rng(0), {}
    for step in range(3000):
        array = live[random.integers(8)] = take(blocks, int(random.integers(100, 10_000)))
        array[:] = step % 256
        assert all((other == other[0]).all() for other in live.values())
        assert sum(np.may_share_memory(array, other) for other in live.values()) == 1
        assert blocks.held() <= 1.2 * 9 * 10_000


def test_spare_memory_keeps_the_blocks_of_a_cycle_of_sizes():
    blocks = Blocks(spare=2000)
    for size in 4000, 2000, 500:
        take(blocks, size)
    assert blocks.held() == 6500


def test_a_release_keeps_no_block_and_leaves_live_arrays_alone():
    blocks = Blocks()
    live = take(blocks, 1000)
    live[:] = 7
    take(blocks, 500)
    blocks.release()
    assert blocks.held() == 0
    take(blocks, 1000)[:] = 0
    assert (live == 7).all()


def test_a_refused_allocation_does_not_lift_the_cap():
    blocks = Blocks()
    with pytest.raises(MemoryError):
        take(blocks, 1 << 60)
    for size in range(1000, 100_000, 1000):
        take(blocks, size)
        assert blocks.held() <= 1.2 * size


def steps_of(function):
    """The lines of Python that a call runs."""
    lines, outer = [], sys.gettrace()

    def trace(frame, event, _):
        lines.append(event)
        return trace

    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(outer)
    return len(lines)


def test_an_allocation_takes_as_many_steps_beside_many_live_arrays():
    def steps(count):
        blocks = Blocks()
        live = [take(blocks, 100) for _ in range(count)]
        return steps_of(lambda: [take(blocks, 100).size for _ in live[:2]])

    assert steps(8000) == steps(2)


def test_idle_blocks_go_back_and_busy_ones_stay():
    blocks = Blocks()
    live, _ = take(blocks, 1000), [take(blocks, 5000) for _ in range(9)].clear()
    for _ in range(IDLE_SWEEPS - 1):
        blocks.sweep()
        take(blocks, 5000)
    assert blocks.held() == 46_000
    blocks.sweep()
    assert blocks.held() == live.size + 5000
    take(blocks, 3000)
    assert blocks.held() == live.size + 3000, "the cap has come down too"


def test_memory_goes_back_with_no_further_call():
    blocks = Blocks(spare=500, interval=0.001)
    for _ in range(2):  # the sweeping thread ends, and another is started
        owner = weakref.ref(take(blocks, 1000).base)
        for _ in range(60_000):
            if not blocks._sweeping:
                break
            time.sleep(0.001)
        assert (blocks.held(), owner()) == (0, None)


@pytest.mark.parametrize("raises", [False, True])
def test_a_signal_handler_at_any_line_never_causes_an_overlap(raises):
    lending = "_lend", "_best_fit"

    def interrupt_at(line):
        blocks, lines = Blocks(), count()
        live, _ = [take(blocks, 100)], [take(blocks, size) for size in (100, 100, 900)].clear()

        def trace(frame, event, _):
            if event == "line" and frame.f_code.co_name in lending and next(lines) == line:
                live.append(take(blocks, 100))
                if raises:
                    raise KeyboardInterrupt
            return trace

        outer = sys.gettrace()
        sys.settrace(trace)
        with suppress(KeyboardInterrupt):
            live.extend(take(blocks, size) for size in (100, 2000))
        sys.settrace(outer)
        live.extend(take(blocks, 100) for _ in range(4))
        assert not any(np.may_share_memory(*pair) for pair in combinations(live, 2))
        assert len({take(blocks, 700).ctypes.data for _ in range(3)}) == 1, "it still reuses"
        return next(lines) > line

    assert sum(map(interrupt_at, range(40))) in range(15, 40)
