"""Checks on a trace that the op tables and the tests of whole steps share."""

from contextlib import contextmanager
from unittest import mock

from nove.backend.table import KERNELS
from nove.compiler.trace import Value


def assert_rules_hold(trace):
    """Each primitive's shape and dtype rule foretells what its kernel gave."""
    for primitive, arguments, results in trace.steps:
        foretold = primitive.result(*arguments)
        foretold = foretold if isinstance(foretold, list) else [foretold]
        assert len(foretold) == len(results), primitive
        for spec, value in zip(foretold, results, strict=True):
            assert (spec is None) == (value is None), primitive
            if isinstance(value, Value):
                sizes = zip(spec.shape, value.shape, strict=True)
                assert all(size in (None, found) for size, found in sizes), primitive
                assert spec.dtype == value.dtype, primitive


@contextmanager
def portable_kernels():
    def choose_again():
        for kernel in KERNELS.values():
            kernel._chosen.clear()

    try:
        with mock.patch.dict("os.environ", NOVE_KERNELS="portable"):
            choose_again()
            yield
    finally:
        choose_again()
