"""The ops, one file a family. Each declares its primitives, and composes its ops from them."""

from nove.autograd.engine import EngineMethods
from nove.ops.arithmetic import ArithmeticMethods
from nove.ops.arrangement import ArrangementMethods
from nove.ops.binary import BinaryMethods
from nove.ops.comparison import ComparisonMethods
from nove.ops.complex_numbers import ComplexMethods
from nove.ops.conversion import ConversionMethods
from nove.ops.creation import CreationMethods
from nove.ops.gather import GatherMethods
from nove.ops.histogram import HistogramMethods
from nove.ops.indexing import IndexingMethods
from nove.ops.join import JoinMethods
from nove.ops.linalg import LinalgMethods
from nove.ops.printing import PrintingMethods
from nove.ops.products import ProductMethods
from nove.ops.protocols import ProtocolMethods
from nove.ops.random import RandomMethods
from nove.ops.reduction import ReductionMethods
from nove.ops.scan import ScanMethods
from nove.ops.scatter import ScatterMethods
from nove.ops.selection import SelectionMethods
from nove.ops.shared_memory import SharedMemoryMethods
from nove.ops.softmax import SoftmaxMethods
from nove.ops.sort import SortMethods
from nove.ops.special import SpecialMethods
from nove.ops.split import SplitMethods
from nove.ops.statistics import StatisticsMethods
from nove.ops.strides import StrideMethods
from nove.ops.unary_methods import UnaryMethods
from nove.ops.views import ViewMethods


class AllMethods(
    ArithmeticMethods,
    ArrangementMethods,
    BinaryMethods,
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
    PrintingMethods,
    ProductMethods,
    ProtocolMethods,
    RandomMethods,
    ReductionMethods,
    ScanMethods,
    ScatterMethods,
    SelectionMethods,
    SharedMemoryMethods,
    SoftmaxMethods,
    SortMethods,
    SpecialMethods,
    SplitMethods,
    StatisticsMethods,
    StrideMethods,
    UnaryMethods,
    ViewMethods,
):
    """What type checkers take as `Tensor`'s base."""
