import shutil

import pytest
from PIL import Image

import nove
from nove import nn
from nove.cli.plot import Plotted, draw, read_curves
from nove.data import DataLoader, TensorDataset


def test_a_trainers_log(command, tmp_path):
    model = nn.Linear(2, 1)
    loader = DataLoader(TensorDataset(nove.randn(8, 2), nove.randn(8, 1)), 2)
    optimizer = nove.optim.SGD(model.parameters(), lr=0.1)
    trainer = nove.Trainer(model, optimizer, nn.MSELoss(), folder=tmp_path, progress=False)
    trainer.fit(loader, loader, epochs=2)
    curves = read_curves(tmp_path).curves
    assert set(curves) == {"loss", "lr"}
    assert {line: len(points) for line, points in curves["loss"].items()} == {
        "each step": 8,
        "training": 2,
        "validation": 2,
    }
    assert command("plot", tmp_path)[0] == 0
    with Image.open(tmp_path / "curves.png") as image:
        assert len(image.getcolors(1 << 24)) > 10


def test_a_checkpointers_metrics(run_folder):
    curves, best_step = read_curves(run_folder)
    assert (curves["loss"]["training"], best_step) == ({1: 0.9, 2: 0.2, 3: 0.4}, 2)


def test_runs_are_overlaid_with_a_star_each(command, run_folder, tmp_path):
    other = Plotted({"loss": {"training": {1: 3, 5: 1}, "validation": {1: 2, 5: 4}}}, 1)
    figure = draw({"_old": read_curves(run_folder), r"$\oops$": other}, ["loss"])
    stars = [line for line in figure.axes[0].lines if line.get_marker() == "*"]
    assert [line.get_xydata().tolist() for line in stars] == [[[2, 0.2]], [[1, 2]]]
    assert stars[0].get_color() != stars[1].get_color()
    assert [text.get_text() for text in figure.legends[0].get_texts()][:2] == ["_old", r"$\oops$"]
    shutil.copytree(run_folder, tmp_path / r"$\oops$")
    (tmp_path / "begun").mkdir()
    (tmp_path / "begun/log.jsonl").touch()
    code, text = command("plot", tmp_path)
    assert (code, "begun is left out" in text, (tmp_path / "curves.png").exists()) == (
        0,
        True,
        True,
    )
    assert "There are: loss" in command("plot", tmp_path, "--metrics", "f1")[1]


def test_names_are_text_and_lost_values_are_gaps(command, tmp_path):
    row = '{"kind": "epoch", "step": 1, "epoch": 1, "$\\\\oops$": 1, "loss": null}\n'
    (tmp_path / "log.jsonl").write_text(row)
    assert command("plot", tmp_path / "log.jsonl", "-o", tmp_path / "a.png")[0] == 0


@pytest.mark.filterwarnings("default:Passing over damaged line 1")
def test_nothing_to_draw(command, tmp_path):
    assert command("plot", tmp_path)[0] == 2
    (tmp_path / "log.jsonl").write_text('{"kind": "step", "step": [1], "epoch": 1, "loss": 1}\n')
    assert command("plot", tmp_path)[0] == 2
