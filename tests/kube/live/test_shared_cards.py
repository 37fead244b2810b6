"""Pods that share a node's GPUs are bound one by one. The tests play the device plugin."""

import json

import pytest

from tests.kube.live.harness import GPU_MEMORY, NODES, until

pytestmark = pytest.mark.xdist_group("live")

VGPU = "volcano.sh/vgpu-"


def test_pods_of_one_cycle_are_bound_in_the_order_of_their_times(admin, proxy, start):
    admin.node("n1", cards=2)
    for index in range(6):
        admin.pod(f"p{index}", "100m", limits={GPU_MEMORY: 100})
    failures = iter([503])
    proxy.rule = lambda seen: next(failures, None) if seen.binds else None
    start()
    until(lambda: all(admin.placements().values()))
    times = {name: int(it["metadata"]["annotations"]["volcano.sh/predicate-time"]) for name, it in admin.pods().items()}
    sent = [times[seen.binds] for seen in proxy.seen if seen.binds]
    assert sent == sorted(sent)
    assert len(set(sent)) == 6


def test_each_bind_waits_for_the_node_lock_and_a_refused_one_gives_it_back(admin, plane, proxy, start, tmp_path):
    sharing = {"name": "deviceshare", "arguments": {"deviceshare.VGPUEnable": True, "deviceshare.NodeLockEnable": True}}
    (config := tmp_path / "volcano.json").write_text(
        json.dumps({"actions": "allocate", "tiers": [{"plugins": [sharing]}]})
    )
    admin.node("n1", **{VGPU + "number": 10, VGPU + "memory": 16000, VGPU + "cores": 100})

    def annotate(**annotations):
        admin.send("PATCH", f"{NODES}/n1", {"metadata": {"annotations": annotations}})

    def lock():
        return admin.send("GET", f"{NODES}/n1")["metadata"]["annotations"].get("hamivgpu")

    def bound():
        return sorted(name for name, node in admin.placements().items() if node)

    annotate(hamivgpu="2020-01-01T00:00:00Z", **{"volcano.sh/node-vgpu-register": "A,10,16000,T4,true,hami-core:"})
    for name in "abc":
        admin.pod(name, limits={VGPU + "number": 1, VGPU + "memory": 1000})
    proxy.rule = lambda seen: 403 if seen.binds == "b" else None
    # The manifests' account may not patch nodes, as their configuration takes no lock.
    settings = json.loads(plane.kubeconfig.read_text())
    settings["clusters"][0]["cluster"]["server"] = proxy.url
    (kubeconfig := tmp_path / "admin.kubeconfig").write_text(json.dumps(settings))
    start("--config", config, "--kubeconfig", kubeconfig)

    until(lambda: bound() == ["a"])
    first, looks = lock(), len(proxy.seen)
    until(lambda: sum(seen.path.endswith("/nodes/n1") for seen in proxy.seen[looks:]) >= 2)
    assert (bound(), lock()) == (["a"], first)
    annotate(hamivgpu=None)
    until(lambda: bound() == ["a", "c"])
    assert lock() not in (None, first)
