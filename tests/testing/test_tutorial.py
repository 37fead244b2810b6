"""Follows docs/tutorial.md: writes its files, runs its commands, and expects what it shows."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"
BLOCK = re.compile(r'^```(?:python title="(?P<file>.+?)"|console)\n(?P<text>.*?)^```', re.MULTILINE | re.DOTALL)


def test_the_tutorial_runs_as_written(tmp_path):
    environment = {**os.environ, "PYTEST_PLUGINS": "pytest_moorage", "COLUMNS": "200"}
    commands = []
    for block in BLOCK.finditer(TUTORIAL.read_text()):
        if block["file"]:
            (tmp_path / block["file"]).write_text(block["text"])
            continue
        for session in re.split(r"^\$ ", block["text"], flags=re.MULTILINE)[1:]:
            command, *shown = session.splitlines()
            arguments = [sys.executable, "-m", *shlex.split(command)]
            result = subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True, text=True)
            parts = [re.escape(part) for line in shown for part in line.split("...") if part]
            assert re.search(".*".join(parts), result.stdout, re.DOTALL), f"{command}\n{result.stdout}{result.stderr}"
            assert result.returncode == ("failed" in session.lower())
            commands.append(command.split()[:2])
    assert {tuple(each) for each in commands} == {("moorage", "check"), ("moorage", "simulate"), ("pytest", "-q")}
