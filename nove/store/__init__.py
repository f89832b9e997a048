"""Named state: the `ParamStore`, its files, and the one path by which anything is loaded."""

from nove.store.formats.placeholder import Placeholder
from nove.store.load.average import average
from nove.store.load.report import LoadReport
from nove.store.load.source import Source, TensorInfo
from nove.store.load.sources import open_source
from nove.store.paramstore import ParamStore

# isort: split
# Last, because importing the package `load` gives this one an attribute of the same name.
from nove.store.files.nested import load, save

__all__ = [
    "LoadReport", "ParamStore", "Placeholder", "Source", "TensorInfo", "average", "load",
    "open_source", "save",
]  # fmt: skip
