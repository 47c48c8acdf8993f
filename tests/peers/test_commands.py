"""Tests the option parser that all of the package's commands share."""

import subprocess

import pytest
from autoshard_torch._cli import COUNT, Parser


def make_parser(separator="-"):
    parser = Parser("as-plan", "a command", separator=separator)
    parser.add_argument("file", nargs="?")
    parser.add(f"-b --batch{separator}size", COUNT, "samples", 1)
    parser.add("--label", str, "a name")
    return parser


@pytest.mark.parametrize("separator", "-_")
@pytest.mark.parametrize("line", ["--batch-size 3", "--batch_size=3", "-b 3"])
def test_names_are_normalized_but_values_and_operands_are_not(separator, line):
    options = make_parser(separator).read([*line.split(), "--label=a-b_c", "--", "--d-e_f"])
    assert vars(options) == {"batch_size": 3, "label": "a-b_c", "file": "--d-e_f"}


@pytest.mark.parametrize("line", ["--batch=3", "-b 0", "-b 2147483648"])
def test_wrong_usage_gets_one_line(line, capsys):
    with pytest.raises(SystemExit) as stop:
        make_parser().read(line.split())
    [message] = capsys.readouterr().err.splitlines()
    assert stop.value.code == 2 and message.startswith("as-plan: ")


def test_the_version_is_that_of_the_c_commands(capsys):
    with pytest.raises(SystemExit):
        make_parser().read(["--version"])
    assert capsys.readouterr().out == subprocess.check_output(["as-plan", "--version"], text=True)
