import argparse
import collections
import datetime
import enum
import fractions
import io
import math
import os
import random
import types
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import nove
from nove import nn
from nove.store.files.format import CODES
from tests.store.models import bits, tied


def through_memory(value, **options):
    buffer = io.BytesIO()
    nove.save(value, buffer)
    return nove.load(io.BytesIO(buffer.getvalue()), **options)


def random_value(rng, depth):
    kind = rng.randrange(3) if depth and rng.random() < 0.8 else None
    if kind is None:
        plain = [None, True, 2**80, -0.0, math.inf, math.nan, "tensor", "\ud800", b"\xff"]
        return rng.choice([*plain, nove.randn(2), nove.tensor(3), np.arange(2), nove.int8])
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    keys = rng.sample([0, "0", "a", "a.0", "", "__metadata__", "dict", (1, 2), None], len(items))
    return [items, tuple(items), dict(zip(keys, items, strict=True))][kind]


def test_any_nesting_comes_back_as_it_was():
    rng = random.Random(0)
    for _ in range(300):
        value = random_value(rng, rng.randrange(5))
        assert repr(through_memory(value)) == repr(value)


def subclass(base, *arguments):
    return type(f"My{base.__name__}", (base,), {})(*arguments)


KEPT = [
    None, False, -(2**70), -0.0, math.nan, "", "\udc00", b"\0", nove.bfloat16, nove.device("cpu"),
    *(dtype.type(1) for dtype in CODES if dtype.kind != "c"),
    np.longlong(-3), np.uint64(2**64 - 1), np.float32(0.1),
    np.float16("-inf"), np.float64("nan"), np.str_("a"), np.bytes_(b"b"), np.datetime64("NaT", "s"),
    np.datetime64("2020-02-29"), np.datetime64(1, "ns"), np.timedelta64(-5, "10ms"),
    nove.Size([2, 3]), Path("runs/é"), frozenset([1]),
]  # fmt: skip
KEPT_UNHASHABLE = [
    *(np.ones((2, 3), dtype).T for dtype in CODES), np.array(2.5), np.zeros((0, 2)),
    nove.arange(6).view(2, 3).t(), nn.Parameter(nove.ones(2)), nn.Parameter(nove.ones(1), False),
    nn.Buffer(nove.ones(1), persistent=False), nove.arange(3.0).max(0),
    argparse.Namespace(lr=0.1, data=Path("a/b")), {1, (2, 3)}, collections.deque([1], 5),
]  # fmt: skip
REFUSED = [
    enum.IntEnum("Stage", "A").A, enum.StrEnum("Mode", "A").A, enum.Enum("Kind", "A").A,
    collections.namedtuple("Point", "x y")(1, 2), collections.defaultdict(lambda: 1),
    collections.UserDict(a=1), subclass(argparse.Namespace), types.MappingProxyType({}),
    *(subclass(base) for base in (dict, list, tuple, int, float, str, bytes, collections.Counter)),
    range(2), 1j, bytearray(1), fractions.Fraction(1, 3), datetime.date(2020, 1, 1),
    "\ud83d\ude00", np.complex64(1), np.void(b"a"), np.zeros((), "i4,f4")[()], np.array(["a"]),
    np.ones(1, ">f4"), np.array([1], "M8[ns]"), np.array([None]), np.ma.array([1], mask=[True]),
]  # fmt: skip
MAPPINGS = [
    dict,
    collections.OrderedDict,
    collections.Counter,
    lambda entries: collections.defaultdict(list, entries),
    lambda entries: collections.defaultdict(None, entries),
]


def any_value(rng, depth, refused):
    """A random nest. Whatever it holds that cannot be kept is added to `refused`."""
    if not depth or rng.random() < 0.2:
        if rng.random() < 0.03:
            refused.append(rng.choice(REFUSED))
            return refused[-1]
        return rng.choice(KEPT + KEPT_UNHASHABLE)
    items = [any_value(rng, depth - 1, refused) for _ in range(rng.randrange(4))]
    if rng.random() < 0.4:
        return rng.choice([list, tuple])(items)
    keys = [(n, rng.choice(KEPT)) if n else rng.choice(KEPT) for n in range(len(items))]
    return rng.choice(MAPPINGS)(dict(zip(keys, items, strict=True)))


