"""Gangs in a tree: slices, subgroups, members of several sizes, and making room."""

from collections import Counter
from random import Random

import pytest

from moorage import ConfigError, InputError, Plugin, PluginError, Scheduler
from tests.scheduler.topology.trees import ONE, domains, nodes_of, submit, tree

RACK, BLOCK, FEW_RACKS = {"topology": "rack"}, {"topology": "block"}, {"preferred_topology": "rack"}
PAIRS = {"slices": {"size": 2, "topology": "rack"}}
PREEMPTS = {"priority": 10, "allow_preempt_other": True}


def fill(scheduler, *nodes, **options):
    """Occupy every core of the nodes whose names begin so."""
    for node in scheduler.nodes():
        for core in range(int(node.capacity["cpu"]) if node.id.startswith(nodes) else 0):
            scheduler.ask(f"{node.id}#{core}", "other", ONE, node=node.id, allow_preempt_self=True, **options)


def test_racks_of_one_name_in_two_blocks_are_two_racks():
    scheduler = tree([[[1, 1]], [[1, 1]]])
    submit(scheduler, 3, RACK)
    assert nodes_of(scheduler) == []
    assert "3 members in one rack" in str(scheduler.why_pending("g0")[0])


def test_a_level_that_the_tree_lacks_is_a_plain_attribute():
    scheduler = tree([[[1, 1]], [[1, 1]]])
    for node in ("b0/r0/n1", "b1/r0/n0"):
        scheduler.update_node(node, attributes={**scheduler.node(node).attributes, "clique": "a"})
    submit(scheduler, 2, {"topology": "clique"})
    assert sorted(nodes_of(scheduler)) == ["b0/r0/n1", "b1/r0/n0"]


def test_a_gang_may_bring_its_own_tree():
    scheduler = Scheduler()
    for name in ("a/x", "a/y", "a/y2", "b/x"):
        scheduler.add_node(name, ONE, {"block": name[0], "rack": name[2]})
    submit(scheduler, 2, BLOCK | FEW_RACKS | {"levels": ["block", "rack"]})
    assert nodes_of(scheduler) == ["a/y", "a/y2"]


@pytest.mark.parametrize(("wish", "started"), [(RACK, 0), (PAIRS, 0), (FEW_RACKS, 4)])
def test_a_node_outside_the_tree_serves_only_a_preference(wish, started):
    scheduler = tree([[1, 1]])
    scheduler.add_node("loose", {"cpu": 8})
    submit(scheduler, 4, wish)
    assert len(nodes_of(scheduler)) == started


def test_a_waiting_gang_follows_nodes_that_move_and_a_new_tree():
    scheduler = tree([[[1], [1]], [[1]]])
    submit(scheduler, 2, RACK)
    assert nodes_of(scheduler) == []
    scheduler.update_node("b0/r1/n0", attributes={"block": "b0", "rack": "r0"})
    assert nodes_of(scheduler) == ["b0/r0/n0", "b0/r1/n0"]
    scheduler.remove_app("g")
    scheduler.remove_node("b0/r1/n0")
    submit(scheduler, 2, RACK)
    assert nodes_of(scheduler) == []
    scheduler.reconfigure({"topology": ["rack"]})
    assert nodes_of(scheduler) == ["b0/r0/n0", "b1/r0/n0"]


def test_shares_of_devices_are_counted_device_by_device():
    scheduler = Scheduler({"topology": ["rack"]})
    scheduler.add_node("small", {}, {"rack": "a"}, devices=2)
    scheduler.add_node("large", {}, {"rack": "b"}, devices=4)
    submit(scheduler, 3, RACK, resources={}, gpu=0.6)
    assert nodes_of(scheduler) == ["large"] * 3


def test_stated_ranks_take_the_place_of_the_order_of_asking():
    scheduler = tree([[1, 1], [1, 1]])
    scheduler.add_app("g", gang={"min_members": 4, **PAIRS})
    for rank in (3, 0, 2, 1):
        scheduler.ask(f"g{rank}", "g", ONE, rank=rank)
    assert domains(nodes_of(scheduler), 1) == ["r0", "r0", "r1", "r1"]


def test_slices_nest():
    scheduler = tree([[[3], [3]], [[2], [1], [3]], [[1], [1], [1], [3]]])
    submit(scheduler, 8, {"slices": [{"size": 4, "topology": "block"}, PAIRS["slices"]]})
    assert domains(nodes_of(scheduler), 2) == [rack for rack in ("b0/r0", "b0/r1", "b1/r0", "b1/r2") for _ in "12"]


