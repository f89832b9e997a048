# Written by `python -m tests.make_stubs`.
from nove.compat.profiler import ProfilerActivity as ProfilerActivity
from nove.compat.profiler import profile as profile
