"""Devices that draw on shared counters, and devices whose capacity many claims share."""

import uuid

import msgspec
import pytest

from moorage import InputError, kube
from tests.kube import build_claims as make
from tests.kube.build import cluster_of, decide, node, pod
from tests.kube.build_claims import counter_set, device_claim, devices, drawing, mig_slices, partition, shareable
from tests.kube.test_dra import CANNOT, EXTENDED, allocation, outcome

SHAPES = pytest.mark.parametrize("shape", ["split", "1.34"])
SAME_GPU = [{"matchAttribute": f"{make.DRIVER}/parent"}]


def one_by_one(cluster, *requests):
    """The devices that pods get, each with one request and decided before the next; None for one that waits."""
    got = []
    for each in requests:
        name = f"p{len(list(cluster.store.all(kube.Pod)))}"
        cluster.apply(device_claim(name, each))
        cluster.apply(pod(name, 0, resourceClaims=make.claiming(name)))
        got.append(allocation(cluster, name).devices.results[0].device if decide(cluster) else None)
    return got


def on_one_node(*objects, **options):
    return cluster_of(node("n1"), make.device_class(), *objects, **options)


def wanting(name="r", count=1, **amounts):
    return make.request(name, count, capacity={"requests": amounts})


@SHAPES
def test_small_partitions_leave_the_largest_open(shape):
    got = one_by_one(on_one_node(*mig_slices("n1", 2, shape)), *map(partition, ["1g", "1g", "1g", "4g", "7g", "1g"]))
    assert got == ["gpu0-1g-6", "gpu0-1g-4", "gpu0-1g-5", "gpu0-4g-0", "gpu1-7g-0", None]


@SHAPES
def test_a_partition_goes_to_the_gpu_that_is_already_divided(shape):
    held = device_claim("held", holds=("n1", "gpu2-2g-0"))
    assert outcome(*mig_slices("n1", 4, shape), held, device_claim("c", partition("1g"))) == ["r:gpu2-1g-2"]


@SHAPES
def test_scattered_partitions_leave_no_half(shape):
    held = device_claim("held", holds=("n1", "gpu0-1g-0", "gpu0-1g-5"))
    assert outcome(*mig_slices("n1", 1, shape), held, device_claim("c", partition("3g"))) == CANNOT


def test_a_pair_that_fits_only_on_the_second_gpu_is_found():
    claim = device_claim("c", partition("3g", name="a"), partition("4g", name="b"), constraints=SAME_GPU)
    held = device_claim("held", holds=("n1", "gpu0-1g-0"))
    assert outcome(*mig_slices("n1", 2), held, claim) == ["a:gpu1-3g-4", "b:gpu1-4g-0"]


def test_many_partitions_on_eight_gpus_are_decided_within_the_limit():
    eight = mig_slices("n1", 8)
    for small, fits in ((14, True), (15, False)):
        got = outcome(*eight, device_claim("c", partition("1g", small), partition("7g", 6, "whole")))
        assert len(got) == 20 if fits else got == CANNOT
    held = device_claim("held", holds=("n1", *(f"gpu{index}-1g-3" for index in range(7))))
    seven = device_claim("c", *(partition("1g", name=f"r{index}") for index in range(7)), constraints=SAME_GPU)
    assert {each.split(":")[1][:4] for each in outcome(*eight, held, seven)} == {"gpu7"}


def test_a_freed_partition_wakes_a_pod_that_needs_its_counters():
    held = device_claim("held", holds=("n1", "gpu0-1g-0"))
    cluster = on_one_node(*mig_slices("n1"), held)
    assert one_by_one(cluster, partition("7g")) == [None]
    cluster.delete(held)
    assert decide(cluster) == {"p0": "n1"}


def test_one_set_name_in_two_slices_of_the_old_shape_is_two_sets():
    pool, sets = {"name": "n1", "resourceSliceCount": 2}, [counter_set("card", memory=1)]
    slices = [
        devices(name, [{"name": name} | drawing("card", memory=1)], pool=pool, nodeName="n1", sharedCounters=sets)
        for name in "ab"
    ]
    assert outcome(*slices, device_claim("c", make.request(count=2))) == ["r:a", "r:b"]


def test_a_partition_in_use_on_another_node_draws_on_the_pool():
    pool, half = {"name": "mesh", "resourceSliceCount": 3}, drawing("links", count=1)
    counters = devices("sets", [], pool=pool, nodeName="n2", sharedCounters=[counter_set("links", count=1)])
    near, far = (devices(on, [{"name": on} | half], pool=pool) for on in ("n1", "n2"))
    cluster = on_one_node(node("n2"), near, far)
    assert one_by_one(cluster, make.request(), make.request()) == [None, None]
    cluster.apply(counters)
    assert decide(cluster) == {"p0": "n1"}
    cluster.delete(pod("p0"))
    assert list(decide(cluster)) == ["p1"]


@pytest.mark.parametrize(
    ("sets", "named"),
    [
        ([counter_set("card", memory=1), counter_set("card", memory=1)], "two counter sets are named card"),
        ([counter_set("other", memory=1)], "has no counter set card"),
        ([counter_set("card", cores=1)], "counter set card has no counter memory"),
    ],
)
def test_an_invalid_pool_gives_nothing_and_is_named(sets, named):
    pool = {"name": "n1", "resourceSliceCount": 2}
    counters = devices("sets", [], pool=pool, nodeName="n1", sharedCounters=sets)
    assert named in outcome(counters, devices("n1", [{}, drawing("card", memory=1)], pool=pool), device_claim("c"))


