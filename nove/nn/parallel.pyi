# Written by `python docs/make_api.py`.
from nove.distributed import DistributedDataParallel as DistributedDataParallel
