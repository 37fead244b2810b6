import copy
import pickle
from collections.abc import Mapping
from decimal import Decimal

import numpy as np
import pytest

from moorage import Gpu, InputError, QuantityError, Resources
from tests.scheduler.engine.builders import APP, cluster, place


@pytest.mark.parametrize(
    ("name", "written", "read"),
    [
        ("cpu", "250m", 0.25),
        ("cpu", 0.1 + 0.2, 0.3),
        ("cpu", "2", 2),
        ("cpu", "1n", 0.001),
        ("cpu", Decimal("1.5"), 1.5),
        ("cpu", np.float32(0.5), 0.5),
        ("memory", "1.5Gi", 3 << 29),
        ("memory", "10G", 10**10),
        ("memory", "12e3", 12000),
        ("memory", " 4Ki ", 4096),
        ("memory", np.int64(2**62), 2**62),
        ("memory", 2**63 - 1, 2**63 - 1),
    ],
)
def test_what_goes_in_comes_out(name, written, read):
    amount = Resources({name: written})[name]
    assert (amount, type(amount)) == (read, type(read))


@pytest.mark.parametrize(
    "written", ["4GB", "1,5", "", "lots", None, True, [1], float("nan"), float("inf"), "8Ei", 2**63]
)
def test_what_is_no_quantity_or_too_large_is_refused_by_name(written):
    with pytest.raises(QuantityError) as caught:
        Resources({"memory": written})
    assert str(caught.value).startswith(f"memory: {written!r} ")


def test_cpu_and_vcore_are_one_resource():
    resources = Resources({"vcore": "500m"})
    assert (resources["cpu"], resources["vcore"], list(resources)) == (0.5, 0.5, ["cpu"])
    with pytest.raises(InputError, match="cpu and vcore"):
        Resources({"cpu": 1, "vcore": 1})


def test_an_absent_resource_reads_as_zero_and_is_not_in_it():
    resources = Resources({"cpu": 0})
    assert (resources["memory"], "memory" in resources, resources.get("memory", 7)) == (0, False, 7)
    assert (resources["cpu"], "cpu" in resources, resources.get("cpu", 7)) == (0, True, 0)


def test_resources_are_a_mapping_and_a_value():
    resources = Resources({"memory": "1Ki", "cpu": "1500m"})
    assert isinstance(resources, Mapping)
    assert dict(resources) == {**resources} == {"cpu": 1.5, "memory": 1024}
    assert {resources: "found"}[Resources({"cpu": 1.5, "memory": 1024})] == "found"
    assert resources != {"cpu": 1.5}
    assert resources != "text"
    assert pickle.loads(pickle.dumps(resources)) == copy.deepcopy(resources) == eval(repr(resources)) == resources
    with pytest.raises(TypeError):
        resources["cpu"] = 2


def test_arithmetic_is_exact_and_may_go_negative():
    assert sum([Resources({"cpu": 0.1})] * 10, Resources()) == {"cpu": 1}
    assert Resources({"cpu": 1}) - {"cpu": "250m", "memory": 1} == {"cpu": 0.75, "memory": -1}
    assert {"cpu": 1} - Resources({"cpu": 3}) == {"cpu": -2}


def test_totals_past_64_bits_do_not_stop_a_run():
    largest = {"memory": 2**63 - 1}
    scheduler = cluster(nodes=3, capacity=largest)
    assert [place(scheduler, key, largest) for key in "abcd"] == ["n1", "n2", "n3", None]
    scheduler.ask("recovered", APP, largest, node="n1")
    assert scheduler.queue("root").allocated["memory"] == 4 * (2**63 - 1)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (2, Gpu(count=2, share=1)),
        (2.0, Gpu(2)),
        (0.25, Gpu(share="250m")),
        ("500m", Gpu(share=0.5)),
        ({"memory": "1Ki"}, Gpu(count=1, share=0, memory=1024)),
        ({"count": 2, "models": ["V100", "A100", "V100"]}, Gpu(2, models=("A100", "V100"))),
        (0, Gpu(0)),
        (None, Gpu(0)),
    ],
)
def test_the_ways_to_ask_for_devices(written, meant):
    scheduler = cluster()
    scheduler.ask("a", APP, gpu=written)
    assert scheduler.find("a").gpu == meant


def test_a_gpu_is_a_value_that_is_false_for_none():
    gpu = Gpu(2, 0.5, "1Gi", ["A100"])
    assert (gpu.count, gpu.share, gpu.memory, gpu.models) == (2, 0.5, 1 << 30, ("A100",))
    assert (bool(gpu), bool(Gpu(0))) == (True, False)
    assert len({gpu, pickle.loads(pickle.dumps(gpu)), eval(repr(gpu))}) == 1


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"count": -1}, "-1"),
        ({"count": 1.5}, "1.5"),
        ({"count": 5000}, "5000"),
        ({"share": 500}, "500"),
        ({"share": -0.5}, "-0.5"),
        ({"memory": "12GB"}, "12GB"),
        ({"models": "A100"}, "A100"),
    ],
)
def test_a_bad_gpu_is_refused_by_value(fields, named):
    with pytest.raises(InputError, match=named):
        Gpu(**fields)
