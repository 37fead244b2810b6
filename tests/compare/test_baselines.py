from collections import Counter

import pytest

from moorage import Gpu, Scheduler


def cluster(policy, devices, running=(), seed=0):
    """`running` holds a node, a GPU request and its devices."""
    scheduler = Scheduler(plugins=[policy], seed=seed)
    for node, count in devices.items():
        scheduler.add_node(node, {"cpu": 64}, devices=count)
    scheduler.add_app("app")
    for number, (node, gpu, indexes) in enumerate(running):
        scheduler.ask(f"running-{number}", "app", {"cpu": 1}, gpu=gpu, node=node, devices=indexes)
    scheduler.take_decisions()
    return scheduler


def scores(scheduler, cpu, gpu):
    scheduler.ask("new", "app", {"cpu": cpu}, gpu=gpu)
    return {node: sum(by_plugin.values()) for node, by_plugin in scheduler.scores("new").items()}


def test_dot_product_prefers_little_free_room():
    # 32/128 * 64/128 for CPU, and 2/8 * 8/8 or 2/8 * 2/8 for GPU.
    assert scores(cluster("dot-product", {"large": 8, "small": 2}), 32, 2) == {"large": 81, "small": 90}


def test_gpu_packing_ranks_shared_devices_then_used_nodes_then_small_idle_nodes():
    running = [("tight", 0.7, [0]), ("loose", 0.2, [1]), ("used", 1, [0])]
    scheduler = cluster("gpu-packing", {"tight": 2, "loose": 2, "used": 2, "small": 2, "large": 8, "huge": 64}, running)
    assert scores(scheduler, 1, 0.25) == {"tight": 97, "loose": 92, "used": 49, "small": 31, "large": 25, "huge": 0}


def test_gpu_clustering_ranks_by_the_kinds_on_a_node():
    running = [("same", 1, [0]), ("mixed", 1, [0]), ("mixed", 0.5, [1]), ("pairs", 2, [0, 1])]
    scheduler = cluster("gpu-clustering", {"same": 8, "mixed": 8, "idle": 8, "pairs": 8}, running)
    assert scores(scheduler, 1, 1) == {"same": 78, "mixed": 54, "idle": 25, "pairs": 6}


@pytest.mark.parametrize("policy", ["dot-product", "gpu-packing", "gpu-clustering", "random", "least-waste"])
@pytest.mark.parametrize("gpu", [None, 40, Gpu(2, 0.5), Gpu(1, memory="1Gi")], ids=str)
def test_sizes_beyond_the_papers_are_placed(policy, gpu):
    scheduler = Scheduler(plugins=[policy])
    scheduler.add_node("n", {"cpu": 1024}, devices={"count": 64, "memory": "16Gi"})
    scheduler.add_app("app")
    scheduler.ask("a", "app", {"cpu": 900}, gpu=gpu)
    assert [decision.node for decision in scheduler.schedule()] == ["n"]


def random_places(seed):
    scheduler = cluster("random", {"a": 2, "b": 2, "c": 2, "none": 0}, seed=seed)
    scheduler.ask_many([f"k{number}" for number in range(900)], app="app", gpu=0.001)
    return [(decision.node, decision.devices) for decision in scheduler.schedule()]


def test_random_is_even_over_the_nodes_and_devices_that_fit():
    counts = Counter(random_places(0))
    assert sorted(counts) == [(node, (device,)) for node in "abc" for device in (0, 1)]
    assert all(110 < count < 190 for count in counts.values())


def test_random_follows_the_seed():
    assert random_places(1) == random_places(1) != random_places(2)
