"""Named state: the `ParamStore`, its files, and the one path by which anything is loaded."""

from nove.store.files.nested import load, save
from nove.store.load.report import LoadReport
from nove.store.paramstore import ParamStore

__all__ = ["LoadReport", "ParamStore", "load", "save"]
