"""How many threads the CPU kernels use."""

import os
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from nove.backend.arguments import whole_number

_requested: int | None = None


def set_num_threads(count: int) -> None:
    """Set the number of threads that the tuned CPU kernels use."""
    global _requested
    _requested = whole_number("set_num_threads: count", count, 1)


def get_num_threads() -> int:
    """The number of threads for tuned CPU kernels: by default OMP_NUM_THREADS, or one a core."""
    return _requested or _default()


@cache
def _default() -> int:
    """Found once, since every launch asks, and results depend on it. A forked child looks again."""
    return _from_environment() or min(len(usable_cores()), _cpu_quota())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_default.cache_clear)


def were_chosen() -> bool:
    """Whether `set_num_threads` or OMP_NUM_THREADS gives the number."""
    return bool(_requested or _from_environment())


def usable_cores() -> set[int]:
    """The numbers of the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


@cache
def _from_environment() -> int | None:
    """OpenMP takes a list, whose first entry is for the outermost level."""
    text = os.environ.get("OMP_NUM_THREADS", "").strip()
    first = text.partition(",")[0].strip()
    if first.isdecimal() and int(first) > 0:
        return int(first)
    if text:
        message = f'OMP_NUM_THREADS is ignored: it must be a positive whole number, not "{text}".'
        warnings.warn(message, stacklevel=1)
    return None


@cache
def _cpu_quota(root: Path = Path("/")) -> int:
    """The cores' worth of time, rounded up, that this process's cgroups and their parents allow."""
    least = 1 << 30
    for folder, names in _cpu_cgroups(root):
        with suppress(OSError, ValueError):  # no limit reads "max" in version 2, and -1 in 1
            quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
            if quota > 0:
                least = min(least, -(-quota // period))
    return least


def _cpu_cgroups(root: Path) -> list[tuple[Path, tuple[str, ...]]]:
    """The folders that may hold a quota, each with its files for the quota and the period."""
    found: list[tuple[Path, tuple[str, ...]]] = []
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            mount, group = root / "sys/fs/cgroup" / controllers, PurePosixPath(path.lstrip("/"))
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            found += [(mount / each, names) for each in (group, *group.parents)]
    return found
