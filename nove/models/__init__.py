"""Published architectures, and the checkpoint folders that they come in."""

from nove.models.base import Model
from nove.models.loader import build, load
from nove.models.registry import register
from nove.models.writer import save

__all__ = ["Model", "build", "load", "register", "save"]
