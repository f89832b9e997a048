"""Training under the limits that a cluster or a container sets."""

import json
import os
import shutil

import pytest

from nove.backend.extras import OLDEST_NUMBA
from tests.cpu.conftest import ROOT

pytest.importorskip("numba", reason="the tuned kernels need nove[fast]")

COUNT_WORKERS = """
    import os, numpy as np, nove
    {limit}
    x = nove.from_numpy(np.ones(1 << 20, np.float32))
    nove.ones(4096).relu()
    before = len(os.listdir("/proc/self/task"))
    assert x.relu().numpy().all()
    print(nove.get_num_threads(), len(os.listdir("/proc/self/task")) - before)
"""


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs Linux")
@pytest.mark.parametrize(
    ("limit", "threads"),
    [
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", 1),
        ("nove.set_num_threads(1)", 1),
        ("nove.set_num_threads(3)", 3),
        ("os.environ['OMP_NUM_THREADS'] = '3'", 3),
    ],
)
def test_no_more_threads_start_than_are_allowed(python, limit, threads):
    assert python(COUNT_WORKERS.format(limit=limit), OMP_NUM_THREADS="").stdout.split() == [
        f"{threads}",
        f"{threads - 1}",
    ]


def test_a_read_only_installation_compiles_into_the_users_cache(python, tmp_path):
    site, cache = tmp_path / "site", tmp_path / "cache"
    shutil.copytree(ROOT / "nove", site / "nove", ignore=shutil.ignore_patterns("__pycache__"))
    installed = set(site.rglob("*"))
    for path in installed:
        path.chmod(0o555)
    script = """
        import nove
        assert nove.tensor([-1.0, 2.0] * 4096).relu().tolist() == [0, 2] * 4096
        print(nove.__file__)
    """
    home = {"HOME": str(cache), "XDG_CACHE_HOME": str(cache), "NUMBA_CACHE_DIR": ""}
    try:
        cold, warm = (python(script, site, PYTHONDONTWRITEBYTECODE="1", **home) for _ in range(2))
    finally:
        for path in installed:
            path.chmod(0o755)
    assert cold.stdout.startswith(str(site))
    assert "compiling" in cold.stderr
    assert not warm.stderr
    assert set(site.rglob("*")) == installed  # the permissions alone would not stop root


USE_AND_ASK_THE_DOCTOR = """
    import json, sys, warnings
    sys.path.insert(0, {folder!r})
    import nove
    from nove.cli.main import main
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        x = nove.tensor([[-1.0, 2.0]])
        assert (x.relu() @ x.T).softmax(0).tolist() == [[1]]
    code = main(["doctor", "--json"])
    print(json.dumps([code, [str(each.message) for each in caught]]), file=sys.stderr)
"""


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("__version__ = '0.61.2'", "Numba 0.61.2 is older than 0.62"),
        ("raise ImportError('Numba needs NumPy 2.2 or less')", "Numba needs NumPy 2.2 or less"),
        ("raise OSError('libllvmlite.so is missing')", "libllvmlite.so is missing"),
    ],
)
def test_an_unusable_numba_gives_one_warning_and_portable_kernels(python, tmp_path, source, reason):
    (tmp_path / "numba.py").write_text(source)
    done = python(USE_AND_ASK_THE_DOCTOR.format(folder=str(tmp_path)), NOVE_KERNELS="")
    report, (code, (warning,)) = json.loads(done.stdout)["cpu"], json.loads(done.stderr)
    assert (code, report["kernels"]) == (1, "portable")
    assert reason in warning and reason in report["fault"]


def test_the_doctor_tells_that_numba_is_switched_off(python):
    script = "from nove.cli.main import main; assert main(['doctor']) == 0"
    done = python(script, NUMBA_DISABLE_JIT="1", NOVE_KERNELS="")
    assert "portable kernels (NUMBA_DISABLE_JIT" in done.stdout


def test_the_oldest_numba_is_the_one_that_the_extra_asks_for():
    assert "numba>={}.{}\n".format(*OLDEST_NUMBA) in (ROOT / "setup.cfg").read_text()
