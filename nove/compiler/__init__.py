"""`nove.compile`: tracing a function's primitives, fusing them, and replaying them natively."""

from nove.compiler.interface import compile, disable, explain, is_compiling, reset

__all__ = ["compile", "disable", "explain", "is_compiling", "reset"]
