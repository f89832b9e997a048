import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nove.backend.threads import set_num_threads

pytest.importorskip("numba", reason="the tuned kernels need nove[fast]")

from nove.cpu.jit.language import Floats, Ints
from nove.cpu.jit.pool import _read, _write
from nove.cpu.jit.tasks import Part, Unsupported, task
from nove.cpu.linalg import product

PRODUCT = """
    import os, threading, numpy as np
    from nove.backend.threads import set_num_threads
    from nove.kernels.linalg import matmul
    set_num_threads(3)
    a = np.ones((300, 300), np.float32)
    def works():
        return (matmul(a, a) == 300).all()
"""


@task
def count_runs(part: Part, runs: Ints, marks: Floats, value: float) -> None:
    runs[part.number] += 1
    marks[part.number] = value


@task
def meet(part: Part, arrived: Ints, patience: int) -> None:
    """Marks a part with 2 if the next one runs at the same time."""
    _write(arrived + part.number, 1)
    for _ in range(patience):
        if _read(arrived + (part.number + 1) % part.total):
            _write(arrived + part.number, 2)
            return


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_each_part_runs_once(threads):
    set_num_threads(threads)
    for parts in (1, 2, 3, 64):
        runs, marks = np.zeros(65, np.int64), np.zeros(65, np.float32)
        for _ in range(200):
            count_runs(parts, runs, marks, 3)
        assert runs.tolist() == [200] * parts + [0] * (65 - parts)
        assert marks.sum() == 3 * parts


def test_the_thread_count_decides_whether_parts_overlap():
    together, alone = np.zeros((2, 2), np.int64)
    set_num_threads(2)
    meet(2, together, 10**11)
    set_num_threads(1)
    meet(2, alone, 10**7)
    assert (together.tolist(), alone.tolist()) == ([2, 2], [1, 2])


@pytest.mark.parametrize(
    "marks", [np.zeros(4), np.zeros(4, ">f4"), np.zeros(8, "f4")[::2], np.zeros(0, "f4"), [0.0]]
)
def test_an_array_that_does_not_fit_is_refused_before_anything_runs(marks):
    runs = np.zeros(4, np.int64)
    with pytest.raises(Unsupported):
        count_runs(1, runs, marks, 1.0)
    with pytest.raises(TypeError):
        count_runs(1, runs, np.zeros(4, "f4"), "one")
    assert not runs.any()


def test_python_threads_get_the_same_bits_as_one_alone():
    set_num_threads(2)
    inputs = np.random.default_rng(0).standard_normal((6, 200, 200), np.float32)
    expected = [product(x, x.T).tobytes() for x in inputs]
    with ThreadPoolExecutor(6) as threads:
        seen = threads.map(lambda x: {product(x, x.T).tobytes() for _ in range(100)}, inputs)
    assert list(seen) == [{bits} for bits in expected]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_and_exit_while_another_thread_is_computing(python):
    python(
        PRODUCT
        + """
    assert works()
    threading.Thread(target=lambda: all(iter(works, None)), daemon=True).start()
    for _ in range(10):
        if os.fork() == 0:
            os._exit(0 if works() and works() else 1)
        assert os.wait()[1] == 0 and works()
    """
    )


def test_numba_can_be_switched_off(python, tmp_path):
    done = python(PRODUCT + "    assert works()", NUMBA_DISABLE_JIT="1", NUMBA_CACHE_DIR=tmp_path)
    assert not done.stderr


@pytest.mark.parametrize("choice", ["tuned", "portable"])
def test_the_environment_switches_the_stand_ins_off(python, choice):
    script = PRODUCT + "    import sys; print(works(), 'numba' in sys.modules)"
    assert python(script, NOVE_KERNELS=choice).stdout.split() == ["True", str(choice == "tuned")]
