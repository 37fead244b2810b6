import math
from collections import Counter

import pytest

from moorage import Gpu, Resources, Scheduler, sim
from moorage.plugins import LeastWaste
from moorage.plugins._share_values import share_values


def mix(*sizes):
    """Each size is a number of jobs, their cores and their GPU."""
    return [sim.Job("job", Resources({"cpu": cpu}), gpu) for count, cpu, gpu in sizes for _ in range(count)]


def place(workload, nodes, running, cpu, gpu):
    scheduler = Scheduler(plugins=[LeastWaste(workload)])
    for name, (cores, devices) in nodes.items():
        scheduler.add_node(name, {"cpu": cores}, devices=devices)
    scheduler.add_app("app")
    for number, (node, share, device) in enumerate(running):
        scheduler.ask(f"running-{number}", "app", gpu=share, node=node, devices=[device])
    scheduler.take_decisions()
    scheduler.ask("new", "app", {"cpu": cpu}, gpu=gpu)
    (decision,) = scheduler.schedule()
    return decision.node, decision.devices


def test_a_share_goes_where_the_rest_can_still_be_filled():
    """The fullest device that fits would be left with 0.1, which nothing wants."""
    workload = mix((10, 1, Gpu(1, 0.3)), (10, 1, Gpu(1, 0.4)), (5, 1, Gpu(1, 0.6)))
    assert place(workload, {"n": (64, 2)}, [("n", 0.6, 0), ("n", 0.4, 1)], 1, 0.3) == ("n", (1,))


def test_work_without_a_gpu_leaves_the_cores_that_gpus_need():
    assert place(mix((10, 10, Gpu(1))), {"a": (96, 8), "b": (80, 2)}, [], 32, None)[0] == "b"


def test_idle_nodes_are_kept_for_asks_that_need_them_whole():
    workload = mix((10, 1, Gpu(1)), (2, 8, Gpu(8)))
    assert place(workload, {"a": (96, 8), "b": (96, 8)}, [("b", 1, 0)], 1, 1)[0] == "b"


def test_a_share_keeps_to_the_models_it_allows():
    nodes = {"n": (8, ["T4", "A100"])}
    assert place((), nodes, [("n", 0.5, 0)], 1, Gpu(1, 0.5, models=["A100"])) == ("n", (1,))


@pytest.mark.parametrize(
    "counts", [{}, {1: 5}, {999: 1}, {1: 1, 999: 10**6}, dict.fromkeys(range(1, 1000, 9), 1)], ids=len
)
def test_any_mix_of_shares_has_values(counts):
    values = share_values(Counter(counts))
    assert all(map(math.isfinite, values.waste))
    assert all(0 <= usable <= room + 1e-6 for room, usable in enumerate(values.usable))
