"""Files that release 46ab3bb wrote or accepted still open, and mean the same. Never rewrite one to pass."""

import json
import pickle
import shutil
from pathlib import Path

import msgspec
import pytest

from moorage import Scheduler, __version__, sim
from moorage.scenario import Scenario
from moorage.testing.golden import Golden
from tests.release.surface import TRACE, key_paths, run

RELEASE = Path(__file__).with_name("46ab3bb")
RELEASED_VERSION = "0.1.0"


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_configuration():
    queues = {queue.path: queue for queue in Scheduler(RELEASE / "configuration.yaml").queues()}
    assert (queues["root.research"].max["cpu"], queues["root.production"].guaranteed["cpu"]) == (96, 32)


def test_a_scenario_decides_as_its_golden_trace_says():
    golden = Golden(RELEASE / "golden-trace.json")
    golden.record("all", Scenario.load(RELEASE / "scenario.yaml").run())
    assert golden.verdict() is None


def test_a_recording_replays_and_serves_as_a_workload():
    replayed = json.loads(run(RELEASE, "replay recording.jsonl --json"))
    released = json.loads((RELEASE / "recording-trace.json").read_text())
    assert [{key: now.get(key) for key in was} for was, now in zip(released, replayed, strict=True)] == released
    assert "default/fits" in [job.name for job in sim.read_workload(RELEASE / "recording.jsonl")]


@pytest.mark.skipif(__version__ != RELEASED_VERSION, reason="a kept run is reused only by the version that made it")
def test_kept_runs_are_reused(tmp_path):
    kept = shutil.copytree(RELEASE / "kept-runs", tmp_path / "runs")
    before = {path: path.stat().st_ino for path in kept.iterdir()}
    output = run(RELEASE, f"compare {TRACE} --policy best-fit,fgd --seeds 1 --workers 1 --resume {kept} --json")
    assert json.loads(output)["version"] == 1
    assert {path: path.stat().st_ino for path in kept.iterdir()} == before


def test_a_result_decodes_and_encodes_again():
    text = (RELEASE / "result.json").read_text()
    again = json.loads(msgspec.json.encode(msgspec.json.decode(text, type=sim.Result)))
    assert key_paths(json.loads(text)) <= key_paths(again)
    assert again["placed"] == json.loads(text)["placed"] > 0


def test_a_decisions_file_is_written_with_the_same_values(tmp_path):
    run(RELEASE, f"simulate {TRACE} --decisions {tmp_path / 'decisions.jsonl'} --json")
    released, written = (json_lines(folder / "decisions.jsonl") for folder in (RELEASE, tmp_path))
    for was, now in zip(released, written, strict=True):
        assert was.keys() <= now.keys()
        # A reason is a sentence for people, and may be reworded.
        assert {key: now[key] for key in was} | {"reason": None} == was | {"reason": None}


def test_a_pickled_decision():
    decision = pickle.loads((RELEASE / "decision.pickle").read_bytes())
    assert (decision.kind, decision.key, decision.app, decision.node) == ("release", "trial-2", "sweep", "n1")
    assert (decision.termination, decision.needs_confirm, decision.time) == ("PREEMPTED_BY_SCHEDULER", True, 31)
