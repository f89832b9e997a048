"""Sums and products, without the float32 copies that low-precision floats would otherwise get."""

from nove.kernels import elementwise as portable
from nove_cuda.pointwise import offer

offer(portable.add, operands=2)
offer(portable.mul, operands=2)
