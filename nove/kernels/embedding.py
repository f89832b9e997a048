"""The gradient of looking rows up in a table."""

from nove.backend.dtypes import Array
from nove.backend.table import expects, kernel
from nove.kernels.indexing import gather_backward


@expects(grad="M D", ids="int64 M")
@kernel
def embedding_backward(grad: Array, ids: Array, rows: int) -> Array:
    """`gather_backward` for a matrix's rows, which a GPU sums in a fixed order."""
    return gather_backward(grad, ids, 0, rows)
