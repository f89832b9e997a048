"""Joining the job that a launcher started, and making one rank's failure everyone's."""

from __future__ import annotations

import atexit
import math
import os
import signal
import sys
import time
from datetime import timedelta
from importlib.util import find_spec
from types import TracebackType
from typing import Any

from nove.backend import threads
from nove.backend.extras import require
from nove.distributed.channel import Channel
from nove.errors import ArgumentError, DistributedError

_SIZE_VARIABLES = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"
_RANK_VARIABLES = "PMI_RANK", "PMIX_RANK"
_BACKENDS = None, "nccl", "mpi", "gloo"
_TIMEOUT = timedelta(minutes=30)
_FLUSH_SECONDS = 0.2  # a launcher drops the output that it has not forwarded at an abort


class World:
    """The ranks of a job that has more than one."""

    def __init__(self, mpi: Any, timeout: float, use_nccl: bool) -> None:
        self._mpi = mpi
        self._process = os.getpid()
        self.calls = Channel(mpi, mpi.COMM_WORLD.Dup(), timeout, use_nccl)
        self.rank, self.size = self.calls.rank, self.calls.size
        self.has_threads: bool = mpi.Query_thread() == mpi.THREAD_MULTIPLE
        self._outer_hook, sys.excepthook = sys.excepthook, self._report
        atexit.register(self._leave_at_exit)
        self.gradients = self.calls.duplicate()
        machine = Channel(mpi, mpi.COMM_WORLD.Split_type(mpi.COMM_TYPE_SHARED), timeout, False)
        self.local_rank = machine.rank
        _share_cores(machine)
        machine.close()

    def leave(self, what: str) -> None:
        """Wait, however long, for the others to leave too. Raises if one expects this rank."""
        self.calls.timeout = math.inf
        self.calls.agree(what)
        atexit.unregister(self._leave_at_exit)

    def _leave_at_exit(self) -> None:
        if os.getpid() == self._process:
            try:
                self.leave("the end of the program")
            except BaseException as error:
                self._report(type(error), error, None)

    def _report(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        """Print an uncaught exception and end all ranks, which would otherwise wait for this."""
        if os.getpid() != self._process:
            self._outer_hook(kind, error, trace)
            return
        try:
            error.add_note(f"Raised on rank {self.rank} of {self.size}. Ending all ranks.")
            self._outer_hook(kind, error, trace)
            _flush_output()
        finally:
            self._mpi.COMM_WORLD.Abort(130 if kind is KeyboardInterrupt else 1)


def _flush_output() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(_FLUSH_SECONDS)


def _end_job_if_raised_before_joining() -> None:
    """MPICH's launcher lets the others wait for ever for a rank that exits before it has joined.

    It does end them if the rank dies of a signal.
    """
    outer, process = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        outer(kind, error, trace)
        if os.getpid() == process and not _has_loaded_mpi:
            _flush_output()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    sys.excepthook = hook


def _share_cores(machine: Channel) -> None:
    """Divide the cores among the ranks that may run on them. A launcher may have done so."""
    cores = threads.usable_cores()
    sharing = sum(not cores.isdisjoint(theirs) for theirs in machine.gather_values(list(cores)))
    if not threads.were_chosen():
        threads.set_num_threads(max(threads.get_num_threads() // sharing, 1))


_initialized = False
_has_loaded_mpi = False
_has_left = False
_world: World | None = None

if os.environ.get("PMI_SIZE", "1") != "1":
    _end_job_if_raised_before_joining()


def _launched_size() -> int:
    """How many ranks the launcher says it started."""
    return next((int(os.environ[name]) for name in _SIZE_VARIABLES if name in os.environ), 1)


def _join(timeout: float, use_nccl: bool) -> World | None:
    global _has_loaded_mpi
    expected = _launched_size()
    ranks = {os.environ[name] for name in _RANK_VARIABLES if name in os.environ}
    # A launcher may give a rank and no size. Without MPI to ask, rank 0 takes itself to be
    # alone; if it is not, the others raise below.
    if expected == 1 and (not ranks or (ranks == {"0"} and find_spec("mpi4py") is None)):
        if "TORCHELASTIC_RUN_ID" in os.environ:
            raise DistributedError("Start nove's ranks with mpiexec or srun, not with torchrun.")
        return None
    mpi = require("mpi4py.MPI", "mpi")
    _has_loaded_mpi = True
    size = mpi.COMM_WORLD.Get_size()
    if size == 1 and expected > 1:
        raise DistributedError(
            f"The launcher started {expected} processes, but MPI sees only this one: mpi4py has "
            "loaded another MPI than the launcher's. Use that library's own mpiexec, or give "
            "srun the --mpi option that it needs."
        )
    return World(mpi, timeout, use_nccl) if size > 1 else None


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    *,
    device_id: object = None,
) -> None:
    """Join the ranks that `mpiexec` or `srun` started. Without a launcher, be the only rank.

    GPU tensors go through NCCL, or with the backend "mpi" or "gloo" through main memory. A rank
    waits for the others for `timeout`, 30 minutes by default. `world_size` and `rank`, if given,
    must be the launcher's. From here on an uncaught exception ends all ranks. `device_id` is a
    hint: `nove.cuda.set_device` chooses the GPU.
    """
    global _initialized, _world
    if _initialized:
        raise DistributedError("init_process_group has already been called.")
    if backend not in _BACKENDS:
        raise ArgumentError(f"backend must be one of {_BACKENDS}, not {backend!r}.")
    if init_method not in (None, "env://"):
        raise ArgumentError("init_method is not supported: the launcher connects the ranks.")
    timeout = _TIMEOUT if timeout is None else timeout
    if not isinstance(timeout, timedelta) or timeout <= timedelta(0):
        raise ArgumentError(f"timeout must be a positive datetime.timedelta, not {timeout!r}.")
    world = _join(timeout.total_seconds(), backend in (None, "nccl"))
    actual = (world.rank, world.size) if world else (0, 1)
    if rank not in (-1, actual[0]) or world_size not in (-1, actual[1]):
        raise ArgumentError(
            f"This process is rank {actual[0]} of {actual[1]}, not rank={rank} of "
            f"world_size={world_size}. The launcher decides both; leave them out."
        )
    _initialized, _world = True, world


def destroy_process_group(group: None = None) -> None:
    """Wait for all ranks to call this. Afterwards each is a process on its own."""
    global _initialized, _has_left, _world
    if (world := current(group)) is not None:
        world.leave("destroy_process_group")
    _initialized, _has_left, _world = False, True, None


def joined() -> World | None:
    """The job that this process has joined, if it has other ranks."""
    return _world


def current(group: object = None) -> World | None:
    """`joined()`, for a call that would go wrong unnoticed if the script forgot to join."""
    if group is not None:
        raise ArgumentError("Process groups are not supported: every call involves all ranks.")
    if not _initialized and not _has_left and _launched_size() > 1:
        raise DistributedError("Call nove.distributed.init_process_group() first.")
    return _world


def is_available() -> bool:
    """True: a single process needs no MPI, and a missing one is reported under a launcher."""
    return True


def is_initialized() -> bool:
    """Whether `init_process_group` has been called, and `destroy_process_group` not since."""
    return _initialized


def get_rank(group: None = None) -> int:
    """This process's number, from 0."""
    return world.rank if (world := current(group)) else 0


def get_world_size(group: None = None) -> int:
    """The number of ranks."""
    return world.size if (world := current(group)) else 1


def get_node_local_rank() -> int:
    """This process's number among the ranks on its machine, which is the GPU for it to use."""
    return world.local_rank if (world := current()) else 0
