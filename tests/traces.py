"""Tracing and replaying without guards, for the op tables and the tests of whole steps."""

from contextlib import contextmanager
from unittest import mock

from nove.autograd.tensor import array_of, array_to_share, wrap
from nove.backend.table import KERNELS
from nove.compiler.replay import Program
from nove.compiler.trace import Trace
from nove.compiler.tracing import traced_by


class Traced(Trace):
    """The trace of one call. Each primitive's shape and dtype rule must foretell its results."""

    def __init__(self, function, inputs):
        super().__init__()
        self.given = [self.value_of(array_to_share(x)) for x in inputs]
        with traced_by(self):
            self.result = function(*inputs)

    def _add(self, primitive, args, arrays, results, listed):
        super()._add(primitive, args, arrays, results, listed)
        foretold = primitive.result(*arrays)
        foretold = foretold if isinstance(foretold, list) else [foretold]
        assert len(foretold) == len(results), primitive
        for spec, array in zip(foretold, results, strict=True):
            assert (spec is None) == (array is None), primitive
            if array is not None:
                sizes = zip(spec.shape, array.shape, strict=True)
                assert all(size in (None, found) for size, found in sizes), primitive
                assert spec.dtype == array.dtype, primitive

    def program(self):
        outputs = [self.value_of(array_of(x)) for x in self.result]
        return Program(self.steps, outputs, {value.root for value in outputs})

    def replay(self, inputs):
        """The results for other inputs. All other tensors are those that it was traced with."""
        program = self.program()
        arrays = self.inputs | dict(zip(self.given, map(array_of, inputs), strict=True))
        return [*map(wrap, program([arrays[root] for root in program.inputs]))]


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
