"""Clusters whose nodes are named by their paths, as `b0/r1/n2` is."""

from moorage import Scheduler

ONE = {"cpu": 1}
LEVELS = ("zone", "block", "rack")


def paths(shape, prefix=(), letters=None):
    """The path and the cores of each node. `shape` is nested lists, with a number of cores for each node."""
    if isinstance(shape, int):
        yield prefix, shape
        return
    letters = letters or "zbrn"[-depth_of(shape) :]
    for index, inner in enumerate(shape):
        yield from paths(inner, (*prefix, f"{letters[0]}{index}"), letters[1:])


def depth_of(shape):
    return 0 if isinstance(shape, int) else 1 + depth_of(shape[0])


def tree(shape, plugins=(), full_scan=False, **config):
    levels = LEVELS[len(LEVELS) + 1 - depth_of(shape) :]
    scheduler = Scheduler({"topology": levels, **config}, plugins, full_scan)
    for path, cores in paths(shape):
        scheduler.add_node("/".join(path), {"cpu": cores}, dict(zip(levels, path, strict=False)))
    scheduler.add_app("other")
    return scheduler


def submit(scheduler, count, gang, app="g", **options):
    """Members `g0`, `g1` and so on, which by default must all start together."""
    scheduler.add_app(app, gang={"min_members": count, **gang})
    scheduler.ask_many([f"{app}{rank}" for rank in range(count)], **{"app": app, "resources": ONE, **options})


def nodes_of(scheduler, app="g"):
    """Schedule, and return the node of each member that runs, by rank."""
    scheduler.schedule()
    scheduler.audit()
    asks = [ask for node in scheduler.nodes() for ask in node.allocations if ask.app == app and ask.state == "running"]
    return [ask.node for ask in sorted(asks, key=lambda ask: (len(ask.key), ask.key))]


def domains(nodes, depth):
    return ["/".join(node.split("/")[:depth]) for node in nodes]
