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


def golden(name):
    return Scenario(next(case for case in CASES if case["name"] == f"golden-{name}")).play()


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("decision-trace", [3, 3, 1, 1, 1, 1, 0, 2, 1, 0, 1]),
        ("app-ordering-fifo", [2, 1, 1]),
        ("app-ordering-fair", [2, 1, 1]),
        ("node-binpacking", [4]),
        ("node-fair", [4]),
        ("gang", [1, 1, 1]),
        ("preemption", [2, 1, 0, 1]),
    ],
)
def test_each_golden_decision_comes_at_its_step(name, counts):
    """A trace alone does not show that a successor waits for the release to be confirmed."""
    assert [len(turn.decisions) for turn in golden(name) if turn.step.name in ("schedule", "confirm")] == counts


@pytest.mark.parametrize("name", ["decision-trace", "gang", "preemption"])
def test_a_golden_release_stays_on_its_node_until_confirmed(name):
    leaving, confirmed = set(), 0
    for step, decisions, scheduler in golden(name):
        leaving |= {each.key for each in decisions if each.kind == "release"}
        present = {each.key for node in scheduler.nodes() for each in node.allocations}
        assert leaving & present == (set() if step.name == "confirm" else leaving)
        if step.name == "confirm":
            leaving, confirmed = set(), confirmed + len(leaving)
    assert confirmed > 0


def test_the_golden_ledger_after_recovery_and_failure():
    seen = {}
    for step, _, scheduler in golden("decision-trace"):
        for node in scheduler.nodes()[:1]:
            seen[step.number] = (len(node.allocations), node.free["memory"], {it.key for it in scheduler.pending()})
    before_restart, recovered, contested, before_failure, after_failure = (seen[step] for step in (19, 31, 34, 38, 40))
    assert before_restart == recovered == (7, 50, set())
    assert contested == (8, 20, {"p-recover-low"})
    assert (before_failure, after_failure) == ((8, 20, {"f-1", "f-2"}), (8, 20, set()))
