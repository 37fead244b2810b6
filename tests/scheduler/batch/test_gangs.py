import pytest

from moorage import InputError, Plugin, PluginError
from tests.scheduler.batch.helpers import FOUR, ONE, TWO, cluster, held, members, queue, run, started
from tests.scheduler.engine.builders import plugin, reasons


def racks(*names, **switches):
    scheduler = cluster(nodes=[], **switches)
    for number, rack in enumerate(names, 1):
        scheduler.add_node(f"n{number}", FOUR, {"rack": rack} if rack else {})
    return scheduler


def test_a_gang_starts_whole_or_not_at_all():
    scheduler = cluster()
    members(scheduler, "g", 3)
    assert started(scheduler) == {}
    assert scheduler.node("n1").free["cpu"] == 4
    assert reasons(scheduler, "g0") == ["gang g can never fit: even empty, the nodes could not take 3 members"]
    scheduler.add_node("n2", FOUR)
    assert len(started(scheduler)) == 3


def test_two_gangs_do_not_deadlock_on_half_the_room_each():
    scheduler = cluster(queue("a"), queue("b"), nodes=[4, 4])
    members(scheduler, "x", 3, queue="root.a")
    members(scheduler, "y", 3, queue="root.b")
    first = started(scheduler)
    assert set(first) == {"x0", "x1", "x2"}
    assert "gang y needs room for 3 members at once" in reasons(scheduler, "y0")[0]
    scheduler.release_many([*first])
    assert set(started(scheduler)) == {"y0", "y1", "y2"}


def test_a_gang_waits_for_its_members_and_roles_to_be_asked_for():
    scheduler = cluster(nodes=[8])
    members(scheduler, "g", 3, gang={"min_members": 3, "roles": {"chief": 1}}, role="worker")
    assert started(scheduler) == {}
    assert reasons(scheduler, "g0") == ["gang g waits for 1 more member(s) to be asked for (1 chief)"]
    scheduler.ask("chief", "g", FOUR, role="chief")
    assert set(started(scheduler)) == {"chief", "g0", "g1"}


def test_members_beyond_the_minimum_start_as_room_comes():
    scheduler = cluster(nodes=[6])
    members(scheduler, "g", 5, gang=2)
    assert list(started(scheduler)) == ["g0", "g1", "g2"]
    scheduler.add_node("n2", TWO)
    assert started(scheduler) == {"g3": "n2"}


def test_members_of_different_sizes_are_packed_if_their_own_order_fails():
    scheduler = cluster(nodes=[4, 4])
    scheduler.add_app("g", gang=3)
    scheduler.ask_many([{"key": f"m{i}", "resources": {"cpu": cpu}} for i, cpu in enumerate((2, 2, 4))], app="g")
    assert len(started(scheduler)) == 3


def test_a_role_does_not_take_the_only_node_that_a_larger_member_fits():
    scheduler = cluster(nodes=[4, 1])
    members(scheduler, "g", 1, FOUR, gang={"min_members": 2, "roles": {"chief": 1}})
    scheduler.ask("chief", "g", ONE, role="chief", nominated_node="n1")
    assert started(scheduler) == {"g0": "n1", "chief": "n2"}


def test_the_last_members_of_a_long_job_run_after_the_others_have_finished():
    scheduler = cluster()
    members(scheduler, "g", 3, gang=2)
    scheduler.release_many([*started(scheduler)])
    assert started(scheduler) == {"g2": "n1"}


def test_members_lost_with_a_node_come_back_together():
    scheduler = cluster(nodes=[4, 2])
    members(scheduler, "g", 3)
    lost = [key for key, node in started(scheduler).items() if node == "n1"]
    scheduler.remove_node("n1")
    scheduler.add_node("n3", FOUR)
    scheduler.ask(lost[0], "g", TWO)
    assert started(scheduler) == {}
    scheduler.ask(lost[1], "g", TWO)
    assert list(started(scheduler)) == lost


def test_a_gang_takes_the_tightest_domain_that_holds_it_and_grows_only_there():
    scheduler = racks("a", "b", "b", "c", "c", "c", None)
    members(scheduler, "g", 3, FOUR, gang={"min_members": 2, "topology": "rack"})
    assert started(scheduler) == {"g0": "n2", "g1": "n3"}
    assert "in one rack" in reasons(scheduler, "g2")[0]
    scheduler.update_node("n7", attributes={"rack": "b"})
    assert started(scheduler) == {"g2": "n7"}


