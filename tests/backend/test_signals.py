import os
import signal
from signal import SIGINT, SIGTERM, SIGUSR1, raise_signal

import pytest

from nove.backend.signals import deferring_signals, uninterrupted
from nove.train.trainer.stop_signals import StopSignals


@pytest.fixture(autouse=True)
def heard():
    """The signals that a handler for SIGUSR1 has had. All handlers are put back afterwards."""
    numbers, before = [], {n: signal.getsignal(n) for n in (SIGINT, SIGTERM, SIGUSR1)}
    signal.signal(SIGUSR1, lambda number, frame: numbers.append(number))
    yield numbers
    for number, handler in before.items():
        signal.signal(number, handler)


def test_every_handler_runs_after_the_outermost_block_even_if_one_raises(heard):
    handler = signal.getsignal(SIGUSR1)
    with pytest.raises(KeyboardInterrupt), uninterrupted():
        with uninterrupted():
            for number in SIGINT, SIGUSR1, SIGUSR1:
                raise_signal(number)
        heard.append("end")
    assert heard == ["end", SIGUSR1] and signal.getsignal(SIGUSR1) is handler


def test_a_second_ctrl_c_abandons_long_work_but_no_commit(heard):
    with pytest.raises(KeyboardInterrupt) as caught, deferring_signals():
        raise_signal(SIGINT)
        with uninterrupted():
            raise_signal(SIGINT)
            heard.append("committed")
        heard.append("went on")
    assert heard == ["committed"] and caught.value.__context__ is None


def test_a_second_ctrl_c_runs_no_handler_of_the_users_in_a_save(heard):
    signal.signal(SIGINT, signal.getsignal(SIGUSR1))
    with deferring_signals():
        raise_signal(SIGINT)
        raise_signal(SIGINT)
        heard.append("end")
    assert heard == ["end", SIGINT, SIGINT]


def test_a_handler_set_inside_a_block_stays():
    with uninterrupted():
        signal.signal(SIGUSR1, signal.SIG_IGN)
    assert signal.getsignal(SIGUSR1) == signal.SIG_IGN


def test_a_run_notes_a_stop_that_comes_during_a_save(heard):
    signal.signal(SIGTERM, signal.SIG_DFL)
    with pytest.raises(SystemExit, match="143"), StopSignals() as signals:
        with deferring_signals():
            raise_signal(SIGTERM)
            raise_signal(SIGUSR1)
        raise_signal(SIGTERM)
        heard.append(signals.received)
    assert heard == [SIGUSR1, SIGTERM] and signal.getsignal(SIGTERM) == signal.SIG_DFL


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_run_can_be_terminated():
    signal.signal(SIGTERM, signal.SIG_DFL)
    with StopSignals():
        if not (child := os.fork()):
            raise_signal(SIGTERM)
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -SIGTERM
