"""Rotary positions."""

from nove.autograd.primitive import Primitive
from nove.kernels import rotary as kernels

rotate: Primitive = Primitive(
    "rotate", kernels.rotate, gradient={"x": lambda g, cos, sin: rotate(g, cos, -sin)}
)
"""`nove.kernels.rotary` defines it. Its gradient turns the other way."""
