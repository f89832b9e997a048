"""Signals, other threads and a live writer, each at the worst instant."""

import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import safetensors

from nove import Checkpointer, nn
from nove.cli.main import main
from nove.store.files import layout
from nove.store.files import reader as files
from nove.train.checkpoint import writer
from tests.train.runs import steps_in

LINES = os.environ.get("NOVE_SWEEP_LINES", "12")
"""How many lines of each case get each signal, or "all", which takes about ten minutes."""


def test_a_signal_at_any_line_hangs_nothing_and_damages_nothing(tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "tests.train.checkpoint.sweep", tmp_path, LINES],
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    counts = re.findall(r"(\d+) signals over (\d+) lines", result.stdout)
    assert len(counts) == 6
    assert all(int(sent) > int(lines if LINES == "all" else LINES) for sent, lines in counts)


def test_ctrl_c_as_a_background_save_starts_does_not_orphan_it(tmp_path, monkeypatch):
    start, write, go = threading.Thread.start, writer.write, threading.Event()

    def start_and_interrupt(thread):
        start(thread)
        signal.raise_signal(signal.SIGINT)

    def late(stage, files):
        go.wait(60)
        write(stage, files)

    monkeypatch.setattr(writer, "write", late)
    with Checkpointer(tmp_path, {"notes": {}}) as checkpoints:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(threading.Thread, "start", start_and_interrupt)
            checkpoints.save(1, wait=False)
        go.set()
        checkpoints.wait()
        assert steps_in(tmp_path) == [1]


def test_a_save_inside_the_lock_while_another_thread_restores(tmp_path, monkeypatch):
    model, opening, steps = nn.Linear(2, 2), threading.Event(), []
    reader, open_file = Checkpointer(tmp_path, {"model": nn.Linear(2, 2)}), files.open_file
    other = threading.Thread(target=lambda: steps.append(reader.restore()), daemon=True)
    monkeypatch.setattr(files, "open_file", lambda file: (open_file(file), opening.set())[0])
    with Checkpointer(tmp_path, {"model": model}, keep=1) as checkpoints:
        checkpoints.save(1)
        with model.store.lock():
            other.start()
            assert opening.wait(60)
            checkpoints.save(2)
    other.join(60)
    assert steps == [1]


@pytest.mark.parametrize("step", [2, 3], ids=["replaced", "pruned"])
@pytest.mark.parametrize("reader", ["restore", "verify", "inspect", "diff"])
@pytest.mark.parametrize(
    ("owner", "name"), [(layout, "read_manifest"), (files, "open_path")], ids=["list", "open"]
)
def test_a_reader_that_a_writer_overtakes_begins_again(
    tmp_path, monkeypatch, owner, name, reader, step
):
    notes, model, real = {"saves": 1}, nn.Linear(2, 2), getattr(owner, name)

    def save_first(*arguments):
        monkeypatch.undo()
        notes["saves"] += 1
        checkpoints.save(step)
        return real(*arguments)

    with Checkpointer(tmp_path, {"model": model, "notes": notes}, keep=1) as checkpoints:
        checkpoints.save(2)
        monkeypatch.setattr(owner, name, save_first)
        if reader == "restore":
            state = {"model": model, "notes": {}}
            assert Checkpointer(tmp_path, state).restore() == step and state["notes"] == notes
        else:
            assert main([reader, *[str(tmp_path)] * (1 + (reader == "diff"))]) == 0
    assert notes["saves"] == 2


def test_two_threads_cannot_save_with_one_checkpointer_at_once(tmp_path, monkeypatch):
    errors, write = [], writer.write

    def intrude(stage, files):
        monkeypatch.undo()
        with ThreadPoolExecutor() as pool:
            errors.append(pool.submit(checkpoints.save, 2, wait=False).exception(60))
        write(stage, files)

    monkeypatch.setattr(writer, "write", intrude)
    with Checkpointer(tmp_path, {"notes": {}}) as checkpoints:
        checkpoints.save(1)
        checkpoints.save(3)
    assert "one thread at a time" in str(errors[0]) and steps_in(tmp_path) == [1, 3]


def test_ctrl_c_does_not_part_an_adapter_from_its_config(tmp_path, monkeypatch):
    model, real = nn.Sequential(nn.Linear(2, 2)), safetensors.serialize_file
    nn.lora.attach(model, "0", rank=1)

    def interrupted(*arguments, **keywords):
        signal.raise_signal(signal.SIGINT)
        return real(*arguments, **keywords)

    monkeypatch.setattr(safetensors, "serialize_file", interrupted)
    with pytest.raises(KeyboardInterrupt):
        nn.lora.save(model, tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["adapter_config.json", "adapter_model.safetensors"]
