"""The readers of `nove.data`. They hold tensors, and need Pillow only for a transform."""

from typing import Any

from nove.ops.creation import as_tensor
from nove.vision.datasets import cifar, mnist
from nove.vision.datasets.base import transform_pair
from nove.vision.datasets.labelled import LabelledImages


class TensorReader(LabelledImages):
    """Has tensors as `data` and `targets`. With no transform, an image is its row of `data`."""

    _hold_images = _hold_labels = staticmethod(as_tensor)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        if self.transform is not None:
            return super().__getitem__(index)
        image, target = self.data[index].clone(), int(self.targets[index])
        return transform_pair(None, self.target_transform, image, target)


class MNIST(TensorReader, mnist.MNIST):
    """`vision.datasets.MNIST`, but with no transform an image is its row of `data`."""


class FashionMNIST(MNIST, mnist.FashionMNIST):
    """`vision.datasets.FashionMNIST`, but with no transform an image is its row of `data`."""


class CIFAR10(TensorReader, cifar.CIFAR10):
    """`vision.datasets.CIFAR10` in tensors. With no transform an image is its row of `data`."""


class CIFAR100(CIFAR10, cifar.CIFAR100):
    """`vision.datasets.CIFAR100` in tensors. With no transform an image is its row of `data`."""
