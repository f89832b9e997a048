"""Linear algebra on matrices and batches of them, real or complex, with gradients."""

from nove.errors import LinAlgError
from nove.ops.linear_systems import (
    cholesky,
    cholesky_ex,
    det,
    inv,
    inv_ex,
    lu,
    lu_factor,
    lu_factor_ex,
    lu_solve,
    slogdet,
    solve,
    solve_ex,
    solve_triangular,
)

__all__ = [
    "LinAlgError", "cholesky", "cholesky_ex", "det", "inv", "inv_ex", "lu", "lu_factor",
    "lu_factor_ex", "lu_solve", "slogdet", "solve", "solve_ex", "solve_triangular",
]  # fmt: skip
