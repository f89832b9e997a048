# Written by `python -m tests.make_stubs`.
from nove.signal import windows as windows
