"""User and group limits, and the rules that tie them to their queue and to the limits above."""

from collections import ChainMap
from typing import NamedTuple

from moorage._core import Resources
from moorage.config import names
from moorage.config.amounts import excess, tighten
from moorage.config.model import Limit
from moorage.config.source import Value

_VALID = {"user": names.USER, "group": names.GROUP}


class Ceiling(NamedTuple):
    """The most that a descendant's limit may allow one user or group, and the nearest queue that sets this."""

    queue: str
    resources: Resources
    applications: int


# By ("user" or "group", name).
Ceilings = ChainMap[tuple[str, str], Ceiling]


def read_limits(entries: Value, queue: Ceiling, above: Ceilings) -> tuple[tuple[Limit, ...], Ceilings]:
    """The limits of a queue with its own maxima `queue`, and the ceilings for its children."""
    limits = []
    here: dict[tuple[str, str], Ceiling] = {}
    for entry in entries.items():
        limit = _limit(entry, queue)
        for kind in _VALID:
            for value in entry[f"{kind}s"].items():
                name = _name(value, kind, here)
                here[kind, name] = _ceiling(entry, limit, queue.queue, (kind, name), above)
        if "*" in limit.groups and sum(kind == "group" for kind, _ in here) == 1:
            raise entry["groups"].error("a limit for the group * needs a limit for a named group before it")
        limits.append(limit)
    return tuple(limits), above.new_child(here) if here else above


def _limit(entry: Value, queue: Ceiling) -> Limit:
    entry.only("limit", "users", "groups", "maxresources", "maxapplications")["limit"].text()
    limit = Limit(
        users=tuple(user.text() for user in entry["users"].items()),
        groups=tuple(group.text() for group in entry["groups"].items()),
        max_resources=entry["maxresources"].amounts(),
        max_applications=entry["maxapplications"].count(),
    )
    if not limit.users and not limit.groups:
        raise entry.error("a limit needs users or groups")
    if not limit.max_resources and not limit.max_applications:
        raise entry.error("a limit needs maxresources or maxapplications")
    if limit.max_resources and not any(limit.max_resources.values()):
        raise entry["maxresources"].error("at least one amount must be greater than zero")
    if 0 < queue.applications < limit.max_applications:
        raise entry["maxapplications"].error(
            f"exceeds the queue's maxapplications ({limit.max_applications} > {queue.applications})"
        )
    if over := excess(limit.max_resources, queue.resources):
        raise entry["maxresources"].error(f"exceeds the queue's max ({over})")
    return limit


def _name(value: Value, kind: str, earlier: dict[tuple[str, str], Ceiling]) -> str:
    name = value.text()
    if name != "*" and not _VALID[kind].fullmatch(name):
        raise value.error(f"{name!r} is not a valid {kind} name")
    if (kind, name) in earlier:
        raise value.error(f"duplicate limit for the {kind} {name!r}")
    if (kind, "*") in earlier:
        raise value.error(f"the {kind} {name!r} comes after the wildcard *, which must be last")
    return name


def _ceiling(entry: Value, limit: Limit, path: str, who: tuple[str, str], above: Ceilings) -> Ceiling:
    kind, name = who
    outer_name = name if who in above else "*"
    resources = limit.max_resources
    if outer := above.get((kind, outer_name)):
        rule = f"the {kind} {name!r} may not have more than the limit for {outer_name!r} at {outer.queue}"
        if over := excess(resources, outer.resources):
            raise entry["maxresources"].error(f"{rule} ({over})")
        if outer.applications and not 0 < limit.max_applications <= outer.applications:
            raise entry["maxapplications"].error(
                f"{rule} ({limit.max_applications or 'unlimited'} > {outer.applications})"
            )
        if outer_name == name:
            resources = tighten(outer.resources, resources)
    return Ceiling(path, resources, limit.max_applications)
