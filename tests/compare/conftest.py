import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent

import pytest

from moorage import sim


@pytest.fixture
def examples():
    return Path(__file__).parents[2] / "examples"


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text), encoding="utf-8")
        return path

    return write


@pytest.fixture
def small():
    """Nodes and jobs that fill in a moment, and differently under each seed."""
    return sim.generate_nodes()[::8], sim.generate_workload(1, jobs=60)


@pytest.fixture
def two_part_plugin(write):
    """A plugin file that imports a package beside it, whose state would leak if runs shared it."""
    write("mine/taste/__init__.py", "")
    write("mine/taste/turns.py", "import itertools\nTURNS = itertools.count()\n")
    return write(
        "mine/rotate.py",
        """
        from moorage import Plugin
        from taste.turns import TURNS

        class Rotate(Plugin):
            def score(self, ask, node):
                return next(TURNS) * 37 % 101
        """,
    )


@pytest.fixture
def command(tmp_path):
    def command(*arguments):
        line = [sys.executable, "-m", "moorage", "compare", *map(str, arguments)]
        return subprocess.run(line, capture_output=True, encoding="utf-8", check=False, timeout=300, cwd=tmp_path)

    return command


@pytest.fixture(scope="session")
def eventually():
    def eventually(condition):
        deadline = time.monotonic() + 120
        while not (found := condition()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.05)
        return found

    return eventually
