"""The scheduler of a `Cluster`, with two cheaper calls that only the pod sync needs."""

from collections.abc import Mapping, Sequence
from typing import Any

from moorage._core import Resources
from moorage.scheduler import Scheduler


class PodScheduler(Scheduler):
    def submit_pod(self, key: str, app: str, resources: Resources, options: Mapping[str, Any], reserve: bool) -> None:
        """`ask`. Unless `reserve` is set, the plugins' `reserve` hooks are not called for a pod that already runs."""
        self._engine.ask(key, app, resources, options, reserve)
        if self._dispatcher is not None:
            self._dispatcher.deliver()

    def amend_pod(self, key: str, started: float | None, budgets: Sequence[str], data: object) -> None:
        """Replace the start time (if given), the disruption budgets and the data of a pod that stays on its node."""
        self._engine.amend(key, started, budgets, data)
