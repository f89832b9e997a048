"""Runs Python with the real CuPy and NVRTC on a mock GPU. See docs/contributing.md.

python -m tests.cuda.mock -m pytest tests/cuda
python -m tests.cuda.mock script.py
"""

import argparse
import os
import sys
from pathlib import Path

from tests.cuda.mock import build

ROOT = Path(__file__).parents[3]


def environment(cudnn):
    """The variables that put a Python, and those that it starts, on the mock."""
    folder = build.prepare()

    def before(name, *paths):
        return os.pathsep.join([*map(str, paths), *filter(None, [os.environ.get(name)])])

    variables = {
        "NOVE_MOCK_GPU": str(folder),
        "NOVE_MOCK_CUDNN": cudnn,
        "PYTHONPATH": before("PYTHONPATH", build.HERE / "site", ROOT),
        "CUDA_PATH": str(build.EXTRAS / "nvidia/cu13"),
        "CUDA_HOME": str(build.EXTRAS / "nvidia/cu13"),
        "CUDA_CACHE_DISABLE": "1",
        "CUPY_COMPILE_WITH_PTX": "1",
        "CUPY_CACHE_DIR": str(build.CACHE / "cupy"),
    }
    if cudnn == "hollow":
        variables["PYTHONPATH"] += f"{os.pathsep}{build.EXTRAS}"
        variables["LD_LIBRARY_PATH"] = before("LD_LIBRARY_PATH", folder / "hollow")
    return variables


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.cuda.mock",
        usage="%(prog)s [--cudnn KIND] (SCRIPT | -m MODULE | -c CODE) ...",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--cudnn",
        choices=["double", "hollow", "none"],
        default="double",
        help="double computes with NumPy; hollow runs cuDNN's frontend on a backend that computes "
        "nothing; none is a machine without the library",
    )
    arguments = sys.argv[1:] or ["--help"]
    own = {"--cudnn": 2, "--help": 1, "-h": 1}.get(arguments[0], 0)
    options = parser.parse_args(arguments[:own])
    if reason := build.obstacle():
        print(f"WARNING: running without a GPU, because {reason}.", file=sys.stderr, flush=True)
    else:
        os.environ.update(environment(options.cudnn))
    os.execv(sys.executable, [sys.executable, *arguments[own:]])


main()
