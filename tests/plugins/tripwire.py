"""A plugin that does something unusual once, in one hook, for the second of three asks."""

from moorage import Plugin
from tests.scheduler.engine.builders import APP, ONE_CPU, cluster

NODE_HOOKS = ["filter", "score", "choose_devices", "reserve", "permit", "pre_bind", "bind"]
ASK_HOOKS = ["order_ask", "sign", "pre_filter", "pre_score", "normalize_score", *NODE_HOOKS]


class Tripwire(Plugin):
    def __init__(self, hook, action):
        self._hook = hook
        self._action = action
        self.reserved = set()

    def _step(self, hook, ask, reply=None):
        if (hook, ask.key) == (self._hook, "bad"):
            self._hook = None
            if isinstance(self._action, BaseException):
                raise self._action
            self._action()
        return reply

    def order_ask(self, ask):
        return self._step("order_ask", ask, 0)

    def sign(self, ask):
        return self._step("sign", ask, ask.key)

    def pre_filter(self, ask):
        self._step("pre_filter", ask)

    def filter(self, ask, node):
        self._step("filter", ask)

    def pre_score(self, ask, nodes):
        self._step("pre_score", ask)

    def score(self, ask, node):
        return self._step("score", ask, 0)

    def normalize_score(self, ask, scores):
        self._step("normalize_score", ask)

    def choose_devices(self, ask, node):
        self._step("choose_devices", ask)

    def reserve(self, ask, node):
        self._step("reserve", ask)
        self.reserved.add(ask.key)

    def unreserve(self, ask, node):
        self.reserved.remove(ask.key)
        self._step("unreserve", ask)

    def permit(self, ask, node):
        self._step("permit", ask)

    def pre_bind(self, ask, node):
        self._step("pre_bind", ask)

    def bind(self, ask, node):
        self._step("bind", ask)

    def post_bind(self, ask, node):
        self._step("post_bind", ask)


def tripwired(hook, action):
    """A scheduler with the asks `before`, `bad` and `after`. `action` is an exception to raise or a function."""
    wire = Tripwire(hook, action)
    scheduler = cluster(wire, nodes=0)
    scheduler.add_nodes({"id": name, "capacity": {"cpu": 4}, "devices": 4} for name in ("n1", "n2"))
    scheduler.ask_many(["before", "bad", "after"], app=APP, resources=ONE_CPU, gpu=1)
    return scheduler, wire