@pytest.mark.parametrize(("wish", "count"), [("topology", 0), ("preferred_topology", 2)])
def test_only_a_preference_lets_a_gang_spread(wish, count):
    scheduler = racks("a", "b")
    members(scheduler, "g", 2, FOUR, gang={"min_members": 2, wish: "rack"})
    assert len(started(scheduler)) == count


@pytest.mark.parametrize(
    ("maximum", "size", "reason"),
    [(None, 5, "even empty, the nodes could not take 2 members"), (5, 3, "it needs 6 cpu, more than its quota")],
)
def test_a_gang_that_can_never_fit_says_so_and_holds_no_room(maximum, size, reason):
    scheduler = cluster(queue("default", maximum=maximum), nodes=[4, 4, 5], hold_share=1)
    members(scheduler, "g", 2, {"cpu": size}, created=-100)
    assert (started(scheduler), held(scheduler)) == ({}, {})
    assert reasons(scheduler, "g0")[0] == f"gang g can never fit: {reason}"
    assert scheduler.next_deadline is None


def test_a_gang_that_cannot_fit_costs_nothing_until_room_for_a_member_is_freed():
    scheduler = cluster(nodes=[4, 4, 1], reservations="none")
    run(scheduler, "default", blocker=4)
    members(scheduler, "g", 2, FOUR)
    assert started(scheduler) == {}
    before = scheduler.stats()["attempts"]
    for index in range(10):
        scheduler.advance(100)
        run(scheduler, "default", "n3", **{f"tiny{index}": 1})
        scheduler.release("default", f"tiny{index}")
        assert started(scheduler) == {}
    assert scheduler.stats()["attempts"] == before
    scheduler.release("default", "blocker")
    assert len(started(scheduler)) == 2


class OnePerNode(Plugin):
    def __init__(self):
        self.asked = []

    def sign(self, ask):
        return ask.tags.get("kind", "")

    def filter(self, ask, node):
        self.asked.append(node.id)
        return "taken" if node.allocations else None


def test_a_member_takes_the_next_node_of_the_last_ones_ranking():
    scheduler = cluster(nodes=[4] * 20, plugins=[counter := OnePerNode()])
    members(scheduler, "g", 10, ONE)
    assert len(set(started(scheduler).values())) == 10
    assert len(counter.asked) == 20 + 9


def test_a_member_with_another_signature_is_not_served_from_that_ranking():
    scheduler = cluster(nodes=[4] * 20, plugins=[counter := OnePerNode()])
    members(scheduler, "g", 1, ONE, gang=2)
    scheduler.ask("other", "g", ONE, tags={"kind": "other"})
    assert len(set(started(scheduler).values())) == 2
    assert len(counter.asked) == 20 + 20


def test_a_trial_that_fails_unreserves_each_member():
    booked = set()
    keeper = plugin(reserve=lambda ask, node: booked.add(ask.key), unreserve=lambda ask, node: booked.remove(ask.key))
    scheduler = cluster(plugins=[keeper])
    members(scheduler, "g", 3)
    assert (started(scheduler), booked) == ({}, set())


def test_a_fault_sets_aside_the_member_that_caused_it():
    scheduler = cluster(plugins=[plugin(filter=lambda ask, node: 1 / (ask.key != "g1") and None)])
    members(scheduler, "g", 3, gang=2)
    with pytest.raises(PluginError, match="g1"):
        scheduler.schedule()
    assert list(started(scheduler)) == ["g0", "g2"]


@pytest.mark.parametrize("gang", [-1, "many", {"min_member": 2}, {"topology": "a", "preferred_topology": "b"}])
def test_a_malformed_gang_is_refused(gang):
    with pytest.raises(InputError):
        cluster().add_app("g", gang=gang)


def test_a_gang_that_a_filter_refuses_only_once_a_member_is_reserved_is_told_so():
    taken = []
    licence = plugin(
        filter=lambda ask, node: "no licence" if taken else None,
        reserve=lambda ask, node: taken.append(ask.key),
        unreserve=lambda ask, node: taken.remove(ask.key),
    )
    scheduler = cluster(plugins=[licence])
    members(scheduler, "g", 2)
    assert started(scheduler) == {}
    assert reasons(scheduler, "g0") == ["gang g has room, but at its last try a plugin refused one of its members"]
