# Written by `python docs/make_api.py`.
from nove.distributed import DistributedSampler as DistributedSampler
