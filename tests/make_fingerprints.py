"""Write tests/fingerprints.txt from PyTorch's results: `make fingerprints`."""

import importlib
import re

from tests.fingerprints import COMPUTATIONS, FILE, as_line, differences, fingerprint, recorded_lines

USERS = re.compile(r"^from tests\.[\w.]*(fingerprints|_table) import", re.MULTILINE)


def current_lines():
    """A recorded line stays while it is within rounding, so that all machines give one file."""
    import torch

    for path in FILE.parent.rglob("test_*.py"):
        if USERS.search(path.read_text("utf-8")):
            importlib.import_module(
                ".".join(path.relative_to(FILE.parents[1]).with_suffix("").parts)
            )
    lines = {}
    for key, computation in sorted(COMPUTATIONS.items()):
        found, line = fingerprint(computation(torch)), recorded_lines().get(key)
        lines[key] = line if line and not differences(*found, line) else as_line(*found)
    return lines


if __name__ == "__main__":
    FILE.write_text("".join(f"{key} {line}\n" for key, line in current_lines().items()), "utf-8")