@pytest.mark.parametrize(
    ("policy", "asked", "charged"),
    [
        (None, None, "40Gi"),
        (None, "1500Mi", "1500Mi"),
        (None, "41Gi", None),
        ({"default": "2Gi"}, None, "2Gi"),
        ({"default": "5Gi", "validValues": ["5Gi", "10Gi"]}, "6Gi", "10Gi"),
        ({"default": "5Gi", "validValues": ["5Gi", "10Gi"]}, "11Gi", None),
        ({"default": "1Gi", "validRange": {"min": "1Gi", "step": "2Gi", "max": "6Gi"}}, "1", "1Gi"),
        ({"default": "1Gi", "validRange": {"min": "1Gi", "step": "2Gi", "max": "6Gi"}}, "4Gi", "5Gi"),
        ({"default": "1Gi", "validRange": {"min": "1Gi", "step": "2Gi", "max": "6Gi"}}, "6Gi", None),
        ({"default": "100m", "validRange": {"min": "100m", "step": "100m"}}, 0.25, "300m"),
    ],
)
def test_a_share_is_charged_what_the_policy_raises_it_to(policy, asked, charged):
    cluster = on_one_node(devices("n1", [shareable(memory=("40Gi", policy), links=("10G", {"default": "1G"}))]))
    assert one_by_one(cluster, wanting(memory=asked) if asked else make.request()) == [charged and "d0"]
    if charged:
        (result,) = msgspec.to_builtins(allocation(cluster, "p0"))["devices"]["results"]
        assert result["consumedCapacity"] == {"memory": charged, "links": "1G"}
        assert str(uuid.UUID(result["shareID"])) == result["shareID"]


def test_shares_fill_a_device_and_count_once_when_the_claim_shows_them():
    cluster = on_one_node(devices("n1", [shareable(memory=10)]))
    assert one_by_one(cluster, wanting(memory=4), wanting(memory=4), wanting(memory=4)) == ["d0", "d0", None]
    assert len({allocation(cluster, name).devices.results[0].share_id for name in ("p0", "p1")}) == 2
    written = device_claim("p0", wanting(memory=4)) | {
        "status": {"allocation": msgspec.to_builtins(allocation(cluster, "p0"))}
    }
    cluster.apply(written)
    assert one_by_one(cluster, wanting(memory=2), wanting(memory=1)) == ["d0", None]
    cluster.delete(written)
    assert decide(cluster) == {"p2": "n1"}


def test_a_result_without_a_share_takes_the_device_and_the_next_is_still_found():
    three, held = devices("n1", [shareable(memory=10)] * 3), device_claim("held", holds=("n1", "d0"))
    assert outcome(three, held, device_claim("c", wanting(count=2, memory=1))) == ["r:d1", "r:d2"]
    assert outcome(three, held, device_claim("c", wanting(count=3, memory=1))) == CANNOT


def test_requests_share_a_device_unless_an_attribute_must_differ():
    cards = devices("n1", [shareable(memory=10) | make.device(bus=bus) for bus in (1, 1, 2)])
    both, apart = (wanting("a", memory=1), wanting("b", memory=1)), [{"distinctAttribute": f"{make.DRIVER}/bus"}]
    assert outcome(cards, device_claim("c", *both)) == ["a:d0", "b:d0"]
    assert outcome(cards, device_claim("c", *both, constraints=apart)) == ["a:d0", "b:d2"]


def test_a_share_goes_where_there_are_shares_already():
    cluster = on_one_node(devices("n1", [shareable(memory=10)] * 2))
    assert one_by_one(cluster, wanting(memory=10), wanting(memory=1)) == ["d0", "d1"]
    cluster.delete(pod("p0"))
    cluster.apply(pod("bystander", 0, on="n1"))
    assert one_by_one(cluster, wanting(memory=1), make.request()) == ["d1", "d0"]


def test_on_a_device_that_is_not_shared_an_amount_is_only_a_minimum():
    cluster = on_one_node(devices("n1", [{"capacity": {"memory": {"value": each}}} for each in ("1", "8")]))
    assert one_by_one(cluster, wanting(cores=1), wanting(memory=2), wanting(memory=2)) == [None, "d1", None]
    assert "shareID" not in msgspec.to_builtins(allocation(cluster, "p1"))["devices"]["results"][0]


def test_a_shared_partition_draws_its_counters_once_while_it_has_any_share():
    listed = [shareable(memory=10) | drawing("card", cores=1), {"name": "rival"} | drawing("card", cores=1)]
    cluster = on_one_node(devices("n1", listed, sharedCounters=[counter_set("card", cores=1)]))
    rival = make.request(where="!device.allowMultipleAllocations")
    assert one_by_one(cluster, wanting(memory=1), wanting(memory=1), rival) == ["d0", "d0", None]
    cluster.delete(pod("p0"))
    assert decide(cluster) == {}
    cluster.delete(pod("p1"))
    assert decide(cluster) == {"p2": "n1"}


def test_a_shared_device_backs_as_much_of_an_extended_resource_as_it_has_default_shares():
    card = devices("n1", [shareable(memory=(10, {"default": 4}))])
    pods = [make.asking(pod(name), {EXTENDED: 1}) for name in "abc"]
    assert list(decide(on_one_node(make.device_class(extendedResourceName=EXTENDED), card, *pods))) == ["a", "b"]


def test_a_malformed_amount_is_named_with_its_field():
    with pytest.raises(InputError, match=r"sharedCounters\[0\].*'80GB' is not a quantity"):
        outcome(devices("n1", 1, sharedCounters=[counter_set("card", memory="80GB")]))
    with pytest.raises(InputError, match=r"capacity.*'lots' is not a quantity"):
        outcome(device_claim("c", wanting(memory="lots")))
