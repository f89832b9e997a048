"""What all transforms share, and those that hold other transforms."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any, ClassVar

import numpy as np

from nove.backend.random import current_stream
from nove.errors import ArgumentError, DTypeError
from nove.nn import Module, ModuleList
from nove.vision.transforms.arguments import probability, reals

Transforms = Iterable[Callable[..., Any]]


def source() -> np.random.Generator:
    """Where random transforms draw: nove's stream, which a loader seeds for each batch."""
    return current_stream().numpy


class ImageTransform(Module):
    """A transform in two steps, so that `v2` can apply one draw to all the images of a sample."""

    _moves_masks: ClassVar[bool] = False

    def _applies(self) -> bool:
        return True

    def make_params(self, flat_inputs: list[Any]) -> Any:
        """Draw what is random, for all of these images."""
        return {}

    def transform(self, inpt: Any, params: Any) -> Any:
        """One image, changed as `make_params` drew."""
        raise NotImplementedError(f"{type(self).__name__} must define transform or forward.")

    def forward(self, img: Any) -> Any:
        return self.transform(img, self.make_params([img])) if self._applies() else img

    def extra_repr(self) -> str:
        return ", ".join(
            f"{name}={value.value if isinstance(value, Enum) else value!r}"
            for name, value in vars(self).items()
            if name != "training" and not name.startswith("_")
        )


class Sometimes(ImageTransform):
    """A transform that happens with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = probability(p)

    def _applies(self) -> bool:
        return source().random() < self.p


class Lambda(ImageTransform):
    """Apply a function."""

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        super().__init__()
        if not callable(lambd):
            raise DTypeError(f"Lambda needs a function, not {type(lambd).__name__}.")
        vars(self)["lambd"] = lambd  # a Module would otherwise become a child, and be saved

    def transform(self, inpt: Any, params: Any) -> Any:
        return self.lambd(inpt)


class _Container(Module):
    def __init__(self, transforms: Transforms) -> None:
        super().__init__()
        if not isinstance(transforms, Iterable):
            raise DTypeError(f"{type(self).__name__} needs a list of transforms: [{transforms}].")
        self.transforms: Any = transforms if type(transforms) is ModuleList else list(transforms)
        for each in self.transforms:
            if isinstance(each, type) and issubclass(each, Module):
                raise DTypeError(
                    f"{type(self).__name__} needs {each.__name__}(...), not the class itself."
                )

    def _chosen(self) -> Transforms:
        return self.transforms

    def forward(self, img: Any, *others: Any) -> Any:
        sample = (img, *others) if others else img
        for transform in self._chosen():
            sample = transform(*sample) if others else transform(sample)
        return sample

    def extra_repr(self) -> str:
        chance = [f"p={self.p}"] if "p" in vars(self) else []
        return "\n".join([*chance, *map(repr, self.transforms)])


class Compose(_Container):
    """Apply transforms one after another: `Compose([RandomCrop(32, 4), ToTensor()])`."""


class RandomApply(_Container):
    """Apply all the transforms with probability `p`, or else none."""

    def __init__(self, transforms: Transforms, p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = probability(p)

    def _chosen(self) -> Transforms:
        return self.transforms if source().random() < self.p else ()


class RandomChoice(_Container):
    """Apply one of the transforms. `p` gives each a weight."""

    def __init__(self, transforms: Transforms, p: Sequence[float] | None = None) -> None:
        super().__init__(transforms)
        self.p = None if p is None else reals("p", p, (len(self.transforms),), 0)
        if not any(self.p or [True] * len(self.transforms)):
            raise ArgumentError("RandomChoice needs a transform with a weight above 0.")

    def _chosen(self) -> Transforms:
        p = None if self.p is None else np.divide(self.p, sum(self.p))
        return [self.transforms[int(source().choice(len(self.transforms), p=p))]]


class RandomOrder(_Container):
    """Apply the transforms in a random order."""

    def _chosen(self) -> Transforms:
        return [self.transforms[i] for i in source().permutation(len(self.transforms)).tolist()]
