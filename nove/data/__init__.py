"""Datasets, and a loader that resumes exactly."""

from typing import TYPE_CHECKING

from nove.data.collate import default_collate
from nove.data.datasets import (
    ConcatDataset,
    Dataset,
    IterableDataset,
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
from nove.data.worker_process import get_worker_info

if TYPE_CHECKING:  # compat/paths.py finds these on first use
    from nove.data import transforms
    from nove.vision.datasets.folder import ImageFolder
    from nove.vision.datasets.tensor_readers import CIFAR10, CIFAR100, MNIST, FashionMNIST

__all__ = [
    "CIFAR10", "CIFAR100", "MNIST", "BatchSampler", "ConcatDataset", "DataLoader", "Dataset",
    "FashionMNIST", "ImageFolder", "IterableDataset", "RandomSampler", "Sampler",
    "SequentialSampler", "Subset", "SubsetRandomSampler", "TensorDataset", "WeightedRandomSampler",
    "default_collate", "get_worker_info", "random_split", "transforms",
]  # fmt: skip
