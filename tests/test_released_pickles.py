"""What a release pickled still loads, and computes what it did then."""

import contextlib
import json
import pickle
import zipfile
from pathlib import Path

import pytest

from tests.released import find, use

GOLDEN = Path(__file__).parent / "golden"
NAMES = sorted(GOLDEN.glob("*/pickled_names.tsv"))
SYNONYMS = {"nove:Tensor.__abs__": "nove:abs"}
"""Names that were one function in a release, and are two now."""


def rows():
    for path in sorted(GOLDEN.glob("*/pickles*.zip")):
        with zipfile.ZipFile(path) as archive:
            for number, (making, *rest) in enumerate(json.loads(archive.read("index.json"))):
                saved = archive.read(f"{number}.pickle")
                yield pytest.param(saved, *rest, id=f"{path.parent.name} {making}")


@pytest.mark.parametrize(("saved", "using", "expected"), list(rows()))
def test_it_loads_computes_and_can_be_pickled_again(saved, using, expected, tmp_path):
    with contextlib.chdir(tmp_path):  # a run's relative folder is fixed when it is loaded
        again = pickle.dumps(pickle.loads(saved))
    expected = [pytest.approx(x, 1e-4, 2e-5) if type(x) is float else x for x in expected]
    for number, each in enumerate([saved, again]):
        (folder := tmp_path / str(number)).mkdir()
        with contextlib.chdir(folder):
            assert use(using, pickle.loads(each)) == expected


@pytest.mark.parametrize("record", NAMES, ids=lambda path: path.parent.name)
def test_every_class_and_function_is_found_by_its_old_path(record):
    rows = [line.split("\t") for line in record.read_text("utf-8").splitlines()]
    assert len(rows) > 500
    wrong = []
    for public, module, name in rows:
        try:
            found = pickle.loads(b"\x80\x04c%s\n%s\n." % (module.encode(), name.encode()))
        except (AttributeError, ImportError):
            found = None
        if found is not find(SYNONYMS.get(public, public)):
            wrong.append(f"{module} {name} is not {public}")
    assert not wrong, "\n".join(wrong)
