"""Long work costs neither the Lease nor the probes, unless a plugin hangs."""

import json
import shutil

import pytest

from tests.kube.live import slow_plugins
from tests.kube.live.harness import LEASE, moorage, settled, until
from tests.kube.live.slow_plugins import CALLS, HURRY

pytestmark = pytest.mark.xdist_group("live")


@pytest.fixture
def plugins(tmp_path):
    return shutil.copy(slow_plugins.__file__, tmp_path)


@pytest.fixture
def outlast(admin, tmp_path):
    """Sees the Lease renewed and the pages served while a replica dawdles, and then lets the replica finish."""

    def outlast(replica, ready=200):
        before = admin.send("GET", LEASE)["spec"]["renewTime"]
        assert (replica.page("/healthz")[0], replica.page("/readyz")[0]) == (200, ready)
        assert "moorage_leader 1.0" in replica.page("/metrics")[1]
        until(lambda: admin.send("GET", LEASE)["spec"]["renewTime"] != before)
        assert len(replica.logged("dawdling")) < CALLS
        (tmp_path / HURRY.name).touch()
        assert len(replica.logged("leading")) == 1

    return outlast


def add_pods(admin, **options):
    for number in range(4):
        admin.node(f"n{number}", cpu=CALLS // 4)
    for number in range(CALLS):
        admin.pod(f"p{number}", **options)


@pytest.mark.parametrize("plugin", ["SlowPreFilter", "SlowPermit"])
def test_binds_go_out_during_a_long_cycle_and_its_recording_replays(admin, start, plugins, outlast, tmp_path, plugin):
    add_pods(admin)
    options = "--plugin", f"{plugins}:{plugin}"
    replica = start(*options, "--record", recording := tmp_path / "day.jsonl", awaiting="bound")
    # Where the pauses fell decides which pods see this node, and the replay is too quick to pause by itself.
    admin.node("late", cpu=CALLS)
    until(lambda: "late" in replica.ledger())
    outlast(replica)
    until(lambda: settled(admin, replica))
    assert replica.stop() == 0
    replayed = json.loads(moorage("replay", recording, "--json", *options).stdout)
    assert {it["allocationKey"].removeprefix("default/"): it["nodeID"] for it in replayed} == admin.placements()
    assert plugin == "SlowPermit" or "late" in admin.placements().values()


@pytest.mark.parametrize(("plugin", "ready"), [("SlowPreFilter", 200), ("SlowLoad", 503)])
def test_the_lease_is_renewed_during_one_attempt_for_a_gang_and_during_the_load(
    admin, start, plugins, outlast, plugin, ready
):
    groups = json.dumps([{"name": "w", "minMember": CALLS, "minResource": {"cpu": "1"}}])
    annotations = {"yunikorn.apache.org/task-group-name": "w", "yunikorn.apache.org/task-groups": groups}
    add_pods(admin, labels={"yunikorn.apache.org/app-id": "gang"}, annotations=annotations)
    replica = start("--plugin", f"{plugins}:{plugin}", awaiting="dawdling")
    admin.pod("meanwhile", cpu=0)
    outlast(replica, ready)
    until(lambda: settled(admin, replica))
    assert not any(map(replica.logged, ("the lease is lost", "a watch broke", "listing again")))


def test_the_lease_is_renewed_during_an_explanation(admin, start, plugins, outlast):
    for number in range(CALLS):
        admin.node(f"n{number}")
    admin.pod("stuck")
    outlast(start("--plugin", f"{plugins}:SlowExplanation", awaiting="dawdling"))
    assert until(lambda: admin.condition("stuck"))["message"] == f"0/{CALLS} nodes are available: {CALLS} no."


def test_a_plugin_that_hangs_costs_the_lease(admin, start, plugins):
    admin.node("n1")
    leader = start("--lease-seconds", 6, "--plugin", f"{plugins}:Hangs")
    admin.pod("p")
    standby = start(awaiting="listening")
    leader.wait_for("scheduling hangs, so the lease is left to expire")
    until(lambda: settled(admin, standby))
    assert leader.page("/healthz")[0] == 503
