"""Optional dependencies, imported when first needed."""

import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

OLDEST_NUMBA = 0, 62
"""As in the "fast" extra. The LLVM of older ones lacks the pointer type that the kernels use."""


def require(module: str, extra: str) -> Any:
    """Import `module`, or raise one line that names the extra which installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'{error.name} is not installed: install nove\'s "{extra}" extra, '
            f'with pip install ".[{extra}]" in its checkout.',
            name=error.name,
        ) from None


class Obstacle(NamedTuple):
    """Why the tuned CPU kernels cannot run. It is a `fault` unless the user chose it."""

    reason: str
    fault: bool


@cache
def numba_obstacle() -> Obstacle | None:
    """What keeps the tuned CPU kernels from running, found by loading their compiler."""
    try:
        if not find_spec("numba"):
            return Obstacle('install the "fast" extra for tuned ones', False)
        numba = import_module("numba")
        if tuple(map(int, numba.__version__.split(".")[:2])) < OLDEST_NUMBA:
            needed = "{}.{}".format(*OLDEST_NUMBA)
            advice = "run pip install --upgrade numba"
            return Obstacle(f"Numba {numba.__version__} is older than {needed}: {advice}", True)
        if numba.config.DISABLE_JIT:
            return Obstacle("NUMBA_DISABLE_JIT asks for them", False)
        for module in "tasks", "vector":
            import_module(f"nove.cpu.jit.{module}")
    except Exception as error:  # a broken installation raises OSError and others too
        return Obstacle(f"the tuned ones do not load: {type(error).__name__}: {error}", True)
    return None


@cache
def numba_works() -> bool:
    """Whether the tuned CPU kernels can run. It warns, once, of a Numba that cannot be used."""
    obstacle = numba_obstacle()
    if obstacle and obstacle.fault:
        message = f"nove uses its portable CPU kernels, which are slower; {obstacle.reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return obstacle is None
