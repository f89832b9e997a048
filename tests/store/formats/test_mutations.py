"""Seeded mutations of small files give values or a `StoreError`, within caps on memory and time.

NOVE_MUTATIONS=100000 runs that many of PyTorch's files, and a fifth as many of the other formats.
"""

import io
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import warnings
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from gguf import GGMLQuantizationType

import nove
from tests.models.gguf.writing import write_arrays
from tests.store.formats.samples import GOLDEN

COUNT = int(os.environ.get("NOVE_MUTATIONS", 1000))
MORE_MEMORY = 1 << 30
CPU_SECONDS = 5
EXTREMES = [b"\0" * 4, b"\xff" * 4, b"\xff\xff\xff\x7f", b"\xff" * 7 + b"\x7f", b"J\0\0\0\x40"]


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        match rng.randrange(16):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + rng.randint(1, 8)]
            case 2 | 3:
                data[at:at] = data[other : other + rng.randint(1, 40)]
            case 4 | 5:
                extreme = rng.choice(EXTREMES)
                data[at : at + len(extreme)] = extreme
            case 6 | 7 | 8 | 9 if (at := data.find(rng.choice([b"K", b"h"]), at)) >= 0:
                data[at + 1 : at + 2] = [rng.randrange(64)]  # a small number, or another object
            case _:
                data[at : at + 1] = [rng.randrange(256)]
    return bytes(data)


def mutated_file(data, rng):
    """Most changes to an archive go inside a member, under a new CRC that lets them through."""
    if not data.startswith(b"PK") or rng.random() < 0.3:
        return mutated(data, rng)
    with (
        zipfile.ZipFile(io.BytesIO(data)) as old,
        zipfile.ZipFile(file := io.BytesIO(), "w") as new,
    ):
        names = old.namelist()
        chosen = names[0] if rng.random() < 0.9 else rng.choice(names)
        for name in names:
            new.writestr(name, mutated(old.read(name), rng) if name == chosen else old.read(name))
    return file.getvalue()


def other_files():
    for write in np.savez, np.savez_compressed:
        write(file := io.BytesIO(), a=np.ones((2, 3), "f").T, b=np.arange(3), c="text")
        yield file.getvalue()
    yield (GOLDEN.parent / "v1" / "nested.safetensors").read_bytes()
    keys = {"general.alignment": 32, "rate": 0.5, "texts": ["a", "bc"], "lists": [[1], [2, 3]]}
    arrays = {"a": np.ones((2, 3), "f2"), "b": (np.ones((2, 18), "u1"), GGMLQuantizationType.Q4_0)}
    with tempfile.TemporaryDirectory() as folder:
        yield write_arrays(Path(folder, "a.gguf"), "any", keys, arrays).read_bytes()


def run(kind, count):
    files = [path.read_bytes() for path in sorted(GOLDEN.iterdir())]
    files, outcomes = files if kind == "pytorch" else list(other_files()), Counter()
    nove.load(io.BytesIO(files[0]))
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + MORE_MEMORY,) * 2)
    signal.signal(signal.SIGVTALRM, lambda *_: sys.exit("It took too long."))
    warnings.simplefilter("error")
    for seed in range(count):
        rng = random.Random(seed)
        file = io.BytesIO(mutated_file(rng.choice(files), rng))
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
        try:
            if seed % 2:
                nove.load(file)
            else:
                source = nove.store.open_source(file)
                source.verify(source)
                assert all(source.read(name).shape == source.info(name).shape for name in source)
            outcomes["values"] += 1
        except nove.StoreError as error:
            assert "The stream" in str(error) and len(str(error)) < 2000, error
            outcomes["errors"] += 1
        except BaseException as error:
            error.add_note(f"With the seed {seed}.")
            raise
    print(outcomes["values"], outcomes["errors"])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("kind", "count"), [("pytorch", COUNT), ("others", COUNT // 5)])
def test_mutations_give_values_or_clear_errors(kind, count):
    command = [sys.executable, "-m", "tests.store.formats.test_mutations", kind, str(count)]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[3])
    values, errors = map(int, output.split())
    assert values + errors == count and min(values, errors) > count // 50


if __name__ == "__main__":
    run(sys.argv[1], int(sys.argv[2]))
