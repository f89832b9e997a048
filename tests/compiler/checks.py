import numpy as np

from nove.autograd.tensor import Tensor
from nove.backend.trees import leaves
from nove.compiler.module import function_of


def replays(compiled):
    return function_of(compiled)._replays


def warmed(compiled, *args, **kwargs):
    """The result of a call that has been replayed."""
    before = replays(compiled)
    for _ in range(8):
        result = compiled(*args, **kwargs)
        if replays(compiled) > before:
            return result
    raise AssertionError(function_of(compiled).explain())


def never_replayed(compiled):
    """Make every call of it run in Python, as its first ones do."""
    function_of(compiled)._deserves_trace = lambda inputs: False
    return compiled


def assert_alike(found, expected, tolerance=0.0):
    for ours, theirs in zip(leaves(found), leaves(expected), strict=True):
        if not isinstance(theirs, Tensor):
            assert ours == theirs
            continue
        assert isinstance(ours, Tensor)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert ours.requires_grad == theirs.requires_grad
        ours, theirs = (x.detach().cpu().double().numpy() for x in (ours, theirs))
        if not np.array_equal(ours, theirs, equal_nan=True):
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale)
