"""The ops, one file a family. Each declares its primitives, and composes its ops from them."""

from nove.autograd.engine import EngineMethods
from nove.ops.arithmetic import ArithmeticMethods
from nove.ops.comparison import ComparisonMethods
from nove.ops.complex_numbers import ComplexMethods
from nove.ops.conversion import ConversionMethods
from nove.ops.creation import CreationMethods
from nove.ops.gather import GatherMethods
from nove.ops.indexing import IndexingMethods
from nove.ops.join import JoinMethods
from nove.ops.linalg import LinalgMethods
from nove.ops.printing import PrintingMethods
from nove.ops.protocols import ProtocolMethods
from nove.ops.random import RandomMethods
from nove.ops.reduction import ReductionMethods
from nove.ops.selection import SelectionMethods
from nove.ops.shared_memory import SharedMemoryMethods
from nove.ops.softmax import SoftmaxMethods
from nove.ops.sort import SortMethods
from nove.ops.special import SpecialMethods
from nove.ops.split import SplitMethods
from nove.ops.unary_methods import UnaryMethods
from nove.ops.views import ViewMethods


class AllMethods(
    ArithmeticMethods,
    ComparisonMethods,
    ComplexMethods,
    ConversionMethods,
    CreationMethods,
    EngineMethods,
    GatherMethods,
    IndexingMethods,
    JoinMethods,
    LinalgMethods,
    PrintingMethods,
    ProtocolMethods,
    RandomMethods,
    ReductionMethods,
    SelectionMethods,
    SharedMemoryMethods,
    SoftmaxMethods,
    SortMethods,
    SpecialMethods,
    SplitMethods,
    UnaryMethods,
    ViewMethods,
):
    """What type checkers take as `Tensor`'s base."""
