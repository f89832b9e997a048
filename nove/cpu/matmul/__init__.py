"""The parts of the matrix products: GEMM, its microkernel, and packed weights."""
