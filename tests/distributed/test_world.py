import sys

import pytest

from nove import distributed as dist
from nove.distributed import world


@pytest.fixture(autouse=True)
def without_mpi4py(monkeypatch):
    for name in "mpi4py", "mpi4py.MPI":
        monkeypatch.setitem(sys.modules, name, None)
    for name in "_initialized", "_has_left":
        monkeypatch.setattr(world, name, False)


def start(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    dist.init_process_group()


@pytest.mark.parametrize(
    "variables",
    [
        {"PMIX_RANK": "0"},
        {"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "1"},
        {"PMI_RANK": "0", "PMI_SIZE": "1"},
    ],
)
def test_one_task_needs_no_mpi(monkeypatch, variables):
    start(monkeypatch, variables)
    assert (dist.is_initialized(), dist.get_rank(), dist.get_world_size()) == (True, 0, 1)


@pytest.mark.parametrize(
    "variables", [{"PMIX_RANK": "1"}, {"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "2"}]
)
def test_several_tasks_name_the_extra(monkeypatch, variables):
    with pytest.raises(ModuleNotFoundError, match='"mpi" extra'):
        start(monkeypatch, variables)
