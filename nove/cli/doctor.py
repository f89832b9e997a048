"""`nove doctor`."""

from __future__ import annotations

import argparse
import platform
from contextlib import suppress
from importlib import import_module, metadata
from typing import Any

from nove import cuda
from nove.backend.devices import as_device
from nove.backend.extras import Obstacle, numba_obstacle
from nove.backend.table import tuned_enabled
from nove.backend.threads import get_num_threads
from nove.cli.output import FOUND, OK, Add, add_json_flag, print_json, print_table, size_text
from nove.errors import DeviceError

_PACKAGES = (
    "nove", "numpy", "ml_dtypes", "safetensors", "numba", "cupy-cuda12x", "cupy-cuda13x",
    "nvidia-cudnn-frontend", "pillow", "huggingface_hub", "tokenizers", "mpi4py", "matplotlib",
)  # fmt: skip


def add_commands(add: Add) -> None:
    """Add `doctor`."""
    add_json_flag(add("doctor", run))


def run(options: argparse.Namespace) -> int:
    """Show versions, devices and kernel sets, and check a GPU's kernels on it."""
    report: dict[str, Any] = {"versions": _versions(), "cpu": _cpu(), "cuda": _cuda()}
    if options.json:
        print_json(report)
    else:
        print_table(_rows(report))
    return FOUND if report["cpu"]["fault"] or report["cuda"]["faults"] else OK


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _cpu() -> dict[str, Any]:
    obstacle = (
        numba_obstacle() if tuned_enabled() else Obstacle("NOVE_KERNELS asks for them", False)
    )
    if obstacle:
        kernels, note = "portable", obstacle.reason
    else:
        kernels, note = "tuned", f"{import_module('nove.cpu.jit.target').LANES * 32}-bit vectors"
    fault = note if obstacle and obstacle.fault else None
    facts = {"machine": platform.machine(), "threads": get_num_threads()}
    return {**facts, "kernels": kernels, "note": note, "fault": fault}


def _cuda() -> dict[str, Any]:
    try:
        as_device("cuda")
    except DeviceError as error:
        return {"devices": [], "note": str(error), "checked": 0, "cudnn": None, "faults": []}
    from nove_cuda.doctor import check_stand_ins, cudnn_problem

    findings = check_stand_ins()
    checked = sum(finding.error is not None for finding in findings)
    return {
        "devices": [{**gpu._asdict(), "device": str(gpu.device)} for gpu in cuda.devices()],
        "note": f"{checked} of {len(findings)} tuned kernels compared with their definitions",
        "checked": checked,
        "cudnn": cudnn_problem(findings) or "in use",
        "faults": [
            f"{each.kernel} in {each.dtype}: {each.problem}" for each in findings if each.problem
        ],
    }


def _rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    gpus = report["cuda"]
    cpu = "{machine}, {threads} threads, {kernels} kernels ({note})".format(**report["cpu"])
    return [
        *report["versions"].items(),
        ("cpu", cpu),
        *(
            (gpu["device"], f"{gpu['name']}, {size_text(gpu['total_memory'])}")
            for gpu in gpus["devices"]
        ),
        ("cuda", gpus["note"]),
        *([("cudnn", gpus["cudnn"])] if gpus["cudnn"] else []),
        *(("FAULT", fault) for fault in gpus["faults"]),
    ]
