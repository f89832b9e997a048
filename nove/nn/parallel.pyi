# Written by `python -m tests.make_stubs`.
from nove.distributed import DistributedDataParallel as DistributedDataParallel
from nove.nn import DataParallel as DataParallel
