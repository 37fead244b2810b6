import json

import pytest

from moorage.config import load_config
from moorage.kube.api.objects import decode
from moorage.kube.live.recorder import Recorder
from moorage.kube.recording import shadow
from moorage.kube.recording.session import ClusterOptions
from tests.cli.in_process import moorage
from tests.kube.build import node, pod

PREEMPTED = {"conditions": [{"type": "DisruptionTarget", "reason": "PreemptionByScheduler"}]}
CAPPED = {"queues": [{"name": "default", "resources": {"max": {"cpu": 1}}}], "dialect": "kubernetes"}


@pytest.fixture
def judge(tmp_path):
    """Each step is an object or a time. The verdicts of the run must be those of its replay."""

    def judge(listed, *steps, config=None, name="*"):
        found, recorder = [], Recorder(tmp_path / "day.jsonl", "shadow")
        options = ClusterOptions(config and load_config(config), (), name)
        recorder.begin(options, config and json.dumps(config))
        objects = list(map(decode, listed))
        session = shadow.ShadowSession(
            options, objects, 0, None, recorder.write, on_judgement=found.append, keeps_up=False
        )
        session.loaded()
        for step in steps:
            assert (session.apply(decode(step)) if isinstance(step, dict) else session.schedule(step)[0]) in (None, [])
        recorder.close()
        replayed = json.loads(moorage("replay", tmp_path / "day.jsonl", "--json").stdout)
        assert [each["verdict"] for each in replayed] == [each.verdict for each in found]
        assert len(moorage("replay", tmp_path / "day.jsonl").stdout.splitlines()) == 1 + sum(it.differs for it in found)
        return [(each.verdict, each.pod.removeprefix("default/"), each.ours) for each in found]

    return judge


def test_each_bind_is_judged_on_the_cluster_as_it_was(judge):
    nodes = [node("n1"), node("n2"), node("off", unschedulable=True)]
    binds = [pod("a", on="n2"), pod("b", on="n2"), pod("c", on="n1"), pod("d", on="off")]
    assert judge([*nodes, *(pod(name) for name in "abcd")], *binds) == [
        ("same", "a", "n2"),
        ("other_node", "b", "n1"),
        ("same", "c", "n1"),
        ("other_node", "d", "n1"),
    ]


def test_a_pod_past_its_queues_maximum_would_wait(judge):
    assert judge([node("n1"), pod("a", 2)], pod("a", 2, on="n1"), config=CAPPED) == [("would_wait", "a", None)]


def test_pods_that_are_left_waiting_are_reported_once_and_not_too_soon(judge):
    objects = [
        node("n1"),
        pod("low", 3, on="n1"),
        pod("fits-0"),
        pod("fits-1"),
        pod("urgent", 4, priority=9),
        pod("huge", 9),
    ]
    assert judge(objects, 9, pod("new", "10m"), 10, 15) == [
        ("would_start", "fits-0", "n1"),
        ("would_preempt", "urgent", "n1"),
    ]


def test_an_eviction_is_compared_with_the_victims_that_moorage_would_choose(judge):
    victims = {"low": pod("low", 4, on="n1"), "high": pod("high", 4, on="n2", priority=5)}
    objects = [node("n1"), node("n2"), *victims.values(), pod("urgent", 4, priority=9)]
    found = judge(objects, *(each | {"status": PREEMPTED} for each in victims.values()))
    assert [each[:2] for each in found] == [("same", "low"), ("would_spare", "high")]


def test_only_the_named_schedulers_pods_are_judged(judge):
    objects = [node("n1"), pod("a"), pod("b", schedulerName="other")]
    steps = pod("a", on="n1"), pod("b", on="n1", schedulerName="other")
    assert judge(objects, *steps, name="other") == [("same", "b", "n1")]


def test_a_live_shadow_skips_what_it_has_no_time_for(monkeypatch):
    monkeypatch.setattr(shadow.time, "monotonic", iter(range(0, 1000, 10)).__next__)
    found, objects = [], list(map(decode, [node("n1"), pod("a"), pod("b")]))
    options = ClusterOptions(None, (), "*")
    session = shadow.ShadowSession(options, objects, 0, None, None, on_judgement=found.append, keeps_up=True).loaded()
    monkeypatch.setattr(shadow, "TIME_SHARE", 0.1)
    for name in "ab":
        session.apply(decode(pod(name, on="n1")))
    monkeypatch.undo()
    assert [each.verdict for each in found] == ["same", "skipped"]
