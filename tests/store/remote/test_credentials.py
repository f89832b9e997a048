import copy
import pickle
import traceback
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import nove
from nove import nn
from nove.cli.main import main
from nove.errors import ArgumentError
from nove.store.remote.credentials import redact
from tests.store.remote.watching import watch

URL = "guarded://alice:hunter2@host/run?token=hunter3"
OPTIONS = {"key": "hunter4", "headers": {"Authorization": "Bearer hunter5"}}


class Guarded(MemoryFileSystem):
    protocol = "guarded"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.rpartition("@host")[2].partition("?")[0])


fsspec.register_implementation("guarded", Guarded, clobber=True)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://bucket/a?b/c@d", "s3://bucket/a?b/c@d"),
        ("hf://org/model@main/file", "hf://org/model@main/file"),
        ("ftp://me:p@ss/w?rd@host/a", "ftp://host/a"),
        ("https://token@host:8/a?signed", "https://host:8/a"),
        ("s3:/me:secret@bucket/my run?X-Key=1&b=2", "s3:/bucket/my run"),
        ("zip://a::https://me:secret@host/b.zip?sig=1", "zip://a::https://host/b.zip"),
    ],
)
def test_what_is_shown_of_a_url(url, shown):
    assert redact(url) == shown


def fit():
    model = nn.Linear(1, 1)
    optimizer = nove.optim.SGD(model.parameters())
    options = {"folder": URL, "storage_options": OPTIONS, "tensorboard": True}
    trainer = nove.Trainer(model, optimizer, nn.MSELoss(), **options)
    trainer.fit([(nove.ones(1, 1), nove.ones(1, 1))])
    return trainer


def test_none_is_in_a_file_a_message_or_a_pickle(memory, capsys):
    fit()
    trainer = fit()
    path = trainer.model.store.save(URL, storage_options=OPTIONS)
    assert main(["inspect", URL]) == main(["verify", "--json", URL]) == 0
    for line in ["inspect", "a", URL], ["doctor", "--storage-options", str(OPTIONS)], [URL]:
        with pytest.raises(SystemExit):
            main(line)
    with pytest.raises(ArgumentError, match="not pickled"):
        pickle.dumps(trainer)
    assert copy.deepcopy(path) == path
    text = "".join(capsys.readouterr()) + repr([path, nove.store.open_source(URL)])
    assert "Restored step 1 from guarded://host/run." in text
    assert "hunter" not in text + repr(memory.cat(memory.find("run")))


@pytest.mark.parametrize(
    "kind", [OSError, PermissionError, FileNotFoundError, ValueError, KeyError]
)
def test_none_is_in_an_error_or_its_chain(memory, monkeypatch, kind):
    def fail(*_):
        try:
            raise RuntimeError(URL)
        except RuntimeError as cause:
            raise kind(f"no {URL} for {OPTIONS}, hunter2, hunter5 or hunter6") from cause

    monkeypatch.setenv("SOME_SECRET_KEY", "hunter6")
    watch(monkeypatch, ["put_file"], fail)
    for action in fit, lambda: nove.save(1, URL, storage_options=OPTIONS):
        with pytest.raises((OSError, ArgumentError), match="guarded://host/run") as raised:
            action()
        assert raised.value.__context__ is None and "hunter" not in repr(raised.value.args)
        assert "hunter" not in "".join(traceback.format_exception(raised.value))


def test_none_is_in_a_refusal():
    for use in nove.load, nove.store.average, nove.train.tensorboard.SummaryWriter:
        with pytest.raises(ArgumentError) as raised:
            use(Path(URL))
        assert "hunter" not in str(raised.value)
