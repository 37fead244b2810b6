import json
from functools import partial
from pathlib import Path

import pytest

from moorage import sim
from tests.cli.in_process import moorage

ROOT = Path(__file__).parents[2]


@pytest.fixture
def examples():
    return ROOT / "examples"


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def run(tmp_path, write):
    """Simulate the text of a workload. Returns the result, and the times at which each key was allocated."""

    def run(workload, nodes="name,cpu,gpu\nn1,8,2\n", **options):
        path = tmp_path / "decisions.jsonl"
        result = sim.simulate(write(nodes, "nodes.csv"), write(workload, "jobs.csv"), decisions=path, **options)
        assert result.submitted == result.placed + result.rejected + result.unplaced
        starts = {}
        for line in map(json.loads, path.read_text().splitlines()):
            if line["kind"] == "allocation":
                starts.setdefault(line["key"], []).append(line["time"])
        return result, starts

    return run


@pytest.fixture
def command():
    return partial(moorage, "simulate")
