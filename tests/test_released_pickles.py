"""What a release pickled still loads, and computes what it did then."""

import json
import pickle
import zipfile
from pathlib import Path

import pytest

from tests.released import use


def rows():
    for path in sorted(Path(__file__).parent.glob("golden/*/pickles.zip")):
        with zipfile.ZipFile(path) as archive:
            for number, (making, *rest) in enumerate(json.loads(archive.read("index.json"))):
                saved = archive.read(f"{number}.pickle")
                yield pytest.param(saved, *rest, id=f"{path.parent.name} {making}")


@pytest.mark.parametrize(("saved", "using", "expected"), list(rows()))
def test_it_loads_computes_and_can_be_pickled_again(saved, using, expected):
    again = pickle.dumps(pickle.loads(saved))
    expected = [pytest.approx(x, 1e-4, 2e-5) if type(x) is float else x for x in expected]
    for each in saved, again:
        assert use(using, pickle.loads(each)) == expected
