import json
import shutil

import pytest

import nove
from nove import nn
from nove.data import DataLoader, TensorDataset
from nove.train import Accuracy, Callback


def train(folder, lr, callbacks=(), warm=False, **config):
    nove.manual_seed(0)
    x, model = nove.randn(16, 2), nn.Linear(2, 2)
    loader = DataLoader(TensorDataset(x, (x[:, 0] > 0).long()), 8)
    optimizer = nove.optim.SGD(model.parameters(), lr=lr)
    options = {"metrics": [Accuracy()], "callbacks": callbacks, "config": config, "progress": False}
    if warm:
        options["scheduler"] = nove.optim.lr_scheduler.LinearLR(optimizer, 0.01)
    trainer = nove.Trainer(model, optimizer, nn.CrossEntropyLoss(), folder=folder, **options)
    return trainer.fit(loader, loader, epochs=2)


def test_runs_are_ranked_with_what_differs(command, tmp_path):
    train(tmp_path / "slow", 0.01, seed=0, data={"name": "1e3\x1b[2J"})
    history = train(tmp_path / "more/fast", 0.5, seed=0, data={"name": "数据"})
    (tmp_path / "latest").symlink_to(tmp_path / "slow")
    fast, slow = command("runs", tmp_path, "--json")[1]
    assert (fast["name"], fast["best"], fast["step"]) == ("more/fast", "val_loss", 4)
    assert fast["metrics"]["val_loss"] == history[-1]["val_loss"]
    assert fast["checkpoint"].endswith("step-00000004") and fast["seconds"] > 0
    assert slow["differs"] == {"data.name": "1e3\x1b[2J", "optimizer.0.lr": 0.01}
    header, first, second = command("runs", tmp_path)[1].splitlines()
    assert header.split()[-4:] == ["val_loss", "val_accuracy", "data.name", "optimizer.0.lr"]
    assert second.split()[-2:] == [r"1e3\x1b[2J", "0.01"]
    assert first.rindex("0.5") + 2 == header.index("optimizer")  # two wide characters
    worst = command("runs", tmp_path, "--best", "loss", "--mode", "max", "--json")[1]
    assert [(each["name"], each["step"]) for each in worst] == [("slow", 2), ("more/fast", 2)]
    assert "They have: loss, accuracy" in command("runs", tmp_path, "--best", "f1")[1]
    assert "They have: loss, accuracy" in command("runs", tmp_path, "--best", "lr")[1]
    named = command("runs", tmp_path / "latest", tmp_path / "slow", "--json")[1]
    assert [each["name"] for each in named] == ["slow"]


def test_settings_read_as_the_script_gave_them(command, tmp_path):
    for name, lr, note, near in ("a", 0.1 * 3, "", 1 + 1e-9), ("b", 0.1, "x", 1.0):
        train(tmp_path / name, lr, warm=True, out=f"runs/{name}/", time=note, near=near)
    header, *lines = (line.split()[-3:] for line in command("runs", tmp_path)[1].splitlines())
    assert header == ["config.time", "near", "optimizer.0.lr"]
    assert sorted(lines) == [['""', "1.000000001", "0.3"], ["x", "1.0", "0.1"]]
    assert "out" not in command("runs", tmp_path, "--json")[1][0]["differs"]


def test_a_run_of_another_kind_leaves_the_rest_ranked(command, tmp_path):
    runs = {"a": {}, "b": {"loss": 0.1}, "c": {"val_loss": 2}, "d": {"val_loss": 1}}
    for name, metrics in runs.items():
        (tmp_path / name).mkdir()
        row = {"kind": "epoch", "step": 1, "epoch": 1, **metrics}
        (tmp_path / name / "log.jsonl").write_text(json.dumps(row) + "\n")
    assert [each["name"] for each in command("runs", tmp_path, "--json")[1]] == list("dcba")


def test_a_narrow_terminal_gets_the_table_in_parts(command, run_folder, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    piped = command("runs", run_folder)[1].splitlines()
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    parts = [part.splitlines() for part in command("runs", run_folder)[1].split("\n\n")]
    assert len(piped) == len(parts) == 2
    assert all(len(line) <= 30 and line.startswith("run ") for part in parts for line in part)
    assert [word for _, line in parts for word in line.split()[1:]] == piped[1].split()[1:]


def test_old_plain_and_damaged_runs(command, run_folder, tmp_path):
    train(old := tmp_path / "old", 0.1)
    for name in "run.json", "timing.jsonl":
        (old / name).unlink()
    (old / "step-00000004/manifest.json").write_text("{")
    (tmp_path / "unreadable/log.jsonl").mkdir(parents=True)
    old, plain, unreadable = command("runs", tmp_path, "--json")[1]
    assert (plain["step"], plain["steps"], plain["metrics"]) == (2, 3, {"loss": 0.2})
    assert (old["step"], old["checkpoint"], old["seconds"]) == (4, None, None)
    assert "manifest.json is damaged" in old["damage"][0] and unreadable["damage"]
    code, text = command("runs", tmp_path)
    assert (code, text.count("nove: warning"), "by" in text.split()) == (0, 2, True)


def test_a_live_run(command, tmp_path):
    seen = []

    class Watcher(Callback):
        def on_step_end(self, trainer, row):
            seen.append((command("runs", tmp_path)[0], command("runs", tmp_path, "--json")[1][0]))

    train(tmp_path, 0.1, [Watcher()])
    assert [(code, each["step"]) for code, each in seen] == [(0, None), (0, 1), (0, 2), (0, 2)]
    assert (seen[1][1]["best"], list(seen[1][1]["metrics"])) == (None, ["loss"])
    assert 0 < seen[1][1]["seconds"] < seen[2][1]["seconds"] < seen[3][1]["seconds"]


def test_remote_runs(command, run_folder, tmp_path):
    system = pytest.importorskip("fsspec").filesystem("memory")
    for name in "run10", "run2":
        system.put(str(run_folder), f"/{tmp_path.name}/{name}", recursive=True)
    runs = command("runs", f"memory://{tmp_path.name}", "--json")[1]
    assert [(each["name"], each["step"]) for each in runs] == [("run2", 2), ("run10", 2)]
    system.rm(f"/{tmp_path.name}", recursive=True)


def test_what_is_no_run(command, run_folder, tmp_path):
    (picture := tmp_path / "curves.png").write_bytes(b"PNG\n")
    assert [each["name"] for each in command("runs", picture, run_folder, "--json")[1]] == ["run"]
    shutil.rmtree(run_folder)
    assert "holds no run" in command("runs", tmp_path)[1]
    assert "No such file" in command("runs", run_folder)[1]
    for name in "inspect", "verify":
        assert "holds no files of weights and no checkpoints" in command(name, tmp_path)[1]
