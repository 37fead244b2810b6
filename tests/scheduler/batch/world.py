"""A seeded resource manager that contends for room, and checks each decision against the model."""

import inspect
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from moorage import ConfigError, Gpu, Plugin, PluginError, Resources, Scheduler
from moorage.config import load_config
from moorage.testing.generate.calls import SCHEDULE, Call
from moorage.testing.generate.drawing import ValueGenerator, given
from moorage.testing.oracle.invariants import check_allocation, take_bounded
from moorage.testing.oracle.model.state import ModelState
from moorage.testing.vocabulary import Vocabulary

GIB = 2**30
PREEMPTED = "PREEMPTED_BY_SCHEDULER"
VOCABULARY = Vocabulary(
    capacity={"cpu": (4, 8, 8, 6), "memory": (8, 16)},
    requests={"cpu": (1, 2, 2, 3, 4, 1, 6), "memory": (None, None, 1, 4, 8)},
    attributes={"rack": ("a", "a", "b", "b", None)},
    tags={"rack": (None,) * 5 + ("a",), "solo": (None,) * 4 + ("yes",)},
    devices=(None, {"count": 2, "memory": 16 * GIB}, {"count": 1, "memory": 16 * GIB, "slots": 2}),
    gpus=(None,) * 9 + (Gpu(1), Gpu(2), Gpu(share=0.5), Gpu(share=0.75), Gpu(memory=12 * GIB)),
    priorities=(0, 0, 1, 5),
    durations=(None, None, 30, 200, 1000),
)


class SeededGenerator(ValueGenerator):
    def __init__(self, seed, vocabulary=VOCABULARY):
        super().__init__(random.Random(seed).randrange, vocabulary)

    def queue_tree(self):
        """Half are flat and without caps, so that it is the nodes that are fought over."""
        if self.one_in(2):
            return super().queue_tree()
        return [{"name": name, "resources": {"guaranteed": {"cpu": self.pick(range(2, 12))}}} for name in "abc"]

    def furnished(self, queues, shares):
        """The tree, with moorage's own settings added to its leaves."""
        for leaf in (leaf for queue in queues for leaf in queue.get("queues", [queue])):
            extras = {"preemption.within": "enabled", "preemption.minruntime": "40s", "application.sort.policy": "drf"}
            leaf.setdefault("properties", {}).update({key: extras[key] for key in extras if self.one_in(5)})
            resources = leaf.setdefault("resources", {})
            if self.one_in(3):
                resources["guaranteed"] = self.pick(({"cpu": 4}, {"cpu": 6}, {"cpu": 8, "memory": 8}, {"memory": 8}))
            if shares == "weighted":
                leaf["weight"] = self.pick((1, 2, 0.5))
        return queues

    def config(self, policy, queues):
        shares = self.pick(("guarantee", "guarantee", "weighted"))
        queues = self.furnished(queues, shares)
        strict = {"strict_budgets": len(queues) == 2}
        drawn = {"hold_share": (None, 1, 0.3), "half_life": (None, None, 100), "reservations": (None, None, "none")}
        return {"queues": queues, "preemption": policy, "shares": shares, **strict, **self.each(drawn)}

    def gang(self):
        roles = {"roles": {"chief": 1}} if self.one_in(4) else {}
        topology = self.pick(({}, {}, {"topology": "rack"}, {"preferred_topology": "rack"}))
        return {"min_members": self.pick((2, 2, 3)), **roles, **topology}


def names_in(tree):
    return [(queue["name"], names_in(queue.get("queues", ()))) for queue in tree]


class Racks(Plugin):
    static = True

    def sign(self, ask):
        return ask.tags.get("rack", "")

    def filter(self, ask, node):
        return None if ask.tags.get("rack") in (None, node.attributes.get("rack")) else "another rack"

    def score(self, ask, node):
        return 50 * (node.attributes.get("rack") == "b")


class Solo(Plugin):
    """At most one tagged ask on a node. It does not sign."""

    def filter(self, ask, node):
        return "taken" if "solo" in ask.tags and any("solo" in it.tags for it in node.allocations) else None


class SignedSolo(Solo):
    def sign(self, ask):
        return "solo" in ask.tags


