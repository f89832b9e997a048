import os
from pathlib import Path

import pytest

import nove
from nove import models, nn
from nove.cli.main import main
from nove.errors import ArgumentError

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


@pytest.mark.parametrize("url", [URL, Path(URL), f"simplecache::{URL}"], ids=str)
@pytest.mark.parametrize("use", USES)
def test_a_url_is_refused(use, url):
    with pytest.raises(ArgumentError, match="is a URL"):
        USES[use](url)
    assert os.listdir() == []


def test_the_command_refuses_a_url(capsys):
    with nove.Checkpointer("run", {"model": nn.Linear(1, 1)}) as checkpoints:
        checkpoints.save(1, {"loss": 1})
    for line in "convert run {}", "plot run -o {}.png", "verify {}", "inspect {}", "diff run {}":
        assert main(line.format(URL).split()) == 2
        assert "is a URL" in capsys.readouterr().err
    assert os.listdir() == ["run"]


def test_a_local_name_may_have_a_colon(tmp_path):
    nove.save(1, tmp_path / "memory:/bucket/run")
    nove.save(2, "at 12:30/run")
    assert (nove.load("./memory:/bucket/run"), nove.load("at 12:30/run")) == (1, 2)
    with pytest.raises(ArgumentError, match="absolute path"):
        nove.load(URL)
