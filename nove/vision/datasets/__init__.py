"""Published image sets, and folders of images."""

from nove.vision.datasets import folder
from nove.vision.datasets.base import VisionDataset
from nove.vision.datasets.cifar import CIFAR10, CIFAR100
from nove.vision.datasets.fake import FakeData
from nove.vision.datasets.folder import DatasetFolder, ImageFolder
from nove.vision.datasets.mnist import KMNIST, MNIST, FashionMNIST

__all__ = [
    "CIFAR10", "CIFAR100", "KMNIST", "MNIST", "DatasetFolder", "FakeData", "FashionMNIST",
    "ImageFolder", "VisionDataset", "folder",
]  # fmt: skip
