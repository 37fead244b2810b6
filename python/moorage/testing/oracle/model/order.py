"""Whose turn it is, under `shares: guarantee` without a `half_life`. Everything is sorted afresh each time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sortedcontainers import SortedKeyList

from moorage.testing.oracle.model.entities import Application, Queue, Work, bounds, total
from moorage.testing.oracle.model.policy import Policy
from moorage.testing.oracle.model.quotas import cluster
from moorage.testing.oracle.model.state import Books


class Turns:
    def __init__(self, books: Books, policy: Policy, waiting: Sequence[Work]) -> None:
        self._books = books
        self._policy = policy
        self._waiting = waiting

    def below(self, queue: Queue) -> list[Work]:
        """The waiting asks, depth first."""
        children = [child for child in self._children(queue) if self._waiting_below(child)]
        here = [work for work in self._waiting if work.owner.queue is queue]
        keys = {app: self._app_key(app) for app in dict.fromkeys(work.owner for work in here)}
        asks = SortedKeyList(here, key=lambda work: (keys[work.owner], self._ask_key(work)))
        return [*asks, *(work for child in SortedKeyList(children, key=self._queue_key) for work in self.below(child))]

    def _ask_key(self, work: Work) -> Any:
        return self._policy.rank_ask(work), -work.ask.priority, work.ask.created, work.arrival

    def _app_key(self, app: Application) -> Any:
        leaf, waiting = app.queue.settings, [work for work in self._waiting if work.app is app]
        held = [work for work in self._books.held() if work.app is app]
        rank = self._policy.rank_app(app, waiting, held)
        if leaf.sort == "priority":
            return (rank,)
        used, guaranteed = total(work for work in held if not work.ask.placeholder), bounds(leaf.guaranteed)
        shares = sorted((amount / (guaranteed.get(name) or 1) for name, amount in used.items()), reverse=True)
        whole = cluster(self._books)
        dominant = max((amount / whole[name] for name, amount in used.items() if whole[name]), default=0)
        by_policy = {"fifo": app.submitted, "fair": shares, "drf": (dominant, app.submitted)}[leaf.sort]
        keys = -max(work.ask.priority for work in waiting), by_policy
        return rank, keys if leaf.sort_by_priority else keys[::-1], app.arrival

    def _queue_key(self, queue: Queue) -> Any:
        keys = -self._priority(queue), self._share(queue)
        pending = total(self._waiting_below(queue))
        more_pending = [-pending[name] for name in sorted(total(self._waiting))]
        return keys if queue.parent and queue.parent.settings.sort_by_priority else keys[::-1], more_pending, queue.path

    def _priority(self, queue: Queue) -> int:
        if queue.settings.priority_fence:
            return queue.settings.priority_offset
        own = [work.ask.priority for work in self._waiting if work.owner.queue is queue]
        below = [self._priority(child) for child in self._children(queue) if self._waiting_below(child)]
        return queue.settings.priority_offset + max(own + below)

    def _share(self, queue: Queue) -> float:
        """The largest fraction in use of its guarantee, else of the nearest `max`, else of the cluster."""
        bases = dict(cluster(self._books))
        for above in reversed(queue.upwards()):
            bases |= bounds(above.settings.max)
        bases |= bounds(queue.settings.guaranteed)
        used = total(work for work in self._books.held() if queue in work.owner.queue.upwards())
        return max((used[name] / base if base else 1 for name, base in bases.items() if used[name]), default=0)

    def _children(self, queue: Queue) -> list[Queue]:
        return [child for child in self._books.queues.values() if child.parent is queue]

    def _waiting_below(self, queue: Queue) -> list[Work]:
        return [work for work in self._waiting if queue in work.owner.queue.upwards()]


def knows_order(books: Books) -> bool:
    return books.config.shares == "guarantee" and books.config.half_life is None


def in_turn(books: Books, policy: Policy, waiting: Sequence[Work]) -> list[Work]:
    return Turns(books, policy, waiting).below(books.queues["root"])
