"""A resource manager that writes everything down, and short ways to build a cluster."""

from moorage import ResourceManager, Scheduler


class Recorder(ResourceManager):
    def __init__(self):
        self.calls = []
        self.events = []

    def on_allocation(self, decision):
        self.calls.append(("allocation", decision.key, decision.node))

    def on_release(self, decision):
        self.calls.append(("release", decision.key, decision.termination))

    def on_ask_rejected(self, decision):
        self.calls.append(("ask rejected", decision.key, decision.reason))

    def on_app_rejected(self, decision):
        self.calls.append(("app rejected", decision.app, decision.reason))

    def on_node_rejected(self, node, reason):
        self.calls.append(("node rejected", node, reason))

    def on_event(self, event):
        self.events.append(event)


def queue(name, guaranteed=None, max=None, **more):
    return {"name": name, "resources": {"guaranteed": guaranteed, "max": max}, **more}


def tree(*leaves):
    return [{"name": "root", "submitacl": "*", "queues": list(leaves)}]


def yunikorn(*leaves):
    """A `queues.yaml` with these children of root."""
    return {"partitions": [{"name": "default", "queues": tree(*leaves)}]}


def cluster(*leaves, cpus=(4,), dialect="yunikorn", **options):
    """Nodes n1, n2... of these sizes, and in each leaf (by default `a`) an application and a user of the same name."""
    leaves = leaves or (queue("a"),)
    scheduler = Scheduler({"dialect": dialect, **yunikorn(*leaves)}, **options)
    for number, cpu in enumerate(cpus, 1):
        scheduler.add_node(f"n{number}", {"cpu": cpu})
    for leaf in leaves:
        scheduler.add_app(leaf["name"], f"root.{leaf['name']}", leaf["name"])
    if "manager" in options:
        options["manager"].scheduler = scheduler
    return scheduler


def decide(scheduler):
    """Schedule and audit. An allocation is its key and node; a release, its key and termination."""
    decisions = scheduler.schedule()
    scheduler.audit()
    return [(each.key, each.termination or each.node) for each in decisions]


ONE, TWO, FOUR = {"cpu": 1}, {"cpu": 2}, {"cpu": 4}
PREEMPTED, REPLACED, STOPPED = "PREEMPTED_BY_SCHEDULER", "PLACEHOLDER_REPLACED", "STOPPED_BY_RM"