@pytest.mark.parametrize("key", ["g2", "g9"])
def test_a_replacement_waits_for_room_in_its_slice(key):
    scheduler = tree([[1, 1], [1, 1], [1]])
    submit(scheduler, 4, PAIRS)
    assert domains(nodes_of(scheduler), 1) == ["r0", "r0", "r1", "r1"]
    scheduler.remove_node(scheduler.find("g2").node)
    scheduler.ask(key, "g", ONE)
    assert len(nodes_of(scheduler)) == 3
    scheduler.add_node("r1/new", ONE, {"rack": "r1"})
    nodes_of(scheduler)
    assert scheduler.find(key).node == "r1/new"


def test_members_that_are_asked_for_again_return_to_their_own_slices():
    scheduler = tree([[1, 1], [1, 1]])
    submit(scheduler, 4, PAIRS)
    before = nodes_of(scheduler)
    scheduler.withdraw("g0")
    scheduler.withdraw("g3")
    scheduler.ask_many(["g3", "g0"], app="g", resources=ONE)
    assert nodes_of(scheduler) == before


def test_an_elastic_gang_starts_where_all_of_it_will_fit():
    scheduler = tree([[[1], [2], [1, 1, 1], [1, 1, 1]]])
    submit(scheduler, 6, FEW_RACKS | {"min_members": 1})
    assert domains(nodes_of(scheduler), 2) == ["b0/r2"] * 3 + ["b0/r3"] * 3


def test_a_spare_slice_starts_whole_or_waits():
    scheduler = tree([[1, 1, 1], [1, 1], [1]])
    submit(scheduler, 6, PAIRS | {"min_members": 2})
    assert domains(nodes_of(scheduler), 1) == ["r0", "r0", "r1", "r1"]
    scheduler.add_node("r2/new", ONE, {"rack": "r2"})
    assert domains(nodes_of(scheduler), 1)[4:] == ["r2", "r2"]


def test_a_short_spare_slice_starts_although_an_earlier_one_cannot():
    scheduler = tree([[2], [1]])
    submit(scheduler, 5, PAIRS | {"min_members": 2})
    assert nodes_of(scheduler) == ["r0/n0", "r0/n0", "r1/n0"]


def test_a_spare_subgroup_keeps_its_turn_when_its_last_member_comes():
    scheduler = tree([[3]])
    scheduler.add_app("g", gang={"min_members": 1, "subgroups": {"a": {"size": 2}}})
    for rank, name in enumerate([None, "a/0"]):
        scheduler.ask(f"g{rank}", "g", ONE, subgroup=name)
    assert len(nodes_of(scheduler)) == 1
    for rank, name in enumerate(["a/1", "a/1", "a/0"], 2):
        scheduler.ask(f"g{rank}", "g", ONE, subgroup=name)
    assert [each.key for each in scheduler.schedule()] == ["g1", "g4"]


def test_a_quota_stops_the_spare_members():
    scheduler = tree([[1] * 4], queues=[{"name": "default", "resources": {"max": {"cpu": 3}}}])
    submit(scheduler, 4, RACK | {"min_members": 2})
    assert len(nodes_of(scheduler)) == 3


def test_a_small_chief_joins_its_workers():
    scheduler = tree([[[4, 4], [1], [4, 5]], [[9]]])
    scheduler.add_app("g", gang={"min_members": 3, "roles": {"chief": 1}, **FEW_RACKS})
    scheduler.ask("g0", "g", ONE, role="chief")
    scheduler.ask_many(["g1", "g2"], app="g", resources={"cpu": 4})
    assert len(set(domains(nodes_of(scheduler), 2))) == 1


def test_slices_of_a_leader_and_a_worker():
    scheduler = tree([[3, 3], [1, 3], [1, 1, 1], [4]])
    scheduler.add_app("g", gang={"min_members": 4, **PAIRS})
    scheduler.ask_many([{"key": f"g{rank}", "resources": {"cpu": 1 + rank % 2 * 2}} for rank in range(4)], app="g")
    racks = domains(nodes_of(scheduler), 1)
    assert racks[0] == racks[1] != racks[2] == racks[3]


def test_a_member_with_a_required_node_decides_the_rack():
    scheduler = tree([[1, 1], [1, 1, 1]])
    submit(scheduler, 1, RACK | {"min_members": 2})
    scheduler.ask("g1", "g", ONE, required_node="r1/n2")
    assert nodes_of(scheduler) == ["r1/n0", "r1/n2"]


