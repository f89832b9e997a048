# Written by `python docs/make_api.py`.
from nove.data import BatchSampler as BatchSampler
from nove.data import ConcatDataset as ConcatDataset
from nove.data import DataLoader as DataLoader
from nove.data import Dataset as Dataset
from nove.data import IterableDataset as IterableDataset
from nove.data import RandomSampler as RandomSampler
from nove.data import Sampler as Sampler
from nove.data import SequentialSampler as SequentialSampler
from nove.data import Subset as Subset
from nove.data import SubsetRandomSampler as SubsetRandomSampler
from nove.data import TensorDataset as TensorDataset
from nove.data import WeightedRandomSampler as WeightedRandomSampler
from nove.data import default_collate as default_collate
from nove.data import get_worker_info as get_worker_info
from nove.data import random_split as random_split
from nove.distributed import DistributedSampler as DistributedSampler
from nove.utils.data import distributed as distributed
