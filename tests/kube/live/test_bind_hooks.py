"""On a cluster, `bind` takes the place of the Binding and `post_bind` follows it, as in kube-scheduler."""

import json
from pathlib import Path
from threading import Event

from tests.kube.live.harness import TIMEOUT, moorage, settled, until

PLUGIN = Path(__file__).with_name("binders.py")


def calls(replica, hook):
    return sorted(each["pod"].removeprefix("default/") for each in replica.logged(hook))


def test_a_plugin_binds_refuses_or_leaves_it_to_moorage(admin, plane, proxy, token, start, tmp_path):
    (access := tmp_path / "access").write_text(json.dumps([plane.port, str(plane.ca_file), token]))
    admin.node("n1")
    for action in ("itself", "raise", "refuse", "skip"):
        admin.pod(action, labels={"bind": action})
    replica = start("--plugin", PLUGIN, "--arg", f"access={access}", "--record", recording := tmp_path / "run.jsonl")
    replica.wait_for("post_bind", times=4)
    until(lambda: settled(admin, replica))
    assert sorted(filter(None, (seen.binds for seen in proxy.seen))) == ["raise", "refuse", "skip"]
    assert calls(replica, "bind") == ["itself", "raise", "raise", "refuse", "refuse", "skip"]
    assert calls(replica, "post_bind") == ["itself", "raise", "refuse", "skip"]
    assert {each["node"] for each in replica.logged("post_bind")} == {"n1"}
    assert any("not yet" in each for each in until(lambda: admin.events("refuse")))

    replica.stop()
    replayed = moorage("replay", recording, "--plugin", PLUGIN).stderr
    assert (replayed.count('"message": "bind"'), replayed.count('"message": "post_bind"')) == (6, 4)


def test_post_bind_waits_for_a_binding_that_succeeds(admin, proxy, start):
    answer = Event()
    proxy.rule = lambda seen: 403 if seen.binds == "refused" else answer.wait(TIMEOUT) and None if seen.binds else None
    admin.node("n1")
    admin.pod("refused")
    admin.pod("slow")
    replica = start("--plugin", PLUGIN)
    until(lambda: admin.events("refused") and any(seen.binds == "slow" for seen in proxy.seen))
    assert not calls(replica, "post_bind")
    answer.set()
    assert calls(replica.wait_for("post_bind"), "post_bind") == ["slow"]


def test_a_pod_that_a_plugin_has_not_really_bound_says_so(admin, start):
    admin.node("n1")
    admin.pod("lost", labels={"bind": "pretend"})
    start("--plugin", PLUGIN)
    assert "SKIP" in until(lambda: admin.events("lost"))[0]


def test_a_dry_run_calls_neither_hook(admin, start):
    admin.node("n1")
    admin.pod("one")
    replica = start("--plugin", PLUGIN, "--dry-run").wait_for("would bind")
    assert calls(replica, "bind") == calls(replica, "post_bind") == []
