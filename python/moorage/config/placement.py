"""Which queue an application goes to: placement rules, their filters, and ACLs."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from moorage._core import Queue
from moorage.config import names
from moorage.config.model import Config, PartitionConfig, PlacementRule, QueueConfig, QueueSettings, RuleFilter
from moorage.config.patterns import searcher
from moorage.errors import ConfigWarning, suggestion

Lookup = Callable[[str, str], Queue | None]
Placement = tuple[str, QueueSettings | None]

_DEFAULT_QUEUE = "root.default"
_FORCE_TAG = "application.create.force"
_TRUE = ("1", "t", "T", "true", "True", "TRUE")
_QUOTA_TAGS = ("namespace.resourcequota", "namespace.resourceguaranteed", "namespace.resourcemaxapps")
_LISTED_QUEUES = 10
_REMEMBERED = 4096


class Submission(NamedTuple):
    """What placement knows of an application. `queue` is empty if it names none."""

    partition: str
    queue: str
    user: str
    groups: Sequence[str]
    tags: Mapping[str, str]

    def tag(self, name: str) -> str:
        """The value of a tag, whose name may be in any case."""
        for key, value in self.tags.items():
            if key.lower() == name:
                return value
        return ""

    @property
    def forced(self) -> bool:
        """Whether it must be accepted, because it is already running."""
        return self.tag(_FORCE_TAG) in _TRUE


def place(config: Config, submission: Submission, lookup: Lookup) -> str | Placement:
    """The reason to reject an application, or its leaf's path, with settings if that leaf must be created."""
    for partition in config.partitions:
        if partition.name == submission.partition:
            break
    else:
        known = (each.name for each in config.partitions)
        return f"unknown partition {submission.partition!r}{suggestion(submission.partition, known)}"
    if not submission.user:
        if not submission.forced:
            return "the application has no user"
        submission = submission._replace(user="nobody", groups=("nogroup",))
    if not (names.USER if config.dialect == "yunikorn" else names.ANY_USER).fullmatch(submission.user):
        return f"{submission.user!r} is not a valid user name"
    try:
        return _Search(partition, submission, lookup).run()
    except _RejectedError as rejection:
        return str(rejection)


