"""Datasets, and a loader that resumes exactly."""

from typing import TYPE_CHECKING

from nove.data.collate import default_collate, default_convert
from nove.data.datasets import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    StackDataset,
    Subset,
    TensorDataset,
    random_split,
)
from nove.data.loader import DataLoader
from nove.data.samplers import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from nove.data.table import TableDataset
from nove.data.worker_process import get_worker_info

if TYPE_CHECKING:  # compat/paths.py finds these on first use
    from nove.data import transforms
    from nove.vision.datasets.folder import ImageFolder
    from nove.vision.datasets.tensor_readers import CIFAR10, CIFAR100, MNIST, FashionMNIST

__all__ = [
    "CIFAR10", "CIFAR100", "MNIST", "BatchSampler", "ChainDataset", "ConcatDataset", "DataLoader",
    "Dataset", "FashionMNIST", "ImageFolder", "IterableDataset", "RandomSampler", "Sampler",
    "SequentialSampler", "StackDataset", "Subset", "SubsetRandomSampler", "TableDataset",
    "TensorDataset", "WeightedRandomSampler", "default_collate", "default_convert",
    "get_worker_info", "random_split", "transforms",
]  # fmt: skip
