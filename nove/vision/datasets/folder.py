"""`ImageFolder` and `DatasetFolder`: files in one folder for each class."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from nove.backend.arguments import flag
from nove.errors import ArgumentError
from nove.vision.datasets.bad_files import MAX_PIXELS, find_bad_images
from nove.vision.datasets.base import Transform, VisionDataset, transform_pair
from nove.vision.images import decode, load_image

__all__ = [
    "IMG_EXTENSIONS", "default_loader", "find_classes", "has_file_allowed_extension",
    "is_image_file", "make_dataset", "pil_loader",
]  # fmt: skip

IMG_EXTENSIONS = (
    ".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm",
    ".tif", ".tiff", ".webp",
)  # fmt: skip
_UNREADABLE = (".heic", ".heif")
_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")
_SPLITS = {"train", "val", "valid", "validation", "test"}


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """What a person put in a folder, by name."""
    with os.scandir(folder) as entries:
        kept = [e for e in entries if not e.name.startswith(".") and e.name not in _SYSTEM_FOLDERS]
    return sorted(kept, key=lambda entry: entry.name)


def _files(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    """Every file under a folder. Links are followed, unless they lead back to one `above` it."""
    real = os.path.realpath(folder)
    if real in above:
        return
    entries = _entries(folder)
    yield from (entry.path for entry in entries if not entry.is_dir())
    for entry in entries:
        if entry.is_dir():
            yield from _files(entry.path, (*above, real))


def _warn_of_unreadable(paths: list[str]) -> None:
    if paths:
        warnings.warn(
            f"Pillow cannot read HEIC photos, so {len(paths)} are left out, such as {paths[0]}. "
            "Convert them to JPEG.",
            stacklevel=5,
        )


def has_file_allowed_extension(filename: str, extensions: str | tuple[str, ...]) -> bool:
    """Whether a name has one of these lower-case endings, in any case."""
    return filename.lower().endswith(extensions if isinstance(extensions, str) else (*extensions,))


def is_image_file(filename: str) -> bool:
    """Whether a name ends in one of `IMG_EXTENSIONS`."""
    return has_file_allowed_extension(filename, IMG_EXTENSIONS)


def images_under(folder: str) -> list[str]:
    """The files under a folder, at any depth, that an `ImageFolder` would take for images."""
    paths = list(_files(folder, ()))
    _warn_of_unreadable([path for path in paths if path.lower().endswith(_UNREADABLE)])
    return list(filter(is_image_file, paths))


def pil_loader(path: str | os.PathLike[str]) -> Any:
    """A file's pixels as an RGB Pillow image. EXIF rotation and transparency are ignored."""
    with open(path, "rb") as file:
        return decode(file, path).convert("RGB")


default_loader = pil_loader


def find_classes(directory: str | Path) -> tuple[list[str], dict[str, int]]:
    """The class folders' sorted names, and each one's label."""
    names = [entry.name for entry in _entries(str(directory)) if entry.is_dir()]
    if not names:
        raise FileNotFoundError(
            f"{directory} has no class folders. Put images at {Path(directory, 'CLASS', 'x.jpg')}."
        )
    if len(names) > 1 and {name.lower() for name in names} <= _SPLITS:
        warnings.warn(
            f"The classes of {directory} are {names}. If those are splits, pass one as root.",
            stacklevel=5,
        )
    return names, {name: label for label, name in enumerate(names)}


def make_dataset(
    directory: str | Path,
    class_to_idx: dict[str, int] | None = None,
    extensions: str | tuple[str, ...] | None = None,
    is_valid_file: Callable[[str], bool] | None = None,
    allow_empty: bool = False,
) -> list[tuple[str, int]]:
    """The `(path, label)` of each file in these classes' folders, by the folders' names."""
    if class_to_idx is None:
        class_to_idx = find_classes(directory)[1]
    if not class_to_idx:
        raise ArgumentError(f"find_classes gave no classes for {directory}.")
    endings = (extensions,) if isinstance(extensions, str) else tuple(extensions or IMG_EXTENSIONS)
    samples, unreadable = [], []
    for name, label in sorted(class_to_idx.items()):
        folder, paths = Path(directory, name), []
        if folder.is_dir():
            paths = list(_files(str(folder), (os.path.realpath(directory),)))
        if is_valid_file is None:
            others = [path for path in paths if not path.lower().endswith(endings)]
            unreadable += [path for path in others if path.lower().endswith(_UNREADABLE)]
        paths = list(filter(is_valid_file or (lambda p: p.lower().endswith(endings)), paths))
        if not paths and not allow_empty:
            _warn_of_unreadable(unreadable)
            raise FileNotFoundError(
                f"The class folder {folder} has no images ({' '.join(endings)}). Remove it, "
                "or pass allow_empty=True."
            )
        samples += [(path, label) for path in paths]
    _warn_of_unreadable(unreadable)
    return samples


class DatasetFolder(VisionDataset):
    """The files under `root/<class>/`, at any depth, labelled by the sorted class names.

    A sample is `(transform(loader(path)), label)`. Either `extensions` or `is_valid_file` tells
    which files count. Hidden and system files never do.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        loader: Callable[[str], Any],
        extensions: tuple[str, ...] | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        if (extensions is None) == (is_valid_file is None):
            raise ArgumentError("Give either extensions or is_valid_file.")
        super().__init__(Path(root).expanduser(), None, transform, target_transform)
        self.loader = loader
        self.extensions = extensions
        directory = os.path.expanduser(root) if isinstance(root, str) else self.root
        self.classes, self.class_to_idx = self.find_classes(directory)
        self.samples = self.make_dataset(
            directory,
            class_to_idx=self.class_to_idx,
            extensions=extensions,
            is_valid_file=is_valid_file,
            allow_empty=flag("allow_empty", allow_empty),
        )
        self.targets = [label for _, label in self.samples]

    def find_classes(self, directory: str | Path) -> tuple[list[str], dict[str, int]]:
        """The class folders' names, and each one's label. Override it to choose or order them."""
        return find_classes(directory)

    make_dataset = staticmethod(make_dataset)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        path, target = self.samples[index]
        return transform_pair(self.transform, self.target_transform, self.loader(path), target)

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(DatasetFolder):
    """A `DatasetFolder` of images. `loader` gives an upright RGB Pillow image by default.

    `ImageFolder("photos", ToTensor())[0]` is the first class's first photo, and the label 0.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        loader: Callable[[str], Any] = load_image,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        extensions = IMG_EXTENSIONS if is_valid_file is None else None
        super().__init__(
            root, loader, extensions, transform, target_transform, is_valid_file, allow_empty
        )
        self.imgs = self.samples

    def check(self, *, drop: bool = False, max_pixels: int = MAX_PIXELS) -> dict[str, str]:
        """Read every file, and give what is wrong with each bad one, by its path.

        A file is bad if it is empty, cut short, not an image, has over `max_pixels`, or fails in
        `loader`. With `drop`, the dataset leaves those out from now on. No file is changed.
        """
        drop = flag("drop", drop)
        bad = find_bad_images([path for path, _ in self.samples], self.loader, max_pixels)
        if drop and bad:
            kept = [sample for sample in self.samples if sample[0] not in bad]
            lost = set(self.targets) - {label for _, label in kept}
            if names := [name for name, label in self.class_to_idx.items() if label in lost]:
                warnings.warn(f"All images of these classes are bad: {names}.", stacklevel=2)
            self.imgs = self.samples = kept
            self.targets = [label for _, label in kept]
        return bad
