import os
import sys
from pathlib import Path

import pytest

import nove
from nove import models, nn
from nove.errors import ArgumentError
from nove.utils.tensorboard import SummaryWriter

URL = "memory://bucket/run"


def adapted():
    model = nn.Sequential(nn.Linear(2, 2))
    nn.lora.attach(model, "0", rank=1)
    return model


def trainer(folder):
    model = nn.Linear(1, 1)
    return nove.Trainer(model, nove.optim.SGD(model.parameters()), nn.MSELoss(), folder=folder)


USES = {
    "store.save": lambda path: nn.Linear(1, 1).store.save(path),
    "store.load": lambda path: nn.Linear(1, 1).store.load(path),
    "store.transfer": lambda path: nn.Linear(1, 1).store.transfer(path),
    "nove.save": lambda path: nove.save(1, path),
    "nove.load": nove.load,
    "Checkpointer": lambda path: nove.Checkpointer(path, {"notes": {}}),
    "Trainer": trainer,
    "lora.save": lambda path: nn.lora.save(adapted(), path),
    "models.load": models.load,
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("use", USES)
def test_a_url_in_a_path_is_refused(use):
    with pytest.raises(ArgumentError, match="is a URL"):
        USES[use](Path(URL))
    assert os.listdir() == []


@pytest.mark.parametrize("url", [URL, f"simplecache::{URL}"])
def test_a_call_that_is_local_refuses_a_url(url):
    with pytest.raises(ArgumentError, match="only a local path"):
        SummaryWriter(url)
    assert os.listdir() == []


def test_a_url_needs_the_cloud_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(ModuleNotFoundError, match='"cloud" extra'):
        nove.save(1, URL)


def test_a_local_name_may_have_a_colon(tmp_path):
    nove.save(1, tmp_path / "memory:/bucket/run")
    nove.save(2, "at 12:30/run")
    assert (nove.load("./memory:/bucket/run"), nove.load("at 12:30/run")) == (1, 2)
    with pytest.raises(FileNotFoundError, match=URL):
        nove.load(URL)
