"""A standing backlog on a full GPU cluster. In each step one job ends and another arrives."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Any

from moorage import Scheduler

NODES = 500
CORES = 64
RUNNING_JOBS = 1300
"""About as many as fill the cluster."""


@dataclass(frozen=True)
class Mix:
    """The configuration, and what sets the jobs apart besides their durations and four sizes."""

    config: Mapping[str, Any] = field(default_factory=dict)
    guarantees: bool = False
    preempts: bool = False
    priorities: bool = False
    distinct_sizes: bool = False
    gangs: bool = False


class Backlog:
    def __init__(self, mix: Mix, waiting: int, queues: int = 10) -> None:
        self._mix, self._queues, self._random = mix, queues, Random(1)
        self._submitted = 0
        self._durations: dict[str, float] = {}
        self._ends: list[tuple[float, str]] = []
        guarantee = {"resources": {"guaranteed": {"cpu": NODES * CORES // queues}}} if mix.guarantees else {}
        leaves = [{"name": f"q{number}", **guarantee} for number in range(queues)]
        self.scheduler = Scheduler({"queues": leaves, **mix.config})
        node = {"capacity": {"cpu": CORES, "memory": "512Gi"}, "devices": 8}
        self.scheduler.add_nodes({"id": f"n{number}", **node} for number in range(NODES))
        for _ in range(RUNNING_JOBS + waiting):
            self._submit()
        self._settle()
        self.scheduler.advance(61)  # The waiting jobs become old enough to preempt, and for room to be held for them.
        self._settle()

    def step(self) -> None:
        end, app = heapq.heappop(self._ends)
        del self._durations[app]
        self.scheduler.advance(max(0, end - self.scheduler.now))
        self.scheduler.remove_app(app)
        self._submit()
        self._settle()

    def _submit(self) -> None:
        self._submitted += 1
        mix, random, app = self._mix, self._random, f"j{self._submitted}"
        members = random.choice((2, 4, 8, 16)) if mix.gangs and random.random() < 0.2 else 1
        gpus = 8 if members > 1 else random.choice((1, 1, 2, 4, 8))
        self._durations[app] = random.uniform(60, 7200)
        self.scheduler.add_app(app, f"root.q{random.randrange(self._queues)}", gang=members if members > 1 else None)
        self.scheduler.ask_many(
            [f"{app}-{member}" for member in range(members)],
            app=app,
            resources={"cpu": 8 * gpus, "memory": (gpus << 35) + (self._submitted << 16) * mix.distinct_sizes},
            gpu=gpus,
            duration=self._durations[app],
            allow_preempt_self=mix.preempts,
            allow_preempt_other=mix.preempts,
            priority=random.randrange(10) * mix.priorities,
        )

    def _settle(self) -> None:
        while decisions := self.scheduler.schedule():
            for each in decisions:
                if each.kind == "allocation" and each.key == f"{each.app}-0":
                    app = str(each.app)
                    heapq.heappush(self._ends, (self.scheduler.now + self._durations[app], app))
            self.scheduler.confirm()