def test_subgroups_give_up_a_first_choice_that_leaves_another_no_room():
    scheduler = tree([[1] * 3, [1] * 4])
    kinds = {"a": {"size": 2, "min": 2, **RACK}, "b": {"size": 3, "min": 1, **RACK}}
    scheduler.add_app("g", gang={"min_members": 7, "subgroups": kinds})
    for rank, name in enumerate(["a/0", "a/0", "a/1", "a/1", "b", "b", "b"]):
        assert nodes_of(scheduler) == []
        scheduler.ask(f"g{rank}", "g", ONE, subgroup=name)
    assert domains(nodes_of(scheduler), 1) == ["r1"] * 4 + ["r0"] * 3


def test_a_subgroup_waits_for_its_members():
    scheduler = tree([[4]])
    scheduler.add_app("g", gang={"min_members": 2, "subgroups": {"a": {"size": 2}}})
    scheduler.ask_many([{"key": f"g{rank}", "subgroup": f"a/{rank // 2}"} for rank in range(3)], app="g", resources=ONE)
    assert len(nodes_of(scheduler)) == 2
    assert [each.cause for each in scheduler.why_pending("g2")] == ["missing_members"]
    scheduler.ask("g3", "g", ONE, subgroup="a/1")
    assert len(nodes_of(scheduler)) == 4


def test_preemption_clears_one_rack_and_passes_over_those_that_it_cannot():
    scheduler = tree([[[1, 1, 1]] * 8], preemption="priority")
    fill(scheduler, *(f"b0/r{rack}/n0" for rack in range(7)), priority=100)
    fill(scheduler, *(f"b0/r{rack}/n1" for rack in range(7)), "b0/r7")
    submit(scheduler, 3, RACK, **PREEMPTS)
    assert domains([each.key for each in scheduler.schedule()], 2) == ["b0/r7"] * 3
    scheduler.confirm()
    assert domains(nodes_of(scheduler), 2) == ["b0/r7"] * 3


def test_preemption_clears_the_rack_whose_victims_matter_least():
    scheduler = tree([[1, 1], [1, 1], [1, 1], [1] * 3], preemption="priority")
    fill(scheduler, "r0", priority=5)
    fill(scheduler, "r2")
    scheduler.add_app("wide", gang=5)
    for node in ("r1/n0", "r1/n1", "r3/n0", "r3/n1", "r3/n2"):
        scheduler.ask(node, "wide", ONE, node=node, allow_preempt_self=True)
    submit(scheduler, 2, RACK, **PREEMPTS)
    assert sorted(each.key for each in scheduler.schedule()) == ["r2/n0#0", "r2/n1#0"]


def test_preemption_keeps_slices_whole_and_evicts_no_more_than_that_takes():
    scheduler = tree([[1, 1], [1, 1], [1, 1], [1]], preemption="priority")
    fill(scheduler, "r0", "r1/n0", "r2/n0")
    submit(scheduler, 4, PAIRS, **PREEMPTS)
    assert sorted(each.key for each in scheduler.schedule()) == ["r1/n0#0", "r2/n0#0"]
    scheduler.confirm()
    assert domains(nodes_of(scheduler), 1) == ["r1", "r1", "r2", "r2"]


def test_a_preference_is_no_reason_to_evict_more():
    scheduler = tree([[1, 1, 1], [1], [1]], preemption="priority")
    fill(scheduler, "r0")
    submit(scheduler, 3, FEW_RACKS, **PREEMPTS)
    assert len(scheduler.schedule()) == 1


def test_room_is_held_within_the_tree():
    scheduler = tree([[[1, 1], [1]], [[1, 1], [1, 1]], [[1]] * 5], hold_after=0)
    fill(scheduler, "b0", "b1/r0", "b1/r1/n0")
    submit(scheduler, 4, BLOCK | PAIRS)
    assert nodes_of(scheduler) == []
    assert domains([node.id for node in scheduler.nodes() if node.reserved_for], 1) == ["b1"] * 4
    scheduler.remove_app("other")
    assert domains(nodes_of(scheduler), 2) == ["b1/r0"] * 2 + ["b1/r1"] * 2


