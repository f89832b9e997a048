# Written by `python docs/make_api.py`.
from nove.distributed import DistributedDataParallel as DistributedDataParallel
from nove.nn import DataParallel as DataParallel
