"""`nove check-images`."""

from __future__ import annotations

import argparse

from nove.cli.output import FOUND, OK, Add, add_json_flag, one_line, print_json
from nove.errors import ArgumentError
from nove.store.files.storage import as_path
from nove.store.outline import printable


def add_commands(add: Add) -> None:
    """Add `check-images`."""
    parser = add("check-images", run)
    parser.add_argument("folder", help="holds images, at any depth")
    parser.add_argument(
        "--max-pixels", type=int, metavar="N", help="the most for an image (default: 89 million)"
    )
    add_json_flag(parser)


def run(options: argparse.Namespace) -> int:
    """Decode every image under a folder. Exits with 1 if any cannot be trained on."""
    # No other command needs nove.vision.
    from nove.vision.datasets.bad_files import MAX_PIXELS, find_bad_images
    from nove.vision.datasets.folder import images_under
    from nove.vision.images import load_image

    if not (paths := images_under(str(as_path(options.folder)))):
        raise ArgumentError(f"{options.folder} holds no images.")
    most = MAX_PIXELS if options.max_pixels is None else options.max_pixels
    bad = find_bad_images(paths, load_image, most)
    if options.json:
        print_json({"checked": len(paths), "bad": bad})
    else:
        for path, fault in bad.items():
            print(f"{printable(path)}: {one_line(fault)}")
        print(f"{len(paths):,} checked, {len(bad):,} bad.")
    return FOUND if bad else OK
