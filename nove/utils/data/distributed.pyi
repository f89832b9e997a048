# Written by `python -m tests.make_stubs`.
from nove.distributed import DistributedSampler as DistributedSampler
