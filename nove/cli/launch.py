"""`nove run`."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys

from nove.cli.output import Add
from nove.compat import startup
from nove.errors import ArgumentError

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE")
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "MPI_LOCALRANKID", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_NUM_TASKS"),
)
"""What torchrun tells a script, and the same in the words of Open MPI, MPICH and Slurm."""


def add_commands(add: Add) -> None:
    """Add `run`."""
    parser = add("run", run)
    parser.usage = "nove run [-u] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    parser.add_argument("-m", action="store_true", help="run a module, as python -m does")
    parser.add_argument("-u", action="store_true", help="do not buffer the output")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the script and its own arguments")


def _environment() -> dict[str, str]:
    variables = dict(os.environ)
    paths = [os.path.dirname(startup.__file__), variables.get("PYTHONPATH")]
    variables |= {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "NOVE_RUN": sys.prefix}
    for names in _LAUNCHERS:
        if all(name in variables for name in names) and variables[names[-1]] != "1":
            return (
                dict(zip(_RANK_VARIABLES, map(variables.__getitem__, names), strict=True))
                | variables
            )
    return variables


def run(options: argparse.Namespace) -> int:
    """Run a script that was written for PyTorch: in it and its workers, torch is nove."""
    if not options.script or options.script[0].startswith("-"):
        raise ArgumentError("run needs a script, or -m and a module. See `nove run --help`.")
    if not options.m:
        os.stat(options.script[0])  # which raises for a missing one
    command = [sys.executable, *["-u"] * options.u, *["-m"] * options.m, *options.script]
    if sys.platform == "win32":  # where a process cannot be replaced
        return subprocess.call(command, env=_environment())
    os.execve(sys.executable, command, _environment())