class Placements:
    """`place` for one configuration. It remembers each answer for which no created queue had to be looked up."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._known: dict[tuple[object, ...], str | Placement] = {}

    def find(
        self,
        lookup: Lookup,
        partition: str,
        queue: str | None,
        user: str,
        groups: Sequence[str] | None,
        tags: Mapping[str, str] | None,
    ) -> str | Placement:
        key = (partition, queue, user, tuple(groups) if groups else (), tuple(tags.items()) if tags else ())
        if (found := self._known.get(key)) is not None:
            return found
        return self._place(key, Submission(partition, queue or "", user, groups or (user,), tags or {}), lookup)

    def _place(self, key: tuple[object, ...], submission: Submission, lookup: Lookup) -> str | Placement:
        looked_up = []

        def noting(path: str, partition: str) -> Queue | None:
            looked_up.append(path)
            return lookup(path, partition)

        found = place(self._config, submission, noting)
        if not looked_up:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            self._known[key] = found
        return found


class _RejectedError(Exception):
    """The application is rejected, and no further rule is tried."""


class _Search:
    """Runs the rules for one application. A step that returns None has recorded why, and the next rule is tried."""

    __slots__ = ("_app", "_lookup", "_missing", "_partition", "_skip_reasons")

    def __init__(self, partition: PartitionConfig, app: Submission, lookup: Lookup) -> None:
        self._partition = partition
        self._app = app
        self._lookup = lookup
        self._skip_reasons: list[str] = []
        self._missing = False

    def run(self) -> Placement:
        for rule in self._partition.rules:
            if (path := self._apply(rule)) and (placement := self._enter(path)):
                return placement
        if self._app.tags and self._app.forced:
            return self._recovery()
        may_fall_back = self._partition.catch_all or not self._app.queue
        if may_fall_back and self._find(_DEFAULT_QUEUE) and (placement := self._enter(_DEFAULT_QUEUE)):
            return placement
        raise _RejectedError(self._explain())

    def _apply(self, rule: PlacementRule) -> str | None:
        """The path that a rule gives."""
        if rule.filter and not _passes(rule.filter, self._app):
            self._skip_reasons.append(f"the filter of the {rule.name} rule excludes user {self._app.user!r}")
            return None
        if not (named := self._name(rule)):
            return None
        path, absolute = named
        if not absolute:
            if not (parent := self._parent(rule.parent) if rule.parent else "root"):
                return None
            path = f"{parent}.{path}"
        if not rule.create and not self._find(path):
            self._skip_reasons.append(f"queue {path} does not exist")
            self._missing = True
            return None
        return path

    def _name(self, rule: PlacementRule) -> tuple[str, bool] | None:
        """The name that a rule itself gives, and whether it is a full path."""
        if rule.name == "fixed":
            return rule.value, rule.value.startswith("root")
        if rule.name == "user":
            given = self._app.user
        elif not (given := self._app.tag(rule.value) if rule.name == "tag" else self._app.queue):
            self._skip_reasons.append(f"it has no tag {rule.value!r}" if rule.name == "tag" else "it names no queue")
            return None
        absolute = rule.name != "user" and given.startswith("root.")
        name = given if absolute else given.replace(".", "_dot_")
        if not names.QUEUE_PATH.fullmatch(name):
            raise _RejectedError(f"invalid queue name {given!r}; {names.QUEUE_RULE}")
        return name.lower(), absolute

    def _parent(self, rule: PlacementRule) -> str | None:
        if not (path := self._apply(rule)):
            return None
        # So a fixed parent `root` gives root.root, as it does in YuniKorn.
        path = path if path.startswith("root.") else f"root.{path}"
        if (queue := self._find(path)) and queue.leaf:
            raise _RejectedError(f"the parent rule gives {path}, which is a leaf")
        return path

    def _enter(self, path: str) -> Placement | None:
        if path == names.RECOVERY_QUEUE:
            if self._app.forced:
                return self._recovery()
            self._skip_reasons.append(f"queue {path} takes only applications with the tag {_FORCE_TAG}")
            return None
        queue, configured = self._find(path), self._nearest_configured(path)
        if queue and not queue.leaf:
            self._skip_reasons.append(f"queue {path} is a parent, not a leaf")
        elif not configured.acl.admits(self._app.user, self._app.groups):
            self._skip_reasons.append(f"no ACL of queue {path} or above admits user {self._app.user!r}")
        elif _is_dropped(queue):
            self._skip_reasons.append(f"queue {path} was removed from the configuration")
        elif queue:
            return path, None
        else:
            self._check_creation(path)
            return path, configured.template
        return None

    def _check_creation(self, path: str) -> None:
        if path.count(".") >= names.MAX_QUEUE_DEPTH:
            raise _RejectedError(f"cannot create a queue deeper than the limit of {names.MAX_QUEUE_DEPTH} levels")
        above = path
        while not (parent := self._find(above)):
            above, _, name = above.rpartition(".")
            if f"root.{name}" == names.RECOVERY_QUEUE:
                raise _RejectedError(f"cannot create queue {path}, as the name {name} is reserved")
        if parent.leaf:
            raise _RejectedError(f"cannot create queue {path}, as {above} is a leaf")
        if _is_dropped(parent):
            raise _RejectedError(f"cannot create queue {path}, as {above} was removed from the configuration")
        for tag in filter(self._app.tag, _QUOTA_TAGS):
            warnings.warn(f"moorage does not act on the application tag {tag}", ConfigWarning, stacklevel=1)

    def _recovery(self) -> Placement:
        if queue := self._find(names.RECOVERY_QUEUE):
            if not queue.leaf:
                raise _RejectedError(f"queue {names.RECOVERY_QUEUE} is a parent, not a leaf")
            return names.RECOVERY_QUEUE, None
        # The recovery queue takes the quotas of root's child template, but never its properties.
        template = self._partition.root.template
        return names.RECOVERY_QUEUE, QueueSettings(
            guaranteed=template.guaranteed, max=template.max, max_applications=template.max_applications
        )

    def _find(self, path: str) -> QueueConfig | Queue | None:
        return self._partition.queues.get(path) or self._lookup(path, self._partition.name)

    def _nearest_configured(self, path: str) -> QueueConfig:
        queues = self._partition.queues
        if queue := queues.get(path):
            return queue
        queue = self._partition.root
        for name in path.split(".")[1:]:
            if not (child := queues.get(f"{queue.path}.{name}")):
                break
            queue = child
        return queue

    def _explain(self) -> str:
        reason = f"no queue takes the application: {'; '.join(dict.fromkeys(self._skip_reasons))}"
        leaves = (path for path, queue in self._partition.queues.items() if queue.leaf)
        if self._missing and (listed := list(islice(leaves, _LISTED_QUEUES))):
            reason += f"; the configured leaves are {', '.join(listed)}{', ...' if next(leaves, None) else ''}"
        return reason


def _is_dropped(queue: QueueConfig | Queue | None) -> bool:
    return queue is not None and not isinstance(queue, QueueConfig) and queue.origin == "dropped"


def _passes(rule_filter: RuleFilter, app: Submission) -> bool:
    matched = _matches(rule_filter.users, (app.user,)) or _matches(rule_filter.groups, app.groups)
    return matched != rule_filter.deny


def _matches(members: frozenset[str] | str, given: Sequence[str]) -> bool:
    return any(map(searcher(members), given)) if isinstance(members, str) else not members.isdisjoint(given)
