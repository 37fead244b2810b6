"""A scheduler whose plan is written one call at a time."""

from moorage import Plugin, Scheduler


class Scripted(Plugin):
    exclusive = True

    def __init__(self):
        self.calls, self.script, self.result = [], None, None

    def plan(self, cycle):
        self.calls.append(cycle.now)
        script, self.script = self.script, None
        if script:
            self.result = script(cycle, {job.key: job for job in cycle.running() + cycle.pending()})


class Cluster:
    """Nodes n1, n2 and so on, of 4 cores each. Every job is an application of the same name."""

    def __init__(self, *plugins, nodes=1, config=None, exclusive=True, **node):
        self.policy = Scripted()
        self.policy.exclusive = exclusive
        self.scheduler = Scheduler(config, [self.policy, *plugins])
        self.decisions = []
        for number in range(1, nodes + 1):
            self.scheduler.add_node(f"n{number}", {"cpu": 4}, **node)

    def job(self, name, cpu=4, *, members=None, gang=None, queue="root.default", user="nobody", **options):
        if name not in [app.id for app in self.scheduler.apps()]:
            assert self.scheduler.add_app(name, queue, user, gang=gang or members) is None
        keys = [f"{name}/{number}" for number in range(members)] if members else [name]
        self.scheduler.ask_many(keys, app=name, resources={"cpu": cpu}, **options)

    def plan(self, script):
        """Run a cycle whose plan is `script(cycle, jobs by key)`, and return what that returns."""
        self.policy.script = script
        self.scheduler.add_app("a change"), self.scheduler.remove_app("a change")
        self.scheduler.take_decisions()
        self.schedule()
        assert self.policy.script is None
        return self.policy.result

    def start(self, *names):
        assert all(self.plan(lambda cycle, jobs: [cycle.start(jobs[name]) for name in names]))

    def schedule(self):
        self.decisions = [(each.kind, each.key, each.node) for each in self.scheduler.schedule()]
        self.scheduler.audit()
        return self.decisions


def queue(**settings):
    """A configuration with these settings for root.default."""
    return {"queues": [{"name": "default", **settings}]}


def keys(jobs):
    return [job.key for job in jobs]
