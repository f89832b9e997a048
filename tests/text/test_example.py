import re
import runpy
from pathlib import Path

import pytest

from nove.text import Pipeline
from tests.text import small


def run(monkeypatch, *arguments):
    monkeypatch.setattr("sys.argv", ["lora.py", *map(str, arguments)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "lora.py"), run_name="__main__")


def test_the_lora_example_learns_and_generates_from_its_adapter(tmp_path, monkeypatch, capsys):
    model, text = small.folder(tmp_path / "model"), tmp_path / "text.txt"
    text.write_text("the cat sat on the mat, " * 100, "utf-8-sig")
    flags = ["--model", str(model), "--folder", str(tmp_path / "adapter"), "--length", "24"]
    run(monkeypatch, text, *flags)
    report, _, written = capsys.readouterr().out.partition("writes:\n\n")
    before, after = map(float, re.search(r"([\d.]+) before, ([\d.]+) after", report).groups())
    assert after < before - 1
    assert "cat" in written
    run(monkeypatch, "--folder", tmp_path / "adapter", "--predict", "the cat sat")
    assert re.search("writes:\n\nthe cat sat.+", capsys.readouterr().out, re.DOTALL)
    adapted = Pipeline(model, lora=tmp_path / "adapter")
    scores = [pipe.choose("the cat", [" sat on the mat"])[0] for pipe in (adapted, Pipeline(model))]
    assert scores[0].perplexity < scores[1].perplexity / 2


def test_it_adapts_an_rwkv_and_names_bad_input(tmp_path, monkeypatch, capsys):
    model, text = small.folder(tmp_path / "model", "rwkv"), tmp_path / "text.txt"
    text.write_text("the cat sat on the mat, " * 10)
    flags = ["--model", model, "--folder", tmp_path / "adapter", "--steps", 1, "--length"]
    run(monkeypatch, text, *flags, 4)
    assert "Saved" in capsys.readouterr().out
    for file, length, why in (tmp_path, 4, "cannot read"), (text, 0, "at least 2"):
        with pytest.raises(SystemExit):
            run(monkeypatch, file, *flags, length)
        assert why in capsys.readouterr().err
