"""What all commands share."""

import os
import subprocess
import sys

import pytest

from moorage import sim
from moorage.cli.main import main

HEAVY = {"plotly", "pydantic", "numpy", "yaml", "re2", "asyncio", "moorage.kube", "moorage.testing", "moorage.compare"}


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)


@pytest.mark.parametrize(
    ("arguments", "unneeded"),
    [
        (["-c", "import moorage"], {"typer", "rich", "moorage.sim"}),
        (["-m", "moorage", "--help"], {"moorage.sim"}),
        (["-m", "moorage", "simulate", "--fill", "10", "--json"], {"rich"}),
    ],
    ids=["import", "help", "simulate"],
)
def test_start_up_imports_only_what_is_needed(arguments, unneeded):
    imported = {line.rpartition("|")[2].strip() for line in python("-X", "importtime", *arguments).stderr.splitlines()}
    assert "moorage._core" in imported
    assert imported & (HEAVY | unneeded) == set()


def test_a_name_that_the_output_cannot_encode_is_escaped(tmp_path):
    (tmp_path / "case.yaml").write_text("steps: [add_app: {id: 日本, queue: root.absent}]", "utf-8")
    done = python("-m", "moorage", "replay", tmp_path / "case.yaml", PYTHONIOENCODING="cp1252")
    assert r"\u65e5\u672c" in done.stdout


def test_running_out_of_memory_gives_a_message(monkeypatch, capsys):
    def exhaust(*_arguments, **_options):
        raise MemoryError

    monkeypatch.setattr(sim, "simulate", exhaust)
    with pytest.raises(SystemExit) as ended:
        main(["simulate"])
    assert (ended.value.code, *capsys.readouterr()) == (2, "", "moorage: out of memory\n")
