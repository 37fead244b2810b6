"""What queues and limits allow."""

from collections.abc import Iterator
from typing import NamedTuple

from moorage.config.model import Limit
from moorage.testing.oracle.model.entities import Amounts, Application, Queue, Work, bounds, total
from moorage.testing.oracle.model.state import ModelState


class Quota(NamedTuple):
    name: str
    max: Amounts
    max_applications: int
    apps: list[Application]
    """The applications that are charged to this quota."""
    is_limit: bool


def cluster(model: ModelState) -> Amounts:
    amounts: dict[str, int] = {}
    for node in model.nodes.values():
        amounts |= {name: amounts.get(name, 0) + amount for name, amount in node.allocatable().items() if amount > 0}
    return amounts


def quotas(model: ModelState, app: Application) -> Iterator[Quota]:
    for queue in app.queue.upwards:
        below = [other for other in model.apps.values() if queue in other.queue.upwards]
        is_cluster = queue.parent is None and model.config.cluster_quota
        maximum = cluster(model) if is_cluster else bounds(queue.settings.max)
        yield Quota(f"queue {queue.path}", maximum, queue.settings.max_applications, below, False)

        by_user = {user: limit for limit in queue.limits for user in limit.users}
        if limit := by_user.get(app.user) or by_user.get("*"):
            yield _limit(f"user {app.user}", queue, limit, [other for other in below if other.user == app.user])
        group = _charged_group(app)
        for limit in (limit for limit in queue.limits if group in limit.groups):
            yield _limit(f"group {group}", queue, limit, [other for other in below if _charged_group(other) == group])


def exceeded_quotas(model: ModelState, work: Work) -> list[str]:
    """Each quota that placing this ask would exceed."""
    exceeded = []
    for quota in quotas(model, work.owner):
        used = total(each for each in model.allocated() if each.app in quota.apps) if quota.max else {}
        over = [name for name, it in work.charge.items() if used.get(name, 0) + it > quota.max.get(name, 1 << 127)]
        exceeded += [f"the {name} of {quota.name}" for name in over]
    return exceeded


def lacks_slot(model: ModelState, app: Application) -> bool:
    """Whether the application has not started, and one of its quotas has reached `maxapplications`."""
    return app.state == "Accepted" and any(
        0 < quota.max_applications <= sum(it.has_run if quota.is_limit else it.state == "Running" for it in quota.apps)
        for quota in quotas(model, app)
    )


def _limit(principal: str, queue: Queue, limit: Limit, apps: list[Application]) -> Quota:
    return Quota(f"{principal} in queue {queue.path}", bounds(limit.max_resources), limit.max_applications, apps, True)


def _charged_group(app: Application) -> str | None:
    for queue in app.queue.upwards:
        listed = [group for limit in queue.limits for group in limit.groups]
        if found := [group for group in listed if group in app.groups] or ["*"] * ("*" in listed):
            return found[0]
    return None
