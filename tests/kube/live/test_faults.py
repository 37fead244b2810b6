"""Failures while pods arrive. In the end all are bound, no node is overcommitted, and the ledger is correct."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from threading import Event

import pytest

from tests.kube.live.harness import CARD_MIB, GPU_MEMORY, NODES, PODS, TIMEOUT, settled, until
from tests.kube.live.proxy import EXPIRE, LOSE_ANSWER

pytestmark = pytest.mark.xdist_group("live")

SHORT_LEASE = ("--lease-seconds", 6)


def add_pods(admin, numbers):
    for number in numbers:
        if number % 2:
            admin.pod(f"cpu-{number}")
        else:
            admin.pod(f"gpu-{number}", cpu=0, limits={GPU_MEMORY: CARD_MIB // 2})
        time.sleep(0.02)


@contextmanager
def flow(admin):
    """Pods that fill every core and card exactly: room that leaks leaves one waiting. Yields after the first binds."""
    for number in range(5):
        admin.node(f"n{number}", cpu=4, cards=2)
    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(add_pods, admin, range(40))
        until(lambda: any(admin.placements().values()))
        yield
        adding.result()


def test_kill_and_restart(admin, start):
    first = start("--no-leader-elect")
    with flow(admin):
        first.kill()
        second = start("--no-leader-elect")
    until(lambda: settled(admin, second))


def test_api_server_restart(admin, plane, proxy, start):
    replica = start()
    for number in range(5):
        admin.node(f"n{number}", cpu=4, cards=2)
    add_pods(admin, range(10))
    restarting = Event()
    proxy.rule = lambda seen: restarting.wait(TIMEOUT) and None if seen.binds else None
    add_pods(admin, range(10, 25))
    restarting.set()
    plane.restart_apiserver()
    admin.reconnect()
    add_pods(admin, range(25, 40))
    until(lambda: settled(admin, replica))
    assert replica.logged("a watch broke")


def test_dropped_watches_and_410(admin, proxy, start):
    replica = start()
    with flow(admin):
        proxy.drop_watches()
        until(lambda: replica.logged("a watch broke"))
        proxy.rule = lambda seen: EXPIRE if seen.is_watch and seen.path.endswith(("/pods", "/nodes")) else None
        until(lambda: proxy.drop_watches() or len(replica.logged("listing again")) >= 2)
        proxy.rule = lambda seen: None
    until(lambda: settled(admin, replica))
    assert "too old resource version" in replica.logged("listing again")[0]["cause"]


def test_a_pod_deleted_while_the_watch_is_down_frees_its_room(admin, proxy, start):
    admin.node("n1", cpu=1)
    admin.pod("old", nodeName="n1", schedulerName="other")
    admin.pod("new")
    replica = start()
    until(lambda: replica.page("/readyz")[0] == 200)
    proxy.rule = lambda seen: 503 if seen.is_watch else None
    until(lambda: proxy.drop_watches() or "pods" in replica.page("/readyz")[1])
    admin.delete("old")
    gone = [410]
    proxy.rule = lambda seen: gone.pop() if gone and seen.is_watch and seen.path.endswith("/pods") else None
    until(lambda: settled(admin, replica))
    assert not gone


def test_bursts_of_429_and_500(admin, proxy, start):
    replica = start()
    requests, throttled, retried = count(), {}, {}

    def rule(seen):
        if seen.binds in throttled:
            retried.setdefault(seen.binds, time.monotonic())
        status = {0: 429, 1: 500}.get(next(requests) // 6 % 6) if "leases" not in seen.path else None
        if status == 429 and seen.binds:
            throttled.setdefault(seen.binds, time.monotonic())
        return status

    proxy.rule = rule
    with flow(admin):
        proxy.drop_watches()
    until(lambda: settled(admin, replica))
    assert retried
    assert all(retried[name] - throttled[name] >= 1 for name in retried), "Retry-After was 1 s"


def test_binds_whose_answers_are_lost(admin, proxy, start):
    replica = start()
    proxy.rule = lambda seen: LOSE_ANSWER if seen.binds else None
    with flow(admin):
        pass
    until(lambda: settled(admin, replica))
    until(lambda: len(replica.logged("bound")) == 40)
    targets = {(seen.binds, json.loads(seen.body)["target"]["name"]) for seen in proxy.seen if seen.binds}
    assert targets == set(admin.placements().items())


def test_room_is_kept_for_a_bind_in_doubt_and_given_back_for_a_refused_one(admin, proxy, start):
    admin.node("n1", cpu=1)
    admin.pod("first")
    proxy.rule = lambda seen: 504 if seen.binds == "first" else None
    replica = start()
    replica.wait_for("a bind failed")
    admin.pod("second")
    until(lambda: admin.condition("second").get("reason") == "Unschedulable")
    proxy.rule = lambda seen: 403 if seen.binds == "first" else None
    until(lambda: settled(admin, replica, waiting=["first"]))
    until(lambda: any("permission is denied" in message for message in admin.events("first")))
    # The request in doubt can no longer take effect, however late it comes.
    late = next(json.loads(seen.body) for seen in proxy.seen if seen.binds == "first")
    with pytest.raises(RuntimeError, match="HTTP 409"):
        admin.send("POST", f"{PODS}/first/binding", late)


def test_pods_and_nodes_deleted_in_mid_bind(admin, proxy, start):
    replica = start()
    binds = count()

    def rule(seen):
        number = next(binds) if seen.binds else None
        if number in (2, 9):
            cpu = int(seen.binds.startswith("cpu"))
            admin.delete(seen.binds)
            admin.pod(seen.binds, cpu=cpu, limits={} if cpu else {GPU_MEMORY: CARD_MIB // 2})
        elif number == 5:
            admin.send("DELETE", f"{NODES}/{json.loads(seen.body)['target']['name']}")
            admin.node("spare", cpu=4, cards=2)

    proxy.rule = rule
    with flow(admin):
        pass
    until(lambda: settled(admin, replica))
    assert len(admin.pods()) == 40
    assert "spare" in replica.ledger()


def test_the_standby_takes_over_from_a_killed_leader(admin, start):
    leader = start(*SHORT_LEASE)
    standby = start(*SHORT_LEASE, awaiting="standing by")
    assert standby.page("/readyz")[0] == 200
    with flow(admin):
        leader.kill()
        assert not standby.logged("bound")
    until(lambda: settled(admin, standby))


def test_a_standby_outlasts_the_403s_of_an_api_server_that_is_starting(admin, proxy, start):
    leader = start(*SHORT_LEASE)
    standby, refusals = start(*SHORT_LEASE, awaiting="standing by"), [403]
    proxy.rule = lambda seen: refusals.pop() if refusals and seen.path == "/apis" else None
    leader.stop()
    standby.wait_for("scheduling")
    assert not refusals


def test_a_leader_paused_past_its_lease_writes_no_more(admin, proxy, start):
    leader = start(*SHORT_LEASE)
    standby = start(*SHORT_LEASE, awaiting="standing by")
    with flow(admin):
        # It is paused with binds that it means to send again.
        proxy.rule = lambda seen: 429 if seen.binds else None
        admin.pod("extra", cpu=0)
        leader.wait_for("a bind failed")
        os.kill(leader.process.pid, signal.SIGSTOP)
        proxy.rule = lambda seen: None
    until(lambda: settled(admin, standby))
    identity, lost = admin.leader(), len(leader.logged("standing by"))
    admin.pod("surplus")
    proxy.seen.clear()
    os.kill(leader.process.pid, signal.SIGCONT)
    leader.wait_for("standing by", lost + 1)
    until(lambda: settled(admin, standby, waiting=["surplus"]))
    assert not any(seen.binds for seen in proxy.seen)
    assert admin.leader() == identity
    assert "moorage_leader 0.0" in leader.page("/metrics")[1]
