"""What every command owes its user: statuses, JSON on failure, and no lost file."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from fracdsl.cli import COMMANDS, run


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def answer(capsys, *arguments):
    status = run([*arguments, "--json"])
    return status, json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command, capsys):
    assert run([command, "--help"]) == 0
    assert "--json" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        ("check nowhere.frac", "nowhere.frac"),
        ("check alzheimers", "'alzheimer'"),
        ("check .", "directory"),
        ("chek sir", "chek"),
        ("check sir --what", "--what"),
        ("check sir --set beta", "NAME=VALUE"),
        ("check sir --set gama=1", "'gamma'"),
        ("check sir --set N=1", "defined from"),
        ("check sir --set S=1", "S(0)"),
        ("check sir --set beta=inf", "beta"),
        ("check sir --set alpha=0", "alpha"),
        ("check sir --until 0", "[0, 0]"),
        ("solve sir --at 101", "101"),
        ("solve sir --at 1 --points 5", "not both"),
        ("solve sir --plot figure.doc", ".png"),
        ("solve sir -o absent/table.csv", "folder"),
        ("solve sir -o same.png --plot same.png", "two outputs"),
        ("examples sri", "sri"),
    ],
)
def test_bad_input_is_named_in_json(arguments, word, capsys):
    status, found = answer(capsys, *arguments.split())
    assert status == 2 and any(word in f"{d['message']} {d['hint']}" for d in found["diagnostics"])
    assert not list(Path().iterdir())


def test_settings_are_numbers_of_the_language(capsys):
    status, found = answer(capsys, "check", "sir", "--set", "gamma=1/8", "--until", "2*pi")
    assert (status, found["parameters"]["gamma"], found["interval"][1]) == (0, 0.125, pytest.approx(6.283185307))


def test_a_fault_is_shown_where_it_stands(capsys):
    Path("m.frac").write_text("gamma = 1\nI' = -gama*I\n")
    assert run(["check", "m.frac"]) == 2
    assert capsys.readouterr().err.splitlines() == [
        "error[unknown-name]: 'gama' is not defined",
        "  m.frac:2:7",
        "  2 │ I' = -gama*I",
        "    │       ^^^^",
        "  hint: did you mean 'gamma'?",
    ]


def test_no_file_is_lost():
    Path("m.frac").write_text("y' = y^2; y(0) = 1")
    Path("link.csv").symlink_to("m.frac")
    Path("kept.csv").write_text("earlier")
    assert run(["solve", "m.frac", "--until", "0.5", "-o", "link.csv"]) == 2
    assert run(["solve", "m.frac", "--until", "5", "-o", "kept.csv"]) == 1
    assert (Path("m.frac").read_text(), Path("kept.csv").read_text()) == ("y' = y^2; y(0) = 1", "earlier")


def test_check_loads_nothing_heavy():
    script = "import sys; from fracdsl.cli import run; run(['check', 'sir']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "sympy" in loaded and not {"torch", "numba", "matplotlib", "pandas", "scipy"} & set(loaded)
