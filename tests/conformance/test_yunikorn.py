"""Traces recorded from Apache YuniKorn core at be3bb487, and its own seven golden traces restated as scenarios."""

import json
from itertools import groupby
from pathlib import Path

import pytest

from moorage.scenario import Scenario, trace

FILES = sorted(Path(__file__).with_name("yunikorn").glob("*.jsonl"))
CASES = [json.loads(line) for file in FILES for line in file.read_text().splitlines()]


def canonical(entries):
    """Releases that follow each other have no order among themselves."""
    runs = groupby(entries, lambda entry: "terminationType" in entry)
    return [sorted(run, key=lambda entry: sorted(entry.items())) if released else list(run) for released, run in runs]


def test_every_recorded_case_is_here():
    assert len({case["name"] for case in CASES}) == 327


@pytest.mark.parametrize("full_scan", [False, True], ids=["cached", "full-scan"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_decides_as_yunikorn_did(case, full_scan):
    decisions = []
    for turn in Scenario(case).play(full_scan=full_scan):
        turn.scheduler.audit()
        decisions += turn.decisions
    assert canonical(trace(decisions)) == canonical(case["expect"])
