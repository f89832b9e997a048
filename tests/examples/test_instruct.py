import json
import runpy
from pathlib import Path

import pytest

from nove import models
from tests.models.gguf.writing import llama_cpp
from tests.text import small

SCRIPT = Path(__file__).parents[2] / "examples" / "instruct.py"
ANSWERS = {"who sat?": "the cat", "where?": "on the café mat"}
LINES = [
    json.dumps({"messages": [{"role": "user", "content": q}, {"role": "assistant", "content": a}]})
    for q, a in ANSWERS.items()
]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    model = models.load(small.folder(tmp_path / "model"))
    model.tokenizer.chat_template = small.TEMPLATE.replace("assistant: ", "assistant:")
    models.save(model, tmp_path / "model")

    def run(*arguments):
        places = "--model", tmp_path / "model", "--folder", tmp_path / "out"
        monkeypatch.setattr("sys.argv", ["instruct.py", *map(str, (*places, *arguments))])
        runpy.run_path(str(SCRIPT), run_name="__main__")
        return capsys.readouterr().out

    return run


def train(run, folder):
    """From a file as Windows saves it, with a blank line."""
    (folder / "talk.jsonl").write_text("\r\n".join([*LINES * 10, "", ""]), "utf-8-sig")
    run(folder / "talk.jsonl", "--length", 128, "--lr", 0.01, "--gguf", "f32")


def test_it_learns_the_answers_and_gives_them_from_what_it_saved(run, tmp_path):
    train(run, tmp_path)
    for question, answer in ANSWERS.items():
        assert run("--predict", question).strip() == answer
    assert (tmp_path / "out" / "adapter" / "adapter_config.json").exists()


@pytest.mark.parity
def test_llama_cpp_gives_the_same_answers(run, tmp_path):
    train(run, tmp_path)
    for question, answer in ANSWERS.items():
        options = "--temp", 0, "-n", 40, "-t", 1, "-no-cnv", "--no-display-prompt"
        prompt = f"<s>user: {question}</s>assistant:"
        said = llama_cpp(
            "llama-completion", "-m", tmp_path / "out/model.gguf", "-p", prompt, *options
        )
        assert said.strip() == f"{answer} [end of text]"


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("{'messages': []}", "Line 2 .* double quotes"),
        ('{"prompt": "a"}', 'Line 2 .* "messages"'),
        ('{"messages": [{"role": "user", "content": "a"}]}', "Line 2 .* no answer"),
        (LINES[1], "has 2 conversations"),
    ],
)
def test_a_bad_file_is_named_with_its_line(run, tmp_path, line, why):
    (tmp_path / "talk.jsonl").write_text(f"{LINES[0]}\n{line}\n")
    with pytest.raises(SystemExit, match=why):
        run(tmp_path / "talk.jsonl")
