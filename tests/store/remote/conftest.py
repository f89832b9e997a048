import tempfile

import fsspec
import pytest

from nove.store.remote import client


@pytest.fixture(autouse=True)
def quick_and_apart(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setattr(client, "PAUSES", (0, 0, 0, 0))


@pytest.fixture
def memory(monkeypatch):
    system = fsspec.filesystem("memory")
    monkeypatch.setattr(type(system), "store", {})
    monkeypatch.setattr(type(system), "pseudo_dirs", [""])
    return system
