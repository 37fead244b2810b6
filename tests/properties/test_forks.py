"""A fork decides as its original would, under any switches and plugins. MOORAGE_SEEDS=5000 runs more cases."""

import os

from moorage import Scheduler
from moorage.testing.generate.calls import SCHEDULE, Call
from moorage.testing.oracle.invariants import take_bounded
from tests.properties.twins import Run

SEEDS = int(os.environ.get("MOORAGE_SEEDS", "44"))
PLANS = ((), (), ("easy",), ("tiresias",))


class Forking(Run):
    """The cached scheduler is often replaced by its fork, and the full scan never is. Asks are updated too."""

    def __init__(self, seed):
        super().__init__(seed)
        plugins = [*self.plugins, *PLANS[seed // 2 % len(PLANS)]]
        self.twins.cached, self.twins.full_scan = (Scheduler(self.config, plugins, it) for it in (False, True))
        self.updates = set()

    def take(self, call):
        if self.rng.one_in(12):
            original, self.twins.cached = self.twins.cached, self.twins.cached.fork()
            # Whatever the two still shared would now be wrong for the fork.
            original.advance(500)
            for app in original.apps()[::2]:
                original.remove_app(app.id)
            take_bounded(SCHEDULE, original)
        if call == SCHEDULE and self.rng.one_in(3):
            self.update_an_ask()
        super().take(call)

    def count_evictions(self, evictions):
        """A plan's evictions have no preemptor to count them by."""

    def update_an_ask(self):
        scheduler = self.twins.full_scan
        running = [ask for node in scheduler.nodes() for ask in node.allocations if ask.app and ask.state == "running"]
        if asks := sorted(running + scheduler.pending(), key=lambda ask: ask.key):
            ask, choices = self.rng.pick(asks), {"priority": (None, -1, 5), "duration": (None, 10)}
            changes = self.rng.each({**choices, "resources": (None, {"cpu": 1}, {"cpu": 4})})
            super().take(Call("update_ask", {"key": ask.key, **changes}))
            if "resources" in changes:
                self.updates.add((ask.state, scheduler.find(ask.key).resources == changes["resources"]))


def test_a_fork_decides_as_a_scheduler_that_was_never_forked():
    updates = set()
    for seed in range(SEEDS):
        run = Forking(seed)
        try:
            run.play(25)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise
        updates |= run.updates
    assert {("pending", True), ("running", True), ("running", False)} <= updates