@pytest.mark.parametrize(("nodes", "is_done"), [("r0/n0 r0/n1 r1/n1 r1/n0", True), ("r0/n0 r0/n1 r0/n2 r1/n0", False)])
def test_a_plan_may_name_only_nodes_that_keep_slices_whole(nodes, is_done):
    class Choose(Plugin):
        exclusive = True

        def plan(self, cycle):
            for job in cycle.pending():
                cycle.start(job, nodes.split())

    scheduler = tree([[1, 1, 1], [1, 1], [1] * 4], [Choose()])
    submit(scheduler, 4, PAIRS)
    assert nodes_of(scheduler) == (nodes.split() if is_done else [])


class Favour(Plugin):
    def __init__(self, score):
        self.favour = score

    def score_layout(self, asks, nodes):
        assert [ask.key for ask in asks] == ["g0", "g1"]
        return self.favour(nodes)


def test_a_plugin_chooses_among_the_layouts_with_the_fewest_domains():
    scheduler = tree([[1, 1], [1, 1, 1], [1], [1]], [Favour(lambda nodes: int(nodes[0].attributes["rack"][1]))])
    submit(scheduler, 2, FEW_RACKS)
    assert domains(nodes_of(scheduler), 1) == ["r1", "r1"]


def test_a_bad_score_for_a_layout_names_the_hook():
    scheduler = tree([[1, 1], [1, 1]], [Favour(lambda nodes: 101)])
    submit(scheduler, 2, RACK)
    with pytest.raises(PluginError, match="score_layout"):
        scheduler.schedule()


@pytest.mark.parametrize("plugins", [(), ["least-allocated"]])
def test_small_jobs_keep_whole_racks_and_blocks_free(plugins):
    scheduler = tree([[[4, 4], [4, 4]]] * 3, plugins)
    scheduler.ask_many([f"other{index}" for index in range(11)], app="other", resources=ONE)
    assert Counter(domains(nodes_of(scheduler, "other"), 2)) == {"b0/r0": 8, "b0/r1": 3}


@pytest.mark.parametrize("seed", range(30))
def test_the_caches_decide_as_a_full_scan_does(seed):
    def run(full_scan):
        random, decided = Random(seed), []
        shape = [[[random.randint(1, 4) for _ in range(3)] for _ in range(random.randint(1, 3))] for _ in range(3)]
        plugins = random.choice([(), ["least-allocated"]])
        scheduler = tree(shape, plugins, full_scan, preemption="priority", hold_after=random.choice([0, 1000]))
        for step in range(40):
            options = {"priority": random.randint(0, 2), "allow_preempt_self": True, "allow_preempt_other": True}
            node, size = random.choice(scheduler.nodes()).id, {"cpu": random.randint(1, 2)}
            if (kind := random.random()) < 0.45:
                scheduler.ask(f"ask{step}", "other", size, **options)
            elif kind < 0.7:
                wish = random.choice([RACK, BLOCK | FEW_RACKS, FEW_RACKS, PAIRS, BLOCK | PAIRS])
                submit(scheduler, random.randint(2, 6), wish, f"gang{step}-", resources=size, **options)
            elif kind < 0.8:
                scheduler.update_node(node, attributes=random.choice([{}, {"block": "b0", "rack": "r0"}]))
            else:
                scheduler.release_many([it.key for it in scheduler.node(node).allocations if it.state == "running"])
            decided.append([(each.kind, each.key, each.node) for each in scheduler.schedule()])
            scheduler.confirm()
            scheduler.audit()
        return decided

    assert run(False) == run(True)


@pytest.mark.parametrize(
    ("gang", "message"),
    [
        ({"slices": {"size": 0, "topology": "rack"}}, "size must be"),
        ({"slices": {"size": 2}}, "need a size and a topology"),
        ({"slices": {"size": 2, "topolgy": "rack"}}, "did you mean 'topology'"),
        ({"slices": [{"size": 3, "topology": "block"}, {"size": 2, "topology": "rack"}]}, "multiple of the next"),
        ({"subgroups": {"a/b": {"size": 2}}}, "slash"),
        ({"levels": ["rack", "rack"]}, "each once"),
    ],
)
def test_a_bad_topology_is_refused(gang, message):
    with pytest.raises(InputError, match=message):
        Scheduler().add_app("g", gang=gang)


@pytest.mark.parametrize("levels", ["rack", ["rack", "rack"], [""], ["node", "rack"], list("abcdefghijklmnopq")])
def test_a_bad_list_of_levels_is_refused(levels):
    with pytest.raises(ConfigError, match="topology"):
        Scheduler({"topology": levels})
