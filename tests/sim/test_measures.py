import pickle

import msgspec
import pytest

from moorage import Plugin, Resources, sim
from moorage.sim.metrics.node_map import MAX_ENTRIES
from moorage.sim.metrics.wait_reasons import SAMPLE_SIZE
from moorage.sim.result import NodeUse, Use, WaitRange


def queues(*children):
    return {"partitions": [{"name": "default", "queues": [{"name": "root", "submitacl": "*", "queues": children}]}]}


def test_queue_use_reaches_parents_and_carries_the_bounds(run):
    team = {"name": "team", "resources": {"max": {"nvidia.com/gpu": 1}}, "queues": [{"name": "a"}, {"name": "b"}]}
    config = queues(team, {"name": "idle", "resources": {"guaranteed": {"vcore": 2}}})
    jobs = "name,cpu,gpu,queue,user,duration\nx,1,0.5,root.team.a,ada,100\ny,2,0.5,root.team.b,ada,50\n"
    result, _ = run(jobs + "z,1,0.5,root.team.b,bob,50\n", config=config)
    assert result.queue_use["root.team"]["moorage/gpu"] == Use(1, 1, None, 1)
    assert result.queue_use["root.team.b"]["cpu"] == Use(1.5, 2, None, None)
    assert result.queue_use["root.idle"]["cpu"] == Use(0, 0, 2, None)
    assert result.wait_reasons == {"Queue root.team is at its maximum of GPU": 1}
    assert result.wait_histogram == [WaitRange(0, 2), WaitRange(10, 0), WaitRange(60, 1)]
    assert {name: (user.placed, user.wait_seconds.max) for name, user in result.users.items()} == {
        "ada": (2, 0),
        "bob": (1, 50),
    }


def test_the_node_map_holds_means_over_time(run):
    result, _ = run("name,cpu,gpu,arrival,duration\na,4,1,7,100\nb,4,0.5,57,50\n")
    assert result.node_map == [NodeUse("n1", 1, "", 75, [100, 25])]


def test_a_large_run_keeps_a_small_map_and_a_small_sample():
    jobs = [sim.Job(f"j{number}", Resources({"cpu": 1}), duration=1) for number in range(2500)]
    result = sim.simulate("1000 x cpu=1", jobs)
    assert (len(result.node_map), sum(each.nodes for each in result.node_map)) == (MAX_ENTRIES, 1000)
    assert sum(each.cpu_percent for each in result.node_map) / MAX_ENTRIES == pytest.approx(250 / 3, abs=0.1)
    assert result.wait_reasons == {"No node has enough free CPU": SAMPLE_SIZE}


def test_resources_that_are_free_on_different_nodes_are_told_from_a_shortage(run):
    result, _ = run("name,cpu,gpu\nboth,4,1\nhuge,1,4\n", nodes="name,cpu,gpu\nsmall,1,1\nplain,8,0\n")
    assert result.wait_reasons == {"No node has enough CPU and GPU free together": 1, "No node has enough free GPU": 1}


def test_a_wait_reason_gives_what_rules_the_nodes_out(run):
    class Picky(Plugin):
        def filter(self, ask, node):
            return "{no} nodes for you" if ask.key == "refused" else None

    jobs, nodes = "name,cpu,gpu,gpu_model\nrefused,4,,\nrare,1,1,H100\n", "name,cpu,gpu\na,1,1\nb,1,1\nc,8,1\n"
    assert run(jobs, nodes, plugins=[Picky])[0].wait_reasons == {
        "Some nodes are refused by Picky: {no} nodes for you": 1,
        "Some nodes have no GPU of the model H100": 1,
    }


def test_the_timeline_holds_every_eviction_and_the_result_can_be_sent(examples):
    result = sim.simulate(examples / "nodes.csv", examples / "workload.csv", config=examples / "workload-queues.yaml")
    assert sum(period.evictions for period in result.timeline) == result.evictions > 0
    assert msgspec.json.decode(msgspec.json.encode(result), type=sim.Result) == result
    assert pickle.loads(pickle.dumps(result)) == result
