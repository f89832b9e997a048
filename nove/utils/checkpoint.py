"""Activation checkpointing, at PyTorch's import path."""

from nove.autograd.checkpoint import checkpoint

__all__ = ["checkpoint"]
