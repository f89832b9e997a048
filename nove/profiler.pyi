# Written by `python docs/make_api.py`.
from nove.compat.profiler import ProfilerActivity as ProfilerActivity
from nove.compat.profiler import profile as profile
