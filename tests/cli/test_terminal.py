import io
import json
import os
import subprocess
import sys
from pathlib import Path

import click
import pytest

from ttsim.cli import main
from ttsim.cli.terminal import Terminal


def test_text_is_never_markup_or_an_escape(capsys):
    name = "[red]a[/b]:smile:\x1b[2J\r\n\u202e"
    Terminal().line(name)
    Terminal().table([[name]])
    assert capsys.readouterr().out.splitlines() == [r"[red]a[/b]:smile:\x1b[2J\r\n\u202e"] * 2


def test_help_does_not_import_the_engine():
    line = [sys.executable, "-X", "importtime", "-m", "ttsim", "run", "--help"]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "--inputs" in result.stdout
    assert "numpy" not in result.stderr


def test_tables_have_no_trailing_spaces(capsys):
    Terminal().table([["a", "long cell"], ["bb", ""]], ["Key", "Value"])
    assert capsys.readouterr().out == "Key  Value\na    long cell\nbb\n"


def test_help_has_a_whole_line_for_each_command(command):
    lines = command("--help").stdout.partition("Commands:\n")[2].splitlines()
    assert [line.split()[0] for line in lines] == list(main.commands)
    assert not any(line.endswith("...") for line in lines)


def test_a_stray_argument_is_text_and_gets_a_hint(command):
    with pytest.raises(click.UsageError, match=r"\\x1b\[2Jx\.npy.*--inputs"):
        main(["run", "model.ttnn", "\x1b[2Jx.npy"], standalone_mode=False)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("options", [[], ["--json", "-"]])
def test_a_full_standard_output_gets_one_message(command, options):
    with Path("/dev/full").open("w") as full:
        line = [sys.executable, "-m", "ttsim", "inspect", "model.ttnn", *options]
        result = subprocess.run(line, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert result.stderr.endswith("Error: cannot print the result: No space left on device\n")
    assert "Traceback" not in result.stderr


def unread(line):
    """The status of a command whose output and errors go to a pipe that nobody reads any more."""
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        return subprocess.run([sys.executable, "-m", "ttsim", *line.split()], stdout=pipe, stderr=pipe).returncode


def test_a_closed_pipe_loses_no_file(command):
    assert unread("run model.ttnn --json run.json --output out.npz --result-file results.json") == 0
    assert json.loads(Path("run.json").read_text())["outputs"]
    assert Path("out.npz").stat().st_size and Path("results.json").stat().st_size


def test_a_closed_pipe_hides_no_failure(command):
    assert unread("inspect missing.ttnn --json facts.json") == 1
    assert json.loads(Path("facts.json").read_text())["error"]["type"] == "FormatError"


def test_json_for_a_closed_pipe_is_no_failure(command):
    assert unread("inspect model.ttnn --json -") == 0


def test_a_narrow_terminal_cuts_no_number_or_word(monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(screen := io.TextIOWrapper(io.BytesIO(), "utf-8"), "isatty", lambda: True)
    terminal = Terminal(screen)
    terminal.table([["1,070,773,184", "807,469,056", "ttnn.subtract at build.py:13"]])
    terminal.line("the largest free block has 263238592 B")
    assert screen.buffer.getvalue().decode().splitlines() == [
        "1,070,773,184  807,469,056",
        "    ttnn.subtract at",
        "    build.py:13",
        "the largest free block has",
        "263238592 B",
    ]
