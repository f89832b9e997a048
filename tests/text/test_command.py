import io
import json
import os
import signal
import subprocess
import sys

import pytest

from nove.cli.main import main
from nove.text import Pipeline
from tests.text import small


@pytest.fixture
def model(tmp_path):
    return str(small.folder(tmp_path / "model"))


def type_in(monkeypatch, data):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data), "utf-8"))


def test_generate_with_an_adapter(model, tmp_path, capsys, monkeypatch):
    adapter = small.adapter(tmp_path / "adapter", 1)
    expected = Pipeline(model, lora=[(adapter, 0.5)]).generate("the cat", seed=3, max_tokens=20)
    assert expected.tokens != Pipeline(model).generate("the cat", seed=3, max_tokens=20).tokens
    flags = ["--lora", f"{adapter}:5e-1", "--seed", "3", "--max-tokens", "20"]
    assert main(["generate", model, "the cat", *flags]) == 0
    out, err = capsys.readouterr()
    assert out == expected.text + "\n"
    assert "seed 3" in err
    type_in(monkeypatch, b"\xef\xbb\xbfthe cat")
    assert main(["generate", model, "-", "--json", *flags]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["tokens"], report["usage"]["prompt_tokens"]) == (expected.tokens, 2)


def test_chat_keeps_the_conversation(model, capsys, monkeypatch):
    pipe = Pipeline(model, temperature=0, max_tokens=5)
    messages = [{"role": "system", "content": "be"}]
    for line in "the cat", "sat":
        messages.append({"role": "user", "content": line})
        messages.append({"role": "assistant", "content": pipe.chat(messages).text})
    type_in(monkeypatch, b"the cat\r\n\nsat\n")
    assert main(["chat", model, "--system", "be", "--temperature", "0", "--max-tokens", "5"]) == 0
    out, err = capsys.readouterr()
    assert out == f"{messages[2]['content']}\n{messages[4]['content']}\n"
    assert "cut short by --max-tokens" in err


@pytest.mark.slow
def test_pasted_lines_are_one_message(model):
    if "GNU" not in pytest.importorskip("readline").__doc__:
        pytest.skip("needs GNU readline")
    ours, theirs = os.openpty()
    chat = [sys.executable, "-m", "nove", "chat", model, "--temperature", "0", "--max-tokens", "1"]
    terminal = {"stdin": theirs, "stdout": theirs, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen(chat, stderr=subprocess.PIPE, **terminal) as process:
        os.close(theirs)
        with open(ours, "r+b", buffering=0) as screen:
            for keys in b"\x1b[200~the\rcat\x1b[201~\r", b"\x04":
                shown = b""
                while not shown.endswith(b"> "):
                    shown += screen.read(1)
                assert b"\x1b[?2004h" in shown  # asks the terminal to bracket what is pasted
                screen.write(keys)
            assert process.communicate(timeout=60)[1].count(b"cut short") == 1


def test_chat_refuses_input_that_is_not_text(model, capsys, monkeypatch):
    type_in(monkeypatch, b"\xff\n")
    assert main(["chat", model]) == 2
    assert "cannot be read as text" in capsys.readouterr().err


def test_a_schema_file(model, tmp_path, capsys):
    (tmp_path / "schema.json").write_text('{"enum": ["é"]}', "utf-8-sig")
    assert main(["generate", model, "a", "--json-schema", str(tmp_path / "schema.json")]) == 0
    assert json.loads(capsys.readouterr().out) == "é"


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ([""], "empty"),
        (["a", "--top-p", "2"], "top_p"),
        (["a", "--lora", "none"], "none"),
        (["a", "--quant-layers", "1"], "needs quant"),
    ],
)
def test_bad_input_gives_one_line(model, capsys, arguments, why):
    assert main(["generate", model, *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert why in line


def test_ctrl_c_in_a_terminal_stops_the_answer_and_keeps_what_was_said(model, capsys, monkeypatch):
    lines, turns, stream = iter(["the cat", None, "sat"]), [], Pipeline.stream

    def typed(_):
        if (line := next(lines, EOFError)) is None or line is EOFError:
            raise line or KeyboardInterrupt
        return line

    def interrupted(pipe, messages, **options):
        turns.append(messages)
        if len(turns) == 1:
            hook = pipe.model._vocabulary_layers()[1].register_forward_hook(
                lambda *_: (hook.remove(), signal.raise_signal(signal.SIGINT))[1]
            )
        return stream(pipe, messages, **options)

    type_in(monkeypatch, b"")
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("builtins.input", typed)
    monkeypatch.setattr(Pipeline, "stream", interrupted)
    assert main(["chat", model, "--temperature", "0", "--max-tokens", "5"]) == 0
    out, err = capsys.readouterr()
    assert "[stopped]" in err and "Ctrl-D ends" in err
    pipe, (question, start, _) = Pipeline(model, temperature=0, max_tokens=5), turns[1]
    assert start["content"] == next(pipe.stream([question])) != pipe.chat([question]).text
    assert out == f"{start['content']}{pipe.chat(turns[1]).text}\n"