def described(value):
    """The type and the value at every level, as something that == compares exactly."""
    if isinstance(value, dict):
        inner = getattr(value, "default_factory", None), described(list(value.items()))
    elif isinstance(value, list | tuple):
        inner = [described(item) for item in value]
    elif isinstance(value, nove.Tensor):
        flags = value.requires_grad, getattr(value, "persistent", None)
        inner = flags, described(value.detach().numpy())
    elif isinstance(value, np.ndarray | np.generic):
        inner = value.dtype, value.shape, value.tobytes()
    else:
        inner = repr(value)
    return type(value), inner


def test_a_value_comes_back_with_its_type_or_is_refused():
    for value in KEPT + KEPT_UNHASHABLE:
        assert described(through_memory(value)) == described(value)
    for value in REFUSED:
        with pytest.raises(nove.errors.DTypeError, match=f"the {type(value).__name__} at 'a.0'"):
            through_memory({"a": [value]})
    rng = random.Random(0)
    for _ in range(400):
        value = any_value(rng, rng.randrange(1, 5), refused := [])
        if refused:
            with pytest.raises(nove.errors.DTypeError, match="cannot keep"):
                through_memory(value)
        else:
            assert described(through_memory(value)) == described(value)


@pytest.mark.parametrize("wait", [True, False])
def test_so_does_a_value_in_a_checkpointers_dict(tmp_path, wait):
    rng, notes = random.Random(1), collections.defaultdict(lambda: "its own class stays")
    while len(notes) < 60:
        value = any_value(rng, 3, refused := [])
        if not refused:
            notes[len(notes)] = [value]
    with nove.Checkpointer(tmp_path, {"notes": notes}) as checkpoints:
        checkpoints.save(1, wait=wait)
        expected = described(notes)
        notes["late"] = REFUSED[0]
        with pytest.raises(nove.errors.DTypeError, match=r"state\['notes'\].*Stage at 'late'"):
            checkpoints.save(2, wait=wait)
        assert checkpoints.restore() == 1
    assert described(notes) == expected


def test_a_flat_dict_has_just_its_keys_with_ties_under_each(tmp_path, device):
    state = tied(device).state_dict()
    nove.save(state, tmp_path / "weights.pt")
    assert load_file(tmp_path / "weights.pt").keys() == state.keys()
    loaded = nove.load(str(tmp_path / "weights.pt"), map_location=device, weights_only=True)
    assert (list(loaded), bits(loaded)) == (list(state), bits(state))
    assert loaded["bias"].device.type == device


def test_a_store_file_gives_its_keys_as_they_are(tmp_path):
    store = tied()
    assert bits(nove.load(store.save(tmp_path))) == {
        f"model.{k}": v for k, v in bits(store).items()
    }


def test_what_cannot_be_kept_is_refused_and_the_old_file_stays(tmp_path):
    path, loop = tmp_path / "x", []
    loop.append(loop)
    nove.save(1, path)
    for value, message in [({"m": nn.Module()}, "Module at 'm'.*state_dict"), (loop, "100 levels")]:
        with pytest.raises(nove.errors.NoveError, match=message):
            nove.save(value, path)
    assert (nove.load(path), os.listdir(tmp_path)) == (1, ["x"])
    with path.open() as text, pytest.raises(ValueError, match="binary"):
        nove.load(text)


def test_the_deepest_nesting_allowed_comes_back():
    value = 0
    for _ in range(100):
        value = {"a": value}
    assert through_memory(value) == value


def test_no_flipped_bit_changes_a_value():
    value, buffer = {"lr": 0.25, 3: [nove.ones(1)]}, io.BytesIO()
    nove.save(value, buffer)
    for position in range(8 * buffer.tell()):
        data = bytearray(buffer.getvalue())
        data[position // 8] ^= 1 << position % 8
        try:
            loaded = nove.load(io.BytesIO(data))
        except nove.StoreError:
            continue
        assert repr(loaded) == repr(value)


def network(library):
    layers = library.nn
    return layers.Sequential(layers.Conv2d(2, 3, 3), layers.BatchNorm2d(3), layers.Linear(2, 2))


@pytest.mark.parity
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_weights_go_to_pytorch_and_back(tmp_path, dtype):
    import safetensors.torch
    import torch

    ours, again = (network(nove).to(getattr(nove, dtype)) for _ in range(2))
    theirs = network(torch).to(getattr(torch, dtype))
    nove.save(ours.state_dict(), tmp_path / "there")
    theirs.load_state_dict(safetensors.torch.load_file(tmp_path / "there"))
    assert theirs[0].weight.tolist() == ours[0].weight.tolist()
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "back")
    again.store.load(tmp_path / "back")
    assert bits(again.store) == bits(ours.store)
