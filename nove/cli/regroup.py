"""`nove convert`'s --split and --join, which are rules of `transfer` with a fixed function."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from functools import partial

from nove.autograd.tensor import Tensor
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.ops.join import cat
from nove.store.load.regroup import ARROW, regroup
from nove.store.load.source import Source

_SHARE = re.compile(r":([1-9]\d{0,9})\s*(?=,|$)", re.ASCII)


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add the options. `rules` lists each kind and text, in the order given."""
    helps = {
        "split": 'cut tensors into equal parts, as by "*.qkv -> *.q, *.k, *.v", or in proportion, '
        'as by "*.qkv -> *.q:4, *.k:1, *.v:1"',
        "join": 'concatenate tensors, as by "*.q, *.k, *.v -> *.qkv"',
    }
    for kind, text in helps.items():
        parser.add_argument(
            f"--{kind}",
            dest="rules",
            action="append",
            default=[],
            type=partial(lambda kind, rule: (kind, rule), kind),
            metavar="RULE",
            help=text,
        )
    parser.add_argument("--dim", type=int, default=0, help="to split and join along (default: 0)")


def regrouped(
    source: Source, keys: dict[str, str], options: argparse.Namespace
) -> tuple[Source, dict[str, str]]:
    """The source after the rules, and its key for each name."""
    for kind, rule in options.rules:
        inputs, _, outputs = rule.partition(ARROW)
        if "," in (inputs if kind == "split" else outputs):
            side = "left" if kind == "split" else "right"
            raise ArgumentError(f"--{kind} takes one name on the {side} of {rule!r}.")
        if kind == "join":
            source, keys = regroup(source, keys, rule, partial(_join, rule, options.dim))
            continue
        count = outputs.count(",") + 1
        shares = list(map(int, _SHARE.findall(rule))) or [1] * count
        if len(shares) != count:
            raise ArgumentError(f"Give a share to each part of {rule!r}, or to none.")
        split = partial(_split, rule, options.dim, shares)
        source, keys = regroup(source, keys, _SHARE.sub("", rule), split)
    return source, keys


def _check_dim(rule: str, dim: int, tensor: Tensor) -> None:
    if not -tensor.ndim <= dim < tensor.ndim:
        raise ShapeError(
            f"{rule!r} matches a tensor of shape {tuple(tensor.shape)}, which has no dimension "
            f"{dim}. --dim -1 is the last of both a weight and its bias."
        )


def _split(rule: str, dim: int, shares: list[int], tensor: Tensor) -> Sequence[Tensor]:
    _check_dim(rule, dim, tensor)
    unit, rest = divmod(tensor.shape[dim], sum(shares))
    if rest:
        raise ShapeError(
            f"{rule!r} cannot cut dimension {dim} of a tensor of shape {tuple(tensor.shape)} in "
            f"the proportions {':'.join(map(str, shares))}."
        )
    return tensor.split([share * unit for share in shares], dim)


def _join(rule: str, dim: int, *tensors: Tensor) -> Tensor:
    for tensor in tensors:
        _check_dim(rule, dim, tensor)
        if tensor.dtype is not tensors[0].dtype:
            raise DTypeError(f"{rule!r} cannot join {tensors[0].dtype} and {tensor.dtype}.")
    return cat(tensors, dim)
