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


def test_a_diverged_run_does_not_flatten_the_others():
    good = Plotted({"loss": {"training": {1: 1.0, 2: 0.5}}}, 2)
    bad = Plotted({"loss": {"each step": {1: 1.0, 2: 1e30, 3: float("nan")}}}, None)
    figure = draw({"good": good, "bad": bad}, ["loss"])
    assert figure.axes[0].get_ylim() == pytest.approx((0.475, 1.025))
    assert figure.legends[0].get_texts()[1].get_text() == "bad (diverged)"
    assert draw({"bad": bad}, ["loss"]).axes[0].get_ylim()[1] > 1e30


def test_a_run_of_one_epoch_has_a_line_of_its_steps_means():
    steps = {step: float(step) for step in range(1, 201)}
    run = Plotted(
        {"loss": {"each step": steps, "training": {6: 3.5}}, "f1": {"training": {6: 1}}}, 6
    )
    loss, f1 = draw({"a": run, "b": run}, ["loss", "f1"]).axes
    line, star = (each.get_xydata().tolist() for each in loss.lines[:2])
    assert (line[:3], line[-1], star) == ([[4, 2.5], [6, 5.5], [10, 8.5]], [200, 199.5], [[6, 5.5]])
    assert f1.get_xlim() == loss.get_xlim()


def test_which_curves_are_drawn(command, model, tmp_path, monkeypatch):
    with nove.Checkpointer(tmp_path, {"model": model}) as checkpoints:
        for step in 1, 2:
            checkpoints.save(step, {"train_loss": step, "val_loss": 3 * step, "lr": 0.1})
    figures = []
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig", lambda own, *_, **__: figures.append(own)
    )

    def drawn(*options):
        assert command("plot", tmp_path, *options)[0] == 0
        return {a.get_title(): [e.get_ydata()[0] for e in a.lines] for a in figures[-1].axes}

    assert drawn() == {"loss": [1, 3]}
    assert drawn("--metrics", "val_loss", "lr") == {"val_loss": [3], "lr": [0.1]}


def test_names_are_text_and_lost_values_are_gaps(command, tmp_path):
    row = '{"kind": "epoch", "step": 1, "epoch": 1, "$\\\\oops$": 1, "loss": null}\n'
    (tmp_path / "log.jsonl").write_text(row)
    assert command("plot", tmp_path / "log.jsonl", "-o", tmp_path / "a.png")[0] == 0


@pytest.mark.filterwarnings("default:Passing over damaged line 1")
def test_nothing_to_draw(command, tmp_path):
    assert command("plot", tmp_path)[0] == 2
    (tmp_path / "log.jsonl").write_text('{"kind": "step", "step": [1], "epoch": 1, "loss": 1}\n')
    assert command("plot", tmp_path)[0] == 2
