"""Looking rows up in a table."""

from nove.backend.contract import check_host_indices
from nove.backend.devices import backend_of, namespace
from nove.backend.dtypes import Array
from nove.backend.table import exact_kernel, expects, kernel


@expects(
    weight="V D",
    ids="int64 M",
    indices=lambda weight, ids: check_host_indices("embedding: token id", ids, 0, len(weight)),
)
@exact_kernel
def embedding(weight: Array, ids: Array) -> Array:
    """The rows of `(V, D)` for int64 `(M,)` ids."""
    return weight[ids]


@expects(
    grad="M D",
    ids="int64 M",
    indices=lambda _, ids, rows: check_host_indices("embedding: token id", ids, 0, rows),
)
@kernel
def embedding_backward(grad: Array, ids: Array, rows: int) -> Array:
    """The `(rows, D)` gradient of the table. An id that repeats adds each time."""
    total = namespace(grad).zeros((rows, grad.shape[1]), grad.dtype)
    backend_of(grad).scatter_add(total, ids, grad)
    return total
