"""The order in which pending asks are tried, under `shares: guarantee` without a `half_life`."""

from collections.abc import Sequence
from typing import Any

from moorage.testing.oracle.model.entities import Application, Queue, Work, bounds, by_owner, total
from moorage.testing.oracle.model.policy import Policy
from moorage.testing.oracle.model.quotas import cluster
from moorage.testing.oracle.model.state import ModelState


class ModelOrder:
    def __init__(self, model: ModelState, policy: Policy, waiting: Sequence[Work]) -> None:
        self._model, self._policy, self._cluster = model, policy, cluster(model)
        self._waiting, self._running = by_owner(waiting), by_owner(model.allocated())
        self._resources = sorted({name for work in waiting for name in work.charge})

    def below(self, queue: Queue) -> list[Work]:
        """The waiting asks, depth first."""
        children = self._waiting_children(queue)
        children = sorted(children, key=self._queue_key) if len(children) > 1 else children
        here = [work for work in self._waiting[queue] if work.owner.queue is queue]
        keys = {app: self._app_key(app) for app in dict.fromkeys(work.owner for work in here)}
        asks = sorted(here, key=lambda work: (keys[work.owner], self._ask_key(work)))
        return [*asks, *(work for child in children for work in self.below(child))]

    def _ask_key(self, work: Work) -> Any:
        is_spare = work.owner.has_its_minimum(self._running[work.owner])
        return self._policy.rank_ask(work), -work.ask.priority, is_spare, work.ask.created, work.arrival

    def _app_key(self, app: Application) -> Any:
        leaf, waiting, allocated = app.queue.settings, self._waiting[app], self._running[app]
        rank = self._policy.rank_app(app, waiting, allocated)
        if leaf.sort == "priority":
            return (rank,)
        is_spare = app.has_its_minimum(allocated)
        if app.is_gang and not is_spare:
            allocated = []
        used, guaranteed = total(work for work in allocated if not work.ask.placeholder), bounds(leaf.guaranteed)
        shares = sorted((amount / (guaranteed.get(name) or 1) for name, amount in used.items()), reverse=True)
        dominant = max((used[name] / whole for name, whole in self._cluster.items() if name in used), default=0)
        by_policy = {"fifo": app.submitted, "fair": shares, "drf": (dominant, app.submitted)}[leaf.sort]
        keys = -max(work.ask.priority for work in waiting), (is_spare, by_policy)
        return rank, keys if leaf.sort_by_priority else keys[::-1], app.arrival

    def _queue_key(self, queue: Queue) -> Any:
        keys = -self._priority(queue), self._share(queue)
        pending = total(self._waiting[queue])
        more_pending = [-pending.get(name, 0) for name in self._resources]
        return keys if queue.parent and queue.parent.settings.sort_by_priority else keys[::-1], more_pending, queue.path

    def _priority(self, queue: Queue) -> int:
        if queue.settings.priority_fence:
            return queue.settings.priority_offset
        own = [work.ask.priority for work in self._waiting[queue] if work.owner.queue is queue]
        below = [self._priority(child) for child in self._waiting_children(queue)]
        return queue.settings.priority_offset + max(own + below)

    def _share(self, queue: Queue) -> float:
        """The queue's dominant share: of its guarantee, else of the nearest `max`, else of the cluster."""
        bases = dict(self._cluster)
        for above in reversed(queue.upwards):
            bases |= bounds(above.settings.max)
        bases |= bounds(queue.settings.guaranteed)
        used = total(self._running[queue])
        return max((used[name] / base if base else 1 for name, base in bases.items() if name in used), default=0)

    def _waiting_children(self, queue: Queue) -> list[Queue]:
        return [child for child in self._model.queues.values() if child.parent is queue and self._waiting[child]]


def knows_order(model: ModelState) -> bool:
    return model.config.shares == "guarantee" and model.config.half_life is None


def in_scheduling_order(model: ModelState, policy: Policy, waiting: Sequence[Work]) -> list[Work]:
    return ModelOrder(model, policy, waiting).below(model.queues["root"])
