import subprocess
import sys

import pytest

import nove

NOVE = [sys.executable, "-m", "nove"]


@pytest.mark.parametrize(
    "arguments", [[], ["polish"], ["inspect"], ["inspect", "absent"], ["inspect", __file__]]
)
def test_an_error_is_one_line_and_exit_code_2(arguments):
    result = subprocess.run([*NOVE, *arguments], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("nove: ")
    assert result.stderr.count("\n") == 1


def test_the_version_is_the_packages():
    printed = subprocess.check_output([*NOVE, "--version"], text=True)
    assert printed == f"nove {nove.__version__}\n"


def test_a_closed_pipe_is_no_error(tmp_path):
    nove.save({f"tensor{n}": nove.ones(1) for n in range(9000)}, tmp_path / "many.safetensors")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*NOVE, "inspect", tmp_path, "--json"], **pipes) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert process.stderr.read() == b""


def test_control_characters_are_escaped(command, tmp_path):
    first, second = tmp_path / "a\x1b[2J.safetensors", tmp_path / "b.safetensors"
    nove.save({"red\x1b[31m\r.line\n": nove.ones(1)}, first)
    nove.save({}, second)
    calls = ["inspect", first], ["verify", first], ["diff", first, second], ["inspect", f"{first}x"]
    for call in calls:
        text = command(*call)[1]
        assert "\\x1b" in text
        assert text.replace("\n", "").isprintable()


def test_names_outside_the_terminals_encoding_are_escaped(tmp_path, monkeypatch):
    nove.save({"caf\xe9": nove.ones(1)}, tmp_path / "a.safetensors")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert b"caf\\xe9" in subprocess.check_output([*NOVE, "inspect", tmp_path])
