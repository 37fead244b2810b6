"""Seeded runs under any switches, with the cached engine beside a full scan. Without a model, a run is cheap."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

from moorage import ConfigError, Resources, Scheduler
from moorage.config import load_config
from moorage.testing import Vocabulary
from moorage.testing.generate.calls import SCHEDULE, Call
from moorage.testing.generate.combining import CombiningGenerator
from moorage.testing.generate.shrinking import Case, shrink
from moorage.testing.generate.steps import then_schedule
from moorage.testing.oracle.invariants import MAX_STEPS, require_equal, take_bounded
from tests.properties import policies
from tests.scheduler.batch.world import PREEMPTED, SeededGenerator, earmarks, names_in

SWITCHES = {
    "reservations": ("hold", "hold", "node", "none"),
    "preemption": ("reclaim", "reclaim", "priority", "priority", "yunikorn", "none", ("reclaim", "priority")),
    "shares": ("guarantee", "guarantee", "weighted", "weighted", "proportion", "capacity"),
    "keep_guarantees": (False, False, True),
    "strict_budgets": (False, True),
    "release_timeout": (600, 30, "never"),
    "hold_after": (60, 0),
    "hold_share": (0.5, 1, 0),
    "extra_holds_after": (28800, 0, 100),
    "half_life": (None, 100),
    "idle_timeout": ("never", 30),
    "empty_asks": ("place", "reject"),
    "cluster_quota": (False, True),
    "node_order": ("fair", "binpacking", "registration"),
    "ask_order": ("application", "priority"),
    "topology": ((), (), ("zone",)),
    "layouts": ("fewest", "fewest", "fullest"),
}
VOCABULARY = Vocabulary(
    capacity={"cpu": (4, 8, 6, 2), "memory": (8, 16)},
    requests={"cpu": (1, 2, 2, 4, 3, 2, None), "memory": (None, None, None, 4, 8)},
    attributes={"zone": ("a", "a", "b", "b", None)},
    tags={"zone": (None, None, None, None, "a", "b")},
    devices=(None, 2),
    gpus=(None,) * 7 + (0.5, 1),
    durations=(None, None, 30, 1000),
)
VOCABULARIES = (
    VOCABULARY,
    VOCABULARY,
    # Few sizes, so that most asks and gangs have equals.
    replace(VOCABULARY, capacity={"cpu": (4, 6)}, requests={"cpu": (2, 2, 3)}, gpus=(None,), priorities=(None, 1)),
    # Unhealthy devices, device memory, and nodes that lack a resource.
    Vocabulary(),
)
PLUGINS = (
    *((), (), (policies.SameZone,), (policies.SameZone, "best-fit"), (policies.SmallFirst,)),
    *((policies.SameZone, policies.AvoidOwnKind), (policies.SpreadOverZones,), (policies.Licences,)),
    *((policies.SameZone, policies.RefusesLate), (policies.NeedsCompany,), (policies.FewPerNode,)),
)


def submit_preemptors(steps, rng):
    """Any submission, with every right that preemption needs."""
    rights = {"allow_preempt_other": True, "allow_preempt_self": True, "created": -100}
    return [Call("ask", rights | it.fields) if it.name == "ask" else it for it in steps.submit(rng)]


def contend_with_gangs(steps, rng):
    return steps.contend_with_gangs(rng) if steps.nodes else []


def end_apps(steps, rng):
    """Without this, the first work would keep the nodes for the whole run."""
    return [call for _ in range(len(steps.apps) // 2) for call in steps.end_app(rng)]


MOVES = (
    *(CombiningGenerator.submit, submit_preemptors, submit_preemptors, contend_with_gangs, end_apps),
    *(CombiningGenerator.change_nodes, CombiningGenerator.end_work, CombiningGenerator.wait) * 2,
)


class Twins:
    """With `slice_steps`, the cached scheduler takes each cycle in slices of that many steps."""

    def __init__(self, config, plugins, slice_steps):
        self.slice_steps = slice_steps
        self.case, loaded = Case(config, []), load_config(config)
        self.cached, self.full_scan = Scheduler(loaded, plugins), Scheduler(loaded, plugins, full_scan=True)

    def take(self, call):
        self.case.calls.append(call)
        decisions = self.in_slices() if call == SCHEDULE and self.slice_steps else take_bounded(call, self.cached)
        require_equal(f"the decisions of {call.name}", decisions, take_bounded(call, self.full_scan), "a full scan")
        if call == SCHEDULE:
            require_equal("the earmarks", earmarks(self.cached), earmarks(self.full_scan), "a full scan")
            require_equal("what a further cycle decides", [], take_bounded(call, self.full_scan), "a full scan")
            self.cached.audit()
        return decisions

    def in_slices(self):
        decisions = []
        for _ in range(MAX_STEPS):
            decisions += self.cached.schedule(steps=self.slice_steps)
            if self.cached.paused_after is None:
                return decisions
        raise AssertionError("the slices of a cycle do not end")


class Run:
    """`reached` has each switch's value paired with each option or call that a cycle met under it.

    It also has each pair of `reservations` and `preemption` with each option. `seen` counts situations.
    """

    def __init__(self, seed):
        self.rng = rng = SeededGenerator(seed, VOCABULARIES[seed % len(VOCABULARIES)])
        self.plugins, self.config = rng.pick(PLUGINS), self.draw_config()
        self.twins = Twins(self.config, self.plugins, slice_steps=(None, None, 1, None, 3)[seed % 5])
        self.steps = CombiningGenerator(load_config(self.config))
        self.apps, self.asks, self.news = {}, {}, set()
        self.reached, self.seen = set(), Counter()

    def draw_config(self, names=None):
        while True:
            tree, switches = self.rng.queue_tree(), self.rng.each(SWITCHES)
            if names in (None, names_in(tree)):
                with suppress(ConfigError):
                    load_config(config := {"queues": self.rng.furnished(tree, switches["shares"]), **switches})
                    return config

    def play(self, moves):
        for call in self.steps.initial_cluster(self.rng):
            self.take(call)
        for _ in range(moves):
            if self.rng.one_in(60):
                self.config = self.draw_config(names_in(self.config["queues"]))
                self.steps.config = load_config(self.config)
                self.take(Call("reconfigure", {"config": self.config}))
            for call in then_schedule(self.rng.pick(MOVES), self.steps, self.rng):
                self.take(call)

    def take(self, call):
        decisions = self.twins.take(call)
        if call.name == "add_app":
            self.apps[call.fields["id"]] = call.fields
        elif call.name == "ask":
            self.asks[call.fields["key"]] = call.fields
        if call != SCHEDULE:
            is_replacement = call.name == "add_node" and "remove_node" in self.news
            self.news |= {"replace a node"} if is_replacement else features_of(call, self.apps)
            return
        self.reached |= {(name, self.config.get(name), feature) for name in SWITCHES for feature in self.news}
        policies = self.config["reservations"], self.config["preemption"]
        self.reached |= {(*policies, feature[1]) for feature in self.news if isinstance(feature, tuple)}
        self.news = set()
        self.count_waiting_gangs()
        self.count_evictions([each for each in decisions if each.termination == PREEMPTED])

    def count_waiting_gangs(self):
        first = {ask.app: ask for ask in self.twins.cached.pending() if ask.state == "pending"}
        gangs = [(self.apps[app], ask) for app, ask in first.items() if "gang" in self.apps[app]]
        shapes = Counter(repr((app["queue"], app["gang"], ask.resources, ask.gpu)) for app, ask in gangs)
        self.seen["equal gangs wait"] += any(count > 1 for count in shapes.values())

    def count_evictions(self, evictions):
        for eviction in evictions if self.config["preemption"] != "yunikorn" else ():
            preemptor, app = self.asks[eviction.preemptor], self.apps[eviction.app]
            is_gang, view = "gang" in app, self.twins.cached.app(eviction.app)
            lost = (self.twins.cached.find(it.key).resources for it in evictions if it.app == view.id)
            taken, leaf = sum(lost, Resources()), self.steps.config.partitions[0].queues[view.queue]
            facts = {
                "a gang is evicted whole": is_gang and taken == view.allocated,
                "a gang loses spare members": is_gang and taken != view.allocated,
                "a gang with a topology preempts": "topology" in self.apps[preemptor["app"]].get("gang", ()),
                "an ask with a static filter preempts": policies.SameZone in self.plugins and "tags" in preemptor,
                "a victim has a budget": "budgets" in self.asks[eviction.key],
                "a weighted share is reclaimed": (self.config["shares"], self.config["preemption"])
                == ("weighted", "reclaim"),
                "a victim has a minimum runtime": leaf.settings.min_runtime,
            }
            self.seen.update(fact for fact, holds in facts.items() if holds)

    def shrunk(self, failure):
        """The fewest steps that fail in the same way, as text."""

        def fails(case):
            try:
                twins = Twins(case.config, self.plugins, self.twins.slice_steps)
                for call in case.calls:
                    twins.take(call)
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # A panic is not an Exception.
                fails.error = error if type(error) is type(failure) else fails.error
                return type(error) is type(failure)
            return False

        fails.error = failure
        case = shrink(self.twins.case, fails)
        return "\n".join(map(str, (f"plugins={self.plugins}", f"config={case.config}", *case.calls, fails.error)))


def features_of(call, apps):
    """A call's name, or for an ask each option paired with the kind of its application."""
    if call.name == "update_node":
        return {f"update {part}" for part in call.fields if part != "id"}
    if call.name != "ask":
        return {call.name}
    app = apps[call.fields["app"]]
    kinds = list(app.get("gang", ())) or ["placeholders" if "placeholder_ask" in app else "plain"]
    return {(kind, option) for kind in kinds for option in call.fields}
