"""Puts the mock under CuPy, in any Python that has this folder on its path."""

import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder


def _load_cupy(module, execute):
    import_module("tests.cuda.mock.card").redirect_runtime()
    execute(module)
    import_module("tests.cuda.mock.precompiled")


def _load_graphs(module, execute):
    execute(module)
    if os.environ["NOVE_MOCK_CUDNN"] == "double":
        module._real_library = module._library
        module._library = lambda: import_module("tests.cuda.cudnn_double").library()


class _Finder:
    def find_spec(self, name, path=None, target=None):
        load = {"cupy": _load_cupy, "nove_cuda.graphs": _load_graphs}.get(name)
        if not load or not (spec := PathFinder.find_spec(name, path)):
            return None
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: load(module, execute)
        return spec


sys.meta_path.insert(0, _Finder())
