import threading

import pytest

from nove.store.files.parallel import shared_map


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setattr("nove.store.files.parallel.get_num_threads", lambda: 3)


def test_large_items_are_shared_and_results_keep_their_order():
    meeting = threading.Barrier(3, timeout=30)

    def work(n):
        if n % 2:
            meeting.wait()
        return n, threading.get_ident()

    numbers, threads = zip(*shared_map(work, range(6), lambda n: n % 2 << 20), strict=True)
    assert numbers == tuple(range(6))
    assert set(threads[::2]) == {threading.get_ident()} and len(set(threads[1::2])) == 3


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        shared_map(lambda n: 1 / n, [3, 2, 0, 1], lambda n: 1 << 20)