class Bookkeeper(Plugin):
    """If `picky`, it never lets an ask of priority 1 onto n1."""

    def __init__(self, picky=False):
        self.picky, self.booked = picky, {}

    def reserve(self, ask, node):
        assert ask.key not in self.booked
        if self.picky and (ask.priority, node.id) == (1, "n1"):
            return "not here"
        self.booked[ask.key] = node.id
        return None

    def unreserve(self, ask, node):
        assert self.booked.pop(ask.key, node.id) == node.id


class Picky(Bookkeeper):
    def __init__(self):
        super().__init__(picky=True)


class Faulty(Plugin):
    def __init__(self):
        self.calls, self.mended = 0, False

    def filter(self, ask, node):
        self.calls += 1
        if self.calls % 23 == 0 and not self.mended:
            raise ZeroDivisionError


PLUGINS = [(), (), (Racks,), (SignedSolo,), (Solo, Racks), (Bookkeeper, SignedSolo), (Picky,), (Faulty, Bookkeeper)]


@cache
def parameters_of(method):
    return list(inspect.signature(getattr(Scheduler, method)).parameters)[1:]


def earmarks(scheduler):
    return {ask.key: (ask.state, ask.node, ask.devices) for ask in scheduler.pending()}


@dataclass
class Work:
    key: str
    app: str
    fields: dict
    node: str | None = None
    devices: tuple = ()
    leaving: str | None = None

    @property
    def resources(self):
        return Resources(self.fields["resources"])

    @property
    def gpu(self):
        return self.fields.get("gpu", Gpu(0))


