"""Traces of primitives, and running them again. Internal."""
