"""Short ways to set a scheduler up and to read what it did."""

from moorage import Plugin, ResourceManager, Scheduler

APP = "app"
ONE_CPU = {"cpu": 1}


def cluster(*plugins, nodes=2, capacity=None, config=None, **options):
    """Nodes n1, n2 and so on, of 4 cores unless told otherwise, and one application."""
    scheduler = Scheduler(config, plugins, **options)
    capacity = {"cpu": 4} if capacity is None else capacity
    scheduler.add_nodes({"id": f"n{number}", "capacity": capacity} for number in range(1, nodes + 1))
    scheduler.add_app(APP, "root.default")
    return scheduler


def plugin(name="Policy", /, **members):
    """An instance of a new plugin class. Its functions take no `self`."""
    members = {key: staticmethod(value) if callable(value) else value for key, value in members.items()}
    return type(name, (Plugin,), members)()


def allocations(decisions):
    return {decision.key: decision.node for decision in decisions if decision.kind == "allocation"}


def placed(scheduler):
    """Schedule, audit, and say where each key went."""
    decisions = scheduler.schedule()
    scheduler.audit()
    return allocations(decisions)


def place(scheduler, key, resources=ONE_CPU, **options):
    """Ask and schedule. Returns the node, or None if the ask waits."""
    scheduler.ask(key, APP, resources, **options)
    return placed(scheduler).get(key)


def pending(scheduler):
    return [ask.key for ask in scheduler.pending()]


def reasons(scheduler, key):
    return [str(blocker) for blocker in scheduler.why_pending(key)]


def wait_out(scheduler):
    """Move the clock to the next deadline."""
    scheduler.advance(scheduler.next_deadline - scheduler.now)


def nonzero(resources):
    return {name: amount for name, amount in resources.items() if amount}


def everything(scheduler):
    """All that can be seen of a scheduler, to show that a call changed nothing."""
    scheduler.audit()
    nodes = [
        (node.id, node.capacity, node.free, dict(node.attributes), node.devices, node.drained)
        for node in scheduler.nodes()
    ]
    work = [(ask.key, ask.state, ask.node) for node in scheduler.nodes() for ask in node.allocations]
    apps = [(app.id, app.state, app.pending, app.allocated) for app in scheduler.apps()]
    queues = [(queue.path, queue.pending, queue.allocated) for queue in scheduler.queues()]
    return nodes, work, apps, queues, pending(scheduler), scheduler.now, scheduler.take_decisions()


class Listener(ResourceManager):
    def __init__(self):
        self.events = []
        self.decisions = []

    def on_event(self, event):
        self.events.append(event)

    def on_allocation(self, decision):
        self.decisions.append(decision)

    def on_release(self, decision):
        self.decisions.append(decision)
