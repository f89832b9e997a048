"""Makes `torch` mean nove in this process. Python runs it before any script, in workers too.

Nothing is loaded until `torch` is asked for, so a script can still set variables for NumPy's BLAS.
"""

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder

_HERE = os.path.dirname(__file__)
_ROOT = os.path.normpath(os.path.join(_HERE, "..", "..", ".."))


class _Finder:
    def find_spec(self, path: str, *_: object) -> ModuleSpec | None:
        if path in ("nove", "nove_cuda"):  # the ones that the command came from
            return PathFinder.find_spec(path, [_ROOT])
        if path.partition(".")[0] not in ("torch", "torchvision"):
            return None
        from nove.compat import torch_alias

        return torch_alias.find_spec(path)


if __name__ == "sitecustomize":
    # A program of another environment that the script starts has its own packages.
    if os.environ.get("NOVE_RUN") == sys.prefix:
        sys.meta_path.insert(0, _Finder())
    sys.path[:] = [folder for folder in sys.path if folder != _HERE]
    del sys.modules[__name__]
    import_module(__name__)  # the installation's own; Python ignores the error if there is none