class World:
    """Each call goes to a cached scheduler and to a twin with `full_scan`, unless a plugin counts its calls."""

    def __init__(self, seed, policy, plugins=None):
        self.rng, self.policy = SeededGenerator(seed), policy
        self.kinds = self.rng.pick(PLUGINS) if plugins is None else plugins
        self.plugins = [kind() for kind in self.kinds]
        self.draw_config()
        self.scheduler = Scheduler(self.loaded, self.plugins)
        self.twins = [] if Faulty in self.kinds else [Scheduler(self.loaded, self.kinds, full_scan=True)]
        self.model = ModelState(self.loaded, 0)
        self.nodes, self.apps, self.work, self.log = {}, {}, {}, [("config", (self.config,), {})]
        self.finished, self.seen, self.serial = Counter(), Counter(), 0
        self.overheads, self.relabelled_apps = {}, set()
        for _ in range(self.rng.pick((1, 2, 3, 4))):
            self.add_node()

    def draw_config(self, names=None):
        """Draw a valid configuration, with these queue names if they are given, and parse it once."""
        while True:
            tree = self.rng.queue_tree()
            if names in (None, names_in(tree)):
                with suppress(ConfigError):
                    self.loaded = load_config(config := self.rng.config(self.policy, tree))
                    self.config, self.queues = config, self.loaded.partitions[0].queues
                    return

    def call(self, name, *args, **options):
        self.log.append((name, (self.config,) if name == "reconfigure" else args, options))
        for scheduler in (self.scheduler, *self.twins):
            getattr(scheduler, name)(*args, **options)
        fields = dict(zip(parameters_of(name), args, strict=False)) | given(options)
        if name == "add_app":
            self.model.add_app(fields, fields["queue"])
        elif name == "reconfigure":
            self.model.configure(*args)
        else:
            self.model.take(Call(name, fields))

    def name(self, prefix):
        self.serial += 1
        return f"{prefix}{self.serial}"

    def running(self, app=None):
        return [it for it in self.work.values() if it.node and not it.leaving and app in (None, it.app)]

    def pending(self):
        return [it for it in self.work.values() if not it.node]

    def allocated_on(self, node):
        return [it for it in self.work.values() if it.node == node]

    # Moves

    def add_node(self):
        node, fields = self.name("n"), self.rng.node()
        self.nodes[node] = fields
        self.call("add_node", node, **fields)

    def add_app(self, gang):
        app = self.name("app")
        self.apps[app] = {"queue": self.rng.pick([it.path for it in self.queues.values() if it.leaf]), "gang": gang}
        self.call("add_app", app, user=self.rng.pick(VOCABULARY.users), **self.apps[app])
        return app

    def ask(self, app, fields):
        work = Work(self.name("k"), app, fields)
        self.work[work.key] = work
        self.call("ask", work.key, app, **fields)
        return work

    def submit(self, **options):
        rng = self.rng
        gang = rng.gang() if rng.one_in(3) else None
        app = self.add_app(gang)
        fields = rng.ask()
        rights = {"allow_preempt_self": not rng.one_in(8), "allow_preempt_other": not rng.one_in(5)}
        if rng.one_in(2):
            # Its preemption delay is over.
            fields["created"] = self.model.now - 30
        for index in range(gang["min_members"] + rng.pick((0, 0, 1, 2)) if gang else rng.pick((1, 2, 3))):
            extras = {
                "role": "chief" if gang and index == 1 else None,
                "member_priority": index % 2 if self.serial % 5 == 0 else None,
                "allow_reclaim": self.serial % 2 == 0,
                "budgets": rng.pick((None, None, ["pdb"])),
                "required_node": rng.pick([*self.nodes]) if rng.one_in(25) else None,
                "nominated_node": rng.pick([*self.nodes]) if rng.one_in(25) else None,
            }
            self.ask(app, {**(rng.ask_like(fields) if rng.one_in(3) else fields), **rights, **extras, **options})
        return app

    def contend(self):
        """A gang that may be evicted, and asks that may evict, all small enough to be within a guarantee."""
        app, size = self.add_app({"min_members": 2}), {"resources": {"cpu": 2}, "priority": 0, "role": None}
        for _ in range(self.rng.pick((2, 4))):
            self.ask(app, {**size, "allow_preempt_self": True})
        app, rights = self.add_app(None), {"allow_preempt_self": True, "allow_preempt_other": True}
        for _ in range(2):
            self.ask(app, {**size, **rights, "priority": 1, "created": self.model.now - 30})

    def end(self, work):
        self.finished[work.app] += bool(work.node) and work.leaving != PREEMPTED
        self.call("release", work.app, self.work.pop(work.key).key)

    def release(self):
        if self.work:
            self.end(self.rng.pick([*self.work.values()]))

    def withdraw(self):
        """Only what is pending, because a gang that loses a running member may run below its minimum."""
        if self.pending():
            self.call("withdraw", self.work.pop(self.rng.pick(self.pending()).key).key)

    def terminate(self):
        if self.running():
            work = self.rng.pick(self.running())
            work.leaving = "of its own accord"
            self.call("terminate", work.key)

    def refuse(self):
        if self.running():
            work = self.rng.pick(self.running())
            work.node = None
            self.call("refuse", work.key)

    def confirm(self, resubmit=True, at_most=None):
        for work in [it for it in self.work.values() if it.leaving == PREEMPTED][:at_most]:
            self.call("confirm", self.work.pop(work.key).key)
            if resubmit:
                self.ask(work.app, work.fields)

    def confirm_one(self):
        self.confirm(at_most=1)

    def wait(self):
        self.call("advance", self.rng.pick((1, 30, 30, 61, 61, 700)))

    def replace_node(self):
        node = self.rng.pick([*self.nodes])
        self.call("remove_node", node)
        del self.nodes[node]
        self.add_node()
        for work in self.allocated_on(node):
            self.ask(work.app, self.work.pop(work.key).fields)

    def update_node(self):
        node = self.rng.pick([*self.nodes])
        self.nodes[node] = {**self.nodes[node], "capacity": self.rng.node()["capacity"]}
        self.call("update_node", node, self.nodes[node]["capacity"])

    def relabel(self):
        node, attributes = self.rng.pick([*self.nodes]), self.rng.each(VOCABULARY.attributes)
        self.nodes[node] = {**self.nodes[node], "attributes": attributes}
        self.relabelled_apps |= {work.app for work in self.allocated_on(node)}
        self.call("update_node", node, attributes=attributes)

    def set_overhead(self):
        node = self.rng.pick([*self.nodes])
        self.overheads[node] = self.rng.each({"cpu": (None, 1, 2)})
        self.call("set_overhead", node, self.overheads[node])

    def remove_app(self):
        if self.apps:
            self.call("remove_app", app := self.rng.pick([*self.apps]))
            del self.apps[app]
            self.work = {key: work for key, work in self.work.items() if work.app != app}

    def reconfigure(self):
        self.draw_config(names_in(self.config["queues"]))
        self.call("reconfigure", self.loaded)

    def set_budget(self):
        self.call("set_budget", "pdb", self.rng.pick((0, 1, 2, None)))

    def explain(self):
        """Only the cached scheduler is asked, which must not change what it decides."""
        for work in self.pending()[:3] if self.twins else ():
            self.scheduler.why_pending(work.key)
            self.scheduler.plan_preemption(work.key)

    def move(self):
        common = [self.submit, self.submit, self.wait, self.wait, self.release, self.confirm, self.confirm_one]
        rare = [self.terminate, self.refuse, self.replace_node, self.update_node, self.remove_app, self.reconfigure]
        rare += [self.terminate, self.set_budget, self.explain, self.withdraw, self.relabel, self.set_overhead]
        rare.append(self.contend)
        self.rng.pick([*common * 3, *rare])()

    # Decisions

    def decide(self):
        return take_bounded(SCHEDULE, self.scheduler)

    def schedule(self):
        """Returns the evictions."""
        self.log.append(("schedule", (), {}))
        decisions = []
        while True:
            try:
                decisions += self.decide()
                break
            except PluginError as error:
                if not isinstance(error.__cause__, ZeroDivisionError):
                    raise
                decisions += error.decisions
        self.log.append(("#", decisions, {}))
        for twin in self.twins:
            theirs = take_bounded(SCHEDULE, twin)
            assert theirs == decisions, f"full_scan decides otherwise: {theirs}"
            assert earmarks(twin) == earmarks(self.scheduler), "full_scan earmarks other room"
        self.scheduler.audit()
        decisions = [it for it in decisions if it.kind == "allocation" or it.termination == PREEMPTED]
        for decision in decisions:
            (self.enter_allocation if decision.kind == "allocation" else self.enter_eviction)(decision)
            self.model.apply(decision)
        for app in {decision.app for decision in decisions if self.apps[decision.app]["gang"]}:
            self.check_gang(app, evicted=[it.kind for it in decisions if it.app == app][-1] == "release")
        for keeper in (it for it in self.plugins if isinstance(it, Bookkeeper)):
            assert keeper.booked == {it.key: it.node for it in self.work.values() if it.node}
        self.seen["holds"] += any(node.reserved_for for node in self.scheduler.nodes())
        return [decision for decision in decisions if decision.kind == "release"]

    def enter_allocation(self, decision):
        work = self.work[decision.key]
        check_allocation(self.model, decision)
        work.node, work.devices = decision.node, decision.devices
        self.seen["members" if self.apps[work.app]["gang"] else "allocations"] += 1

    def enter_eviction(self, decision):
        work = self.work[decision.key]
        assert decision.preemptor in self.work, f"{work.key} is evicted for no known ask"
        assert work.node, f"{work.key} is evicted, but does not run"
        assert not work.leaving, f"{work.key} is counted twice"
        work.leaving = PREEMPTED
        self.seen["evicted members" if self.apps[work.app]["gang"] else "evictions"] += 1

    def check_gang(self, app, evicted):
        gang, members = self.apps[app]["gang"], self.running(app)
        excused = 0 if evicted else self.finished[app]
        if members:
            assert len(members) + excused >= gang["min_members"], f"gang {app} runs below its minimum"
            has_chief = any(it.fields["role"] for it in members)
            assert has_chief or excused or "roles" not in gang, f"gang {app} runs without its chief"
        if "topology" in gang and members and app not in self.relabelled_apps:
            [rack] = {self.nodes[it.node].get("attributes", {}).get("rack") for it in members}
            assert rack

    def usage(self, path):
        below = (it for it in self.work.values() if f"{self.apps[it.app]['queue']}.".startswith(f"{path}."))
        return sum((it.resources for it in below if it.node), Resources())

    def path_of(self, work):
        return [path for path in self.queues if f"{self.apps[work.app]['queue']}.".startswith(f"{path}.")]

    def churn(self, moves):
        for _ in range(moves):
            self.move()
            if not self.rng.one_in(4):
                self.schedule()

    def mend(self):
        """From now on no plugin fails, and no ask is still in backoff."""
        for plugin in self.plugins:
            plugin.mended = True
        self.call("advance", 61)

    def transcript(self):
        lines = [
            f"{name} {' '.join(map(str, args))} { {k: v for k, v in options.items() if v} or '' }"
            for name, args, options in self.log
        ]
        return "\n".join([f"plugins {[kind.__name__ for kind in self.kinds]}", *lines])
