"""The ops, one file a family. Each declares its primitives, and composes its ops from them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nove.autograd.engine import EngineMethods
from nove.autograd.tensor import Tensor
from nove.compat.paths import DEFERRED_METHODS
from nove.ops.arithmetic import ArithmeticMethods
from nove.ops.comparison import ComparisonMethods
from nove.ops.complex_numbers import ComplexMethods
from nove.ops.conversion import ConversionMethods
from nove.ops.creation import CreationMethods
from nove.ops.gather import GatherMethods
from nove.ops.indexing import IndexingMethods
from nove.ops.join import JoinMethods
from nove.ops.linalg import LinalgMethods
from nove.ops.protocols import ProtocolMethods
from nove.ops.random import RandomMethods
from nove.ops.reduction import ReductionMethods
from nove.ops.selection import SelectionMethods
from nove.ops.sort import SortMethods
from nove.ops.split import SplitMethods
from nove.ops.unary_methods import UnaryMethods
from nove.ops.views import ViewMethods

if TYPE_CHECKING:
    from nove.ops.arrangement import ArrangementMethods
    from nove.ops.binary import BinaryMethods
    from nove.ops.buffers import BufferMethods
    from nove.ops.histogram import HistogramMethods
    from nove.ops.matrix_spellings import MatrixMethods
    from nove.ops.printing import PrintingMethods
    from nove.ops.products import ProductMethods
    from nove.ops.sampling import SamplingMethods
    from nove.ops.scan import ScanMethods
    from nove.ops.scatter import ScatterMethods
    from nove.ops.shared_memory import SharedMemoryMethods
    from nove.ops.softmax import SoftmaxMethods
    from nove.ops.special import SpecialMethods
    from nove.ops.spectrogram import SpectrogramMethods
    from nove.ops.statistics import StatisticsMethods
    from nove.ops.strides import StrideMethods

    class AllMethods(
        ArithmeticMethods,
        ArrangementMethods,
        BinaryMethods,
        BufferMethods,
        ComparisonMethods,
        ComplexMethods,
        ConversionMethods,
        CreationMethods,
        EngineMethods,
        GatherMethods,
        HistogramMethods,
        IndexingMethods,
        JoinMethods,
        LinalgMethods,
        MatrixMethods,
        PrintingMethods,
        ProductMethods,
        ProtocolMethods,
        RandomMethods,
        ReductionMethods,
        SamplingMethods,
        ScanMethods,
        ScatterMethods,
        SelectionMethods,
        SharedMemoryMethods,
        SoftmaxMethods,
        SortMethods,
        SpecialMethods,
        SpectrogramMethods,
        SplitMethods,
        StatisticsMethods,
        StrideMethods,
        UnaryMethods,
        ViewMethods,
    ):
        """What type checkers take as `Tensor`'s base."""


class _Deferred:
    """Holds a method's place on `Tensor` until its first use imports the file that defines it."""

    def __init__(self, home: str, name: str) -> None:
        self.home, self.name = home, name

    def __get__(self, instance: Tensor | None, owner: type) -> Any:
        import_module(f"nove.{self.home}")
        return vars(Tensor)[self.name].__get__(instance, owner)


for _home, _names in DEFERRED_METHODS.items():
    for _name in _names.split():
        setattr(Tensor, _name, _Deferred(_home, _name))
