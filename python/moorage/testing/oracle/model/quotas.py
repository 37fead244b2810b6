"""What queues and limits allow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from moorage.config.model import Limit
from moorage.testing.oracle.model.entities import Amounts, Application, Queue, Work, bounds, total
from moorage.testing.oracle.model.state import Books


class Quota(NamedTuple):
    name: str
    max: Amounts
    max_applications: int
    apps: list[Application]
    """Those that are charged to it."""
    is_limit: bool


def cluster(books: Books) -> Counter[str]:
    return sum((Counter(node.offer()) for node in books.nodes.values()), Counter())


def quotas(books: Books, app: Application) -> Iterator[Quota]:
    for queue in app.queue.upwards():
        below = [other for other in books.apps.values() if queue in other.queue.upwards()]
        is_cluster = queue.parent is None and books.config.cluster_quota
        maximum = cluster(books) if is_cluster else bounds(queue.settings.max)
        yield Quota(f"queue {queue.path}", maximum, queue.settings.max_applications, below, False)

        by_user = {user: limit for limit in queue.limits for user in limit.users}
        if limit := by_user.get(app.user) or by_user.get("*"):
            yield _limit(f"user {app.user}", queue, limit, [other for other in below if other.user == app.user])
        group = _charged_group(app)
        for limit in (limit for limit in queue.limits if group in limit.groups):
            yield _limit(f"group {group}", queue, limit, [other for other in below if _charged_group(other) == group])


def passed_maxima(books: Books, work: Work) -> list[str]:
    """Each maximum that placing this ask would pass."""
    passed = []
    for quota in quotas(books, work.owner):
        used = total(each for each in books.held() if each.app in quota.apps) if quota.max else Counter()
        over = [name for name, amount in work.charge.items() if used[name] + amount > quota.max.get(name, 1 << 127)]
        passed += [f"the {name} of {quota.name}" for name in over]
    return passed


def lacks_slot(books: Books, app: Application) -> bool:
    """Whether it has yet to start, below something that runs as many applications as it may."""
    return app.state == "Accepted" and any(
        0 < quota.max_applications <= sum(it.has_run if quota.is_limit else it.state == "Running" for it in quota.apps)
        for quota in quotas(books, app)
    )


def _limit(holder: str, queue: Queue, limit: Limit, apps: list[Application]) -> Quota:
    return Quota(f"{holder} in queue {queue.path}", bounds(limit.max_resources), limit.max_applications, apps, True)


def _charged_group(app: Application) -> str | None:
    for queue in app.queue.upwards():
        listed = [group for limit in queue.limits for group in limit.groups]
        if found := [group for group in listed if group in app.groups] or ["*"] * ("*" in listed):
            return found[0]
    return None
