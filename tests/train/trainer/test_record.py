import argparse
import dataclasses
import shutil
import time
import types
from pathlib import Path

import numpy as np
import pytest

import nove
from nove.errors import ArgumentError
from nove.train.trainer.record import read_run
from tests.train.runs import flip
from tests.train.trainer.test_run import BATCHES, small
from tests.train.trainer.test_trainer import At, Crash, crash

GOLDEN = Path(__file__).parents[1] / "golden"


def test_a_run_records_its_config_launches_and_times(tmp_path, capsys):
    began, pause = time.time(), At(2, lambda trainer: time.sleep(0.02))
    with pytest.raises(Crash):
        small(tmp_path, config={"width": 3}, callbacks=[pause, At(5, crash)]).fit(BATCHES, steps=6)
    for _ in range(2):
        trainer = small(tmp_path, 0.2, config={"width": 4})
        trainer._shows = True
        trainer.fit(BATCHES, steps=6)
    assert capsys.readouterr().err.count("The config has changed: width: 3 -> 4") == 1

    run = read_run(tmp_path)
    assert run.config == {"width": 4}
    assert run.settings.items() > {"optimizer": "SGD", "optimizer.0.lr": 0.2, "steps": 6}.items()
    assert [launch["step"] for launch in run.launches] == [0, 4]
    assert run.launches[0]["versions"]["nove"] == nove.__version__
    assert [not timing for timing in run.timings] == [row["kind"] == "edit" for row in run.rows]
    timings = list(filter(None, run.timings))
    times = [began, *(timing["time"] for timing in timings), time.time()]
    assert times == sorted(times) and len(timings) == 9
    first, second, epoch = timings[:3]
    assert epoch["seconds"] >= 0.02
    assert epoch["samples_per_second"] == pytest.approx(4 / (first["seconds"] + second["seconds"]))
    assert len((tmp_path / "timing.jsonl").read_text().splitlines()) == 9


def test_a_config_as_scripts_have_it(tmp_path):
    @dataclasses.dataclass
    class Shape:
        sizes: tuple

    given = argparse.Namespace(
        data=Path("a/b"),
        shape=Shape((np.int64(2), 3)),
        limit=float("inf"),
        loss=nove.nn.MSELoss,
        dtype=nove.float16,
        other=object(),
        table=np.zeros((99, 99)),
        url="s3://key:secret@bucket/run",
    )
    small(tmp_path, config=given).fit(BATCHES)
    config = read_run(tmp_path).config
    assert "secret" not in config.pop("url")
    assert config == {
        "data": str(given.data),
        "shape": {"sizes": [2, 3]},
        "limit": "inf",
        "loss": "MSELoss",
        "dtype": str(nove.float16),
        "other": "object",
        "table": "ndarray of shape (99, 99)",
    }
    endless = {}
    endless["self"] = endless
    for config in "lr=3", endless, {"data": ["a word " * 200] * 1000}:
        with pytest.raises(ArgumentError, match="config"):
            small(None, config=config)


def test_a_run_with_no_record_or_a_damaged_one(tmp_path):
    old = read_run(GOLDEN / "v1-fit")
    assert (old.config, old.launches, old.timings) == ({}, [], [{}] * 7)
    small(tmp_path, config={"a": 1}).fit(BATCHES)
    flip(tmp_path / "run.json", 30)
    with pytest.warns(UserWarning, match=r"run\.json is damaged"):
        small(tmp_path, config={"a": 1}).fit(BATCHES, epochs=2)
    assert read_run(tmp_path).config == {"a": 1}


def by_steps(folder, crash_at=None):
    """The script of `golden/steps-2`, which crashed at step 6."""
    options = {"ema": 0.5, "trainable_only": True, "config": {"name": "golden"}, "keep": 1}
    trainer = small(folder, callbacks=[At(crash_at, crash)], **options)
    loader = nove.data.DataLoader(BATCHES, None, shuffle=True)
    trainer.fit(loader, BATCHES, steps=3)
    return [trainer.evaluate(BATCHES), *trainer.fit(loader, BATCHES, steps=8, validate_every=5)]


@pytest.mark.filterwarnings("ignore:.*CPU thread")
def test_a_stored_run_by_steps_goes_on(tmp_path):
    shutil.copytree(GOLDEN / "steps-2", tmp_path, dirs_exist_ok=True)
    assert by_steps(tmp_path, crash_at=5) == [pytest.approx(r, rel=1e-4) for r in by_steps(None)]
    run = read_run(tmp_path)
    assert [launch["step"] for launch in run.launches] == [0, 5]
    assert run.config == {"name": "golden"} and all(run.timings)


def test_a_config_keeps_no_credential(tmp_path):
    class Dotted(dict):
        __getattr__ = dict.__getitem__

    public = {"eos_token": "</s>", "sort_key": "length", "use_auth_token": True, "hf_token": None}
    hub = types.SimpleNamespace(token="a", WANDB_API_KEY="b", db_password="c")
    small(tmp_path, config=Dotted(public, hub=hub)).fit(BATCHES)
    assert read_run(tmp_path).config == public | {"hub": dict.fromkeys(vars(hub), "***")}
