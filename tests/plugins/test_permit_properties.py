"""Under any mix of calls and answers, the caller's picture of its asks stays true."""

from hypothesis import given, settings
from hypothesis import strategies as st

from moorage import Plugin, PluginError, Wait
from tests.scheduler.engine.builders import APP, cluster, pending

QUEUES = [{"name": "default"}, {"name": "vip", "resources": {"guaranteed": {"cpu": 8}}}]
KEYS = st.sampled_from("abcde")
STEPS = st.one_of(
    st.tuples(st.just("ask"), KEYS, st.sampled_from([APP, "vip"]), st.integers(1, 4)),
    st.tuples(st.sampled_from(["release", "approve", "refuse"]), KEYS),
    st.tuples(st.just("advance"), st.sampled_from([1, 30])),
    st.tuples(st.just("replace_node"), st.sampled_from(["n1", "n2"])),
    st.tuples(st.sampled_from(["schedule", "confirm"])),
)
REPLIES = st.lists(st.sampled_from([None, "no", Wait(2), Wait(99), Wait(99), "fault"]), min_size=1, max_size=7)


class ScriptedPermit(Plugin):
    def __init__(self, replies):
        self.replies, self.asked = replies, 0
        self.reserved, self.allowed, self.bound = set(), set(), set()

    def setup(self, context):
        self.context = context

    def reserve(self, ask, node):
        assert ask.key not in self.reserved
        self.reserved.add(ask.key)

    def permit(self, ask, node):
        self.asked += 1
        if (reply := self.replies[self.asked % len(self.replies)]) is None:
            self.allowed.add(ask.key)
        return 1 / 0 if reply == "fault" else reply

    def bind(self, ask, node):
        self.allowed.remove(ask.key)
        self.bound.add(ask.key)

    def unreserve(self, ask, node):
        self.reserved.remove(ask.key)
        self.allowed.discard(ask.key)


class Caller:
    """Knows only what it has asked for and what the decisions say."""

    def __init__(self, replies, preemption):
        self.policy = ScriptedPermit(replies)
        self.scheduler = cluster(self.policy, config={"queues": QUEUES, "preemption": preemption})
        self.scheduler.add_app("vip", "root.vip")
        self.states = {}

    def ask(self, key, app, cpu):
        if key not in self.states:
            self.scheduler.ask(key, app, {"cpu": cpu}, priority=cpu, created=-30, allow_preempt_other=True)
            self.states[key] = "pending"
            self.schedule()

    def release(self, key):
        assert self.scheduler.release_many([key]) == (key in self.states)
        if self.states.get(key) == "pending":
            del self.states[key]

    def approve(self, key):
        if self.policy.context.approve(key):
            self.policy.allowed.add(key)

    def refuse(self, key):
        self.policy.context.refuse(key, "no")

    def advance(self, seconds):
        self.scheduler.advance(seconds)

    def replace_node(self, node):
        self.scheduler.remove_node(node)
        self.scheduler.add_node(node, {"cpu": 4})

    def confirm(self):
        stopping = [key for key, state in self.states.items() if state == "stopping"]
        assert self.scheduler.confirm() == len(stopping)
        for key in stopping:
            del self.states[key]

    def schedule(self):
        while True:
            try:
                self.hear(self.scheduler.schedule())
                break
            except PluginError as fault:
                if not isinstance(fault.__cause__, ZeroDivisionError):
                    raise
                self.hear(fault.decisions)
        asked = self.policy.asked
        assert (self.scheduler.schedule(), self.policy.asked) == ([], asked)

    def hear(self, decisions):
        for decision in decisions:
            state = self.states.pop(decision.key)
            assert (state == "pending") == (decision.kind == "allocation")
            if decision.kind == "allocation":
                self.policy.bound.remove(decision.key)
                self.states[decision.key] = "running"
            elif decision.needs_confirm:
                self.states[decision.key] = "stopping"

    def check(self):
        self.hear(self.scheduler.take_decisions())
        self.scheduler.audit()
        on_nodes = {ask.key for node in self.scheduler.nodes() for ask in node.allocations}
        assert on_nodes | set(pending(self.scheduler)) == self.states.keys()
        assert self.policy.reserved <= on_nodes
        assert {key for key, state in self.states.items() if state != "pending"} <= self.policy.reserved
        assert all(self.states[ask.key] == "pending" for ask in self.policy.context.waiting())
        assert not self.policy.bound


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(REPLIES, st.sampled_from(["yunikorn", "priority"]), st.lists(STEPS, min_size=15, max_size=40))
def test_only_what_was_allowed_and_bound_is_announced_and_no_ask_is_lost(replies, preemption, steps):
    caller = Caller(replies, preemption)
    for name, *arguments in steps:
        getattr(caller, name)(*arguments)
        caller.check()
