import numpy as np
import pytest

import nove
from nove.backend import threads
from nove.errors import ArgumentError


@pytest.fixture
def default(monkeypatch, tmp_path):
    """The default count on eight cores, for a value of OMP_NUM_THREADS and files under `/`."""
    quota = threads._cpu_quota.__wrapped__
    monkeypatch.setattr(threads, "_requested", None)
    monkeypatch.setattr(threads, "usable_cores", lambda: set(range(8)))
    monkeypatch.setattr(threads, "_cpu_quota", lambda: quota(tmp_path))
    monkeypatch.setattr(threads, "_from_environment", threads._from_environment.__wrapped__)
    monkeypatch.setattr(threads, "_default", threads._default.__wrapped__)

    def count(variable="", groups="", files=()):
        monkeypatch.setenv("OMP_NUM_THREADS", variable)
        named = {f"sys/fs/cgroup/{name}": text for name, text in dict(files).items()}
        for name, text in ({"proc/self/cgroup": groups} | named).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return nove.get_num_threads()

    return count


def version_1(quota):
    return {"cpu,cpuacct/cpu.cfs_quota_us": quota, "cpu,cpuacct/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("groups", "files", "count"),
    [
        ("0::/", {}, 8),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
        ("0::/pod/job", {"pod/cpu.max": "200000 100000", "pod/job/cpu.max": "400000 100000"}, 2),
        ("4:cpuset:/\n3:cpu,cpuacct:/docker/abc", version_1(400000), 4),
        ("3:cpu,cpuacct:/", version_1(-1), 8),
    ],
)
def test_a_cpu_quota_limits_the_default(default, groups, files, count):
    assert default("", groups, files) == count
    assert not threads.were_chosen()


@pytest.mark.parametrize(("variable", "count"), [("1", 1), (" 12 ", 12), ("3,2", 3)])
def test_the_environment_sets_the_default_and_a_call_overrides_it(default, variable, count):
    assert default(variable, "0::/", {"cpu.max": "200000 100000"}) == count
    assert threads.were_chosen()
    nove.set_num_threads(np.int64(5))
    assert nove.get_num_threads() == 5


@pytest.mark.parametrize("variable", ["0", "-2", "all", "1.5"])
def test_a_bad_variable_is_named_and_ignored(default, variable):
    with pytest.warns(UserWarning, match="OMP_NUM_THREADS"):
        assert default(variable) == 8


@pytest.mark.parametrize("count", [0, True, 2.0, "2"])
def test_a_bad_count_is_refused(default, count):
    with pytest.raises(ArgumentError, match="set_num_threads"):
        nove.set_num_threads(count)
