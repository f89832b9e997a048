"""The public interface: the namespaces of the API reference, and their names."""

import inspect
import re
from pathlib import Path

NAMESPACES = sorted(
    name
    for page in (Path(__file__).parents[1] / "docs" / "api").glob("*.rst")
    for name in re.findall(r"automodule:: (\S+)", page.read_text("utf-8"))
)
MADE_BY_NOVE = {"Model", "Request", "Session", "State", "Stream"}
"""Classes whose constructors are internal."""


def public_names(module):
    """A namespace's `__all__`, or else its names that are neither private nor modules."""
    names = getattr(module, "__all__", None) or [n for n in dir(module) if not n.startswith("_")]
    return sorted((n for n in names if not inspect.ismodule(getattr(module, n))), key=str.lower)
