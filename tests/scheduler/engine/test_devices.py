from moorage import Gpu
from tests.scheduler.engine.builders import APP, cluster, pending, placed, reasons


def gpu_node(devices):
    scheduler = cluster(nodes=0)
    scheduler.add_node("n1", {"cpu": 64}, devices=devices)
    return scheduler


def devices_for(scheduler, *gpus):
    """The devices that each of these asks gets, or None for one that waits."""
    first = len(scheduler.node("n1").allocations) + len(scheduler.pending())
    keys = [f"a{first + number}" for number in range(len(gpus))]
    scheduler.ask_many([{"key": key, "gpu": gpu} for key, gpu in zip(keys, gpus, strict=True)], app=APP)
    got = {decision.key: decision.devices for decision in scheduler.schedule()}
    scheduler.audit()
    return [got.get(key) for key in keys]


def free_shares(scheduler):
    return [device.free_share for device in scheduler.node("n1").devices]


def test_a_share_never_spans_devices():
    scheduler = gpu_node(2)
    assert devices_for(scheduler, 0.6, 0.6, 0.6, 0.4) == [(0,), (1,), None, (0,)]
    assert free_shares(scheduler) == [0, 0.4]


def test_shares_fill_the_fullest_device_and_keep_whole_ones_whole():
    assert devices_for(gpu_node(4), 0.25, 0.5, 2, 0.25, 1) == [(0,), (0,), (1, 2), (0,), (3,)]


def test_ten_tenths_fill_a_device_exactly():
    assert devices_for(gpu_node(1), *[0.1] * 11) == [(0,)] * 10 + [None]


def test_shares_of_several_devices_are_on_different_ones():
    assert devices_for(gpu_node(2), Gpu(3, 0.1), Gpu(2, 0.1)) == [None, (0, 1)]


def test_a_whole_device_is_not_shared_with_an_ask_for_memory():
    some_memory = Gpu(memory="1Gi")
    assert devices_for(gpu_node({"memory": "24Gi"}), 1, some_memory) == [(0,), None]
    assert devices_for(gpu_node({"memory": "24Gi"}), some_memory, 1) == [(0,), None]


def test_models_slots_and_health_restrict_the_choice():
    scheduler = gpu_node([{"model": "A100", "healthy": False}, "T4", {"model": "A100", "slots": 2}])
    assert devices_for(scheduler, *[Gpu(share=0.1, models=["A100", "H100"])] * 3) == [(2,), (2,), None]
    assert [device.fits(Gpu(share=0.1)) for device in scheduler.node("n1").devices] == [False, True, False]


def test_a_release_frees_its_own_device():
    scheduler = gpu_node(3)
    assert devices_for(scheduler, 1, 1, 1, 1) == [(0,), (1,), (2,), None]
    assert "1 GPU" in reasons(scheduler, "a3")[0]
    scheduler.release(APP, "a1")
    assert [(each.key, each.devices) for each in scheduler.schedule() if each.kind == "allocation"] == [("a3", (1,))]


def test_work_that_already_runs_keeps_the_devices_it_names():
    scheduler = gpu_node(3)
    scheduler.ask("ours", APP, gpu=1, node="n1", devices=[2])
    scheduler.occupy("theirs", "n1", {}, gpu=0.5, devices=[0])
    assert (free_shares(scheduler), scheduler.find("ours").devices) == ([0.5, 1, 0], (2,))


def test_a_resource_named_gpu_is_an_ordinary_count():
    scheduler = gpu_node(2)
    scheduler.add_node("n2", {"gpu": 1})
    scheduler.ask_many(["a", "b"], app=APP, resources={"gpu": 1})
    assert placed(scheduler) == {"a": "n2"}


def test_two_of_three_asks_for_half_the_memory_bind():
    assert devices_for(gpu_node({"memory": "24Gi"}), *[Gpu(memory="12Gi")] * 3) == [(0,), (0,), None]


def test_memory_is_not_rounded_to_shares():
    assert devices_for(gpu_node({"memory": "46068Mi"}), *[Gpu(memory="2000Mi")] * 24) == [(0,)] * 23 + [None]


def test_a_device_whose_memory_is_overdrawn_counts_as_full():
    scheduler = gpu_node({"memory": "16Gi"})
    scheduler.ask("recovered", APP, gpu=Gpu(memory="20Gi"), node="n1")
    assert devices_for(scheduler, Gpu(memory=1), 0.1) == [None, None]
    scheduler.release(APP, "recovered")
    assert placed(scheduler) == {"a1": "n1", "a2": "n1"}


def test_a_node_that_loses_devices_keeps_its_work_and_takes_no_more():
    scheduler = gpu_node(4)
    devices_for(scheduler, 1, 1, 1)
    scheduler.update_node("n1", devices=2)
    assert devices_for(scheduler, 0.1) == [None]
    assert [scheduler.find(key).devices for key in ("a0", "a1", "a2")] == [(0,), (1,), (2,)]
    scheduler.release(APP, "a2")
    assert placed(scheduler) == {}
    scheduler.update_node("n1", devices=4)
    assert placed(scheduler) == {"a3": "n1"}


def test_work_recovered_on_a_node_without_its_devices_counts_once_they_are_back():
    scheduler = gpu_node(0)
    scheduler.ask("recovered", APP, gpu=2, node="n1")
    scheduler.update_node("n1", devices=2)
    assert devices_for(scheduler, 1) == [None]
    scheduler.release(APP, "recovered")
    assert placed(scheduler) == {"a1": "n1"}


def test_a_queue_capped_at_two_gpus_starts_one_more_when_one_stops():
    queues = [{"name": "default", "resources": {"max": {"moorage/gpu": 2}}}]
    scheduler = cluster(nodes=0, config={"queues": queues})
    scheduler.add_node("n1", {}, devices=8)
    assert devices_for(scheduler, 1, 1, 1, 1) == [(0,), (1,), None, None]
    scheduler.release(APP, "a0")
    assert (placed(scheduler), pending(scheduler)) == ({"a2": "n1"}, ["a3"])


def test_a_share_waits_for_the_cpu_of_work_that_is_still_terminating():
    scheduler = gpu_node(1)
    scheduler.ask("leaving", APP, {"cpu": 64}, node="n1", terminating=True)
    scheduler.ask("next", APP, {"cpu": 1}, gpu=0.5)
    assert placed(scheduler) == {}
    scheduler.release(APP, "leaving")
    assert placed(scheduler) == {"next": "n1"}
