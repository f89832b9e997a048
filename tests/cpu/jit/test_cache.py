import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

import nove

numba = pytest.importorskip("numba", reason="the tuned kernels need nove[fast]")

from nove.cpu.jit import cache, compiler  # noqa: E402

CALLEE = """
from nove.cpu.jit.language import inline
@inline
def value() -> int:
    return {}
"""
CALLER = """
from nove.cpu.callee import value
from nove.cpu.jit.compiler import Routine
def _answer() -> int:
    return value()
answer = Routine(_answer)
"""
SCRIPT = """
    import ctypes
    from nove.cpu.caller import answer
    result = ctypes.c_int64()
    ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(answer.address())(
        ctypes.byref(result), None
    )
    print(result.value)
"""


@pytest.fixture
def run(python, tmp_path):
    """Run a routine in a copy of nove. Gives its result and the lines that announce compiling."""
    shutil.copytree(Path(nove.__file__).parent, tmp_path / "nove")
    (tmp_path / "nove/cpu/callee.py").write_text(CALLEE.format(1))
    (tmp_path / "nove/cpu/caller.py").write_text(CALLER)

    def once():
        done = python(SCRIPT, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
        return int(done.stdout), done.stderr.count("compiling")

    return once


def test_code_is_reused_until_an_inlined_file_changes_or_it_is_damaged(run, tmp_path):
    with ThreadPoolExecutor() as threads:
        assert [result for result, _ in threads.map(lambda _: run(), range(2))] == [1, 1]
    assert run() == (1, 0)
    (tmp_path / "nove/cpu/callee.py").write_text(CALLEE.format(22))
    assert run() == (22, 1)
    (stored,) = (tmp_path / "cache/kernels").iterdir()
    stored.write_bytes(stored.read_bytes()[:-40])
    assert run() == (22, 1)


def test_a_cache_that_cannot_be_written_only_costs_time(run, tmp_path):
    (tmp_path / "cache").write_text("not a folder")
    assert run() == (1, 1)


def test_interpreters_that_share_a_cache_keep_their_own_code(python, tmp_path):
    script = """
        import sys, numba
        sys.version += {!r}
        from pathlib import Path
        from nove.cpu.jit import cache
        entry = cache.Entry("function", [Path(cache.__file__)])
        print(entry.read())
        entry.write(b"theirs")
    """
    with mock.patch.object(numba.config, "CACHE_DIR", str(tmp_path)):
        entry = cache.Entry("function", [Path(cache.__file__)])
    entry.write(b"ours")
    seen = [python(script.format(mark), NUMBA_CACHE_DIR=tmp_path).stdout for mark in (" other", "")]
    assert seen == ["None\n", "b'ours'\n"]


def test_code_in_another_functions_place_is_not_used(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    first, second = (cache.Entry(name, [Path(cache.__file__)]) for name in ("first", "second"))
    first.write(b"code")
    shutil.copy(first._path, second._path)
    assert (first.read(), second.read()) == (b"code", None)


def test_lambdas_of_one_module_have_different_names():
    functions = [
        lambda: 1,
        lambda: 2,
    ]
    assert len(set(map(compiler._name, functions))) == 2
