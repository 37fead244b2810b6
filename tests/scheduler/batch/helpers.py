"""Short ways to set up queues that compete for nodes."""

from moorage import Scheduler

ONE, TWO, FOUR = {"cpu": 1}, {"cpu": 2}, {"cpu": 4}
PREEMPTOR = {"allow_preempt_other": True, "priority": 10, "created": -30}
"""It has waited its delay, and outranks what `run` starts, so it preempts under either policy."""


def queue(name, guaranteed=None, maximum=None, deserved=None, properties=None, **fields):
    amounts = {"guaranteed": guaranteed, "max": maximum, "deserved": deserved}
    resources = {key: {"cpu": value} if isinstance(value, int) else value for key, value in amounts.items() if value}
    return {"name": name, "resources": resources, "properties": properties or {}, **fields}


def cluster(*queues, nodes=(4,), plugins=(), full_scan=False, **switches):
    """Nodes n1, n2 and so on, with these cores or capacities. Each leaf has an application of its own name."""
    scheduler = Scheduler({"version": 1, "queues": list(queues), **switches}, plugins, full_scan)
    for number, size in enumerate(nodes, 1):
        scheduler.add_node(f"n{number}", {"cpu": size} if isinstance(size, int) else size)
    for leaf in (each for each in scheduler.queues() if each.leaf):
        scheduler.add_app(leaf.path.rpartition(".")[2], leaf.path)
    return scheduler


def run(scheduler, app, node="n1", **sizes):
    """Report work that runs and may be evicted. Each size is cores, or the arguments of `ask`."""
    for key, size in sizes.items():
        fields = {"resources": {"cpu": size}} if isinstance(size, int) else size
        scheduler.ask(key, app, node=node, **{"allow_preempt_self": True, **fields})


def members(scheduler, app, count, resources=TWO, gang=None, queue="root.default", **options):
    """Submit a gang whose members are app0, app1 and so on."""
    scheduler.add_app(app, queue, gang=gang or count)
    scheduler.ask_many([f"{app}{index}" for index in range(count)], app=app, resources=resources, **options)


def decide(scheduler):
    """Schedule and audit. Returns where each key went, and the keys evicted."""
    decisions = scheduler.schedule()
    scheduler.audit()
    started = {each.key: each.node for each in decisions if each.kind == "allocation"}
    return started, [each.key for each in decisions if each.termination == "PREEMPTED_BY_SCHEDULER"]


def started(scheduler):
    placed, victims = decide(scheduler)
    assert victims == []
    return placed


def evicted(scheduler):
    return decide(scheduler)[1]


def confirmed(scheduler):
    """What starts once every victim has gone."""
    scheduler.confirm()
    return started(scheduler)


def held(scheduler):
    return {node.id: list(node.reserved_for) for node in scheduler.nodes() if node.reserved_for}
