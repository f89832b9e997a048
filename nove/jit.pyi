# Written by `python -m tests.make_stubs`.
from nove.compat.jit import ScriptModule as ScriptModule
from nove.compat.jit import annotate as annotate
from nove.compat.jit import load as load
from nove.compat.jit import save as save
from nove.compat.jit import script as script
from nove.compat.jit import trace as trace
from typing import Final as Final
