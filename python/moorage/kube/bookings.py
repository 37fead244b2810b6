"""What the scheduler has been told of each pod, and the fewest calls that bring it up to date."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from moorage.errors import NotFoundError
from moorage.kube.demand import GPU
from moorage.kube.kinds import Pod
from moorage.kube.membership import Membership
from moorage.scheduler import Scheduler, WorkOptions


class Booking(NamedTuple):
    """A pod with all that other objects and the configuration say of it. Another scheduler's has no membership."""

    pod: Pod
    membership: Membership | None
    profile: str | None
    priority: int
    may_preempt: bool
    unchecked: tuple[str, ...]
    budgets: tuple[str, ...]

    def presence(self) -> object:
        """All that matters of a pod that has a node, but for its start and whether it is terminating."""
        pod, shape = self.pod, self.pod.shape
        seen_by_others = shape.labels, shape.host_ports, shape.terms, pod.metadata.annotations, pod.spec.volumes
        return pod.demand, seen_by_others, self.membership, self.priority, self.budgets

    def request(self) -> object:
        """All that matters of a pod that waits."""
        status = self.pod.status
        return self[1:], self.pod.metadata, self.pod.spec, status.nominated_node_name, status.resource_claim_statuses


class Bookings:
    def __init__(self, scheduler: Scheduler, partition: str) -> None:
        self._scheduler = scheduler
        self._partition = partition
        self._by_key: dict[str, tuple[Booking, str | None]] = {}
        """With the application that holds it, if any does."""
        self._members: Counter[str] = Counter()
        self._rejections: dict[Membership, str] = {}

    def put(self, new: Booking) -> str | None:
        """Returns why a pod that waits has been turned away."""
        key, node = new.pod.key, new.pod.spec.node_name or None
        if key not in self._by_key:
            return self._add(new, node)
        old, app = self._by_key[key]
        ask = self._scheduler.find(key)
        if ask.state in ("pending", "pipelined"):
            return None if old.request() == new.request() else self._replace(new, node)
        if node not in (None, ask.node):
            return self._replace(new, node)
        is_victim = ask.state == "releasing" and not old.pod.terminating
        # Booking a pod again would undo what plugins reserved for it, or hand a victim's room over too early.
        has_started = old.pod.spec.node_name and old.pod.status.start_time != new.pod.status.start_time
        if not is_victim and (has_started or old.presence() != new.presence()):
            same_devices = old.pod.demand.gpu == new.pod.demand.gpu
            return self._replace(new, ask.node, ask.devices if same_devices else None)
        if new.pod.terminating and ask.state == "running":
            self._scheduler.terminate(key)
            self._by_key[key] = new, app
        return None

    def remove(self, key: str) -> None:
        self._leave(self._withdraw(key))

    def clear_node(self, node: str) -> list[Pod]:
        """Take every pod off a node, and return them."""
        asks = [ask for ask in self._scheduler.node(node).allocations if ask.key in self._by_key]
        # Those that wait for room go first, so that none starts when the others leave.
        for ask in sorted(asks, key=lambda ask: ask.state != "pipelined"):
            self.remove(ask.key)
        return [ask.data for ask in asks]

    def reseat(self, node: str) -> None:
        """The number of a node's devices has changed: put its pods on those that are there."""
        asks = self._scheduler.node(node).allocations
        moved = [self._by_key[ask.key][0] for ask in asks if ask.gpu and ask.state == "running"]
        apps = [self._withdraw(booking.pod.key) for booking in moved]
        for booking, app in zip(moved, apps, strict=True):
            self._add(booking, node)
            self._leave(app)

    def _replace(self, new: Booking, node: str | None, devices: Sequence[int] | None = None) -> str | None:
        app = self._withdraw(new.pod.key)
        try:
            return self._add(new, node, devices)
        finally:
            self._leave(app)

    def _add(self, booking: Booking, node: str | None, devices: Sequence[int] | None = None) -> str | None:
        pod, membership = booking.pod, booking.membership
        resources, gpu, nominal = pod.demand
        options: WorkOptions = {
            "gpu": None if GPU in booking.unchecked else gpu,
            "devices": devices if gpu and devices and len(devices) == gpu.count else None,
            "nominal": nominal,
            "priority": booking.priority,
            "created": _seconds(pod.metadata.creation_timestamp),
            "tags": pod.metadata.labels,
            "data": pod,
        }
        if node is not None:
            options |= {"started": _seconds(pod.status.start_time), "terminating": pod.terminating}
        rejection = membership and self._open(membership)
        if membership is None or rejection:
            if node is None:
                return rejection
            self._scheduler.occupy(pod.key, node, resources, **options)
            self._by_key[pod.key] = booking, None
            return None
        self._scheduler.ask(
            pod.key,
            membership.app,
            resources,
            node=node,
            profile=booking.profile,
            unchecked=booking.unchecked,
            budgets=booking.budgets,
            nominated_node=None if node else pod.status.nominated_node_name or None,
            allow_preempt_self=True,
            allow_preempt_other=booking.may_preempt,
            **options,
        )
        self._by_key[pod.key] = booking, membership.app
        self._members[membership.app] += 1
        return None

    def _open(self, membership: Membership) -> str | None:
        """Submit an application unless it is there. Returns why no queue takes it."""
        if self._members[membership.app]:
            return None
        if membership not in self._rejections:
            app, queue, user, tags = membership
            self._scheduler.add_app(app, queue, user, tags=tags, partition=self._partition)
            try:
                self._scheduler.app(app)
            except NotFoundError:
                reason = self._scheduler.take_decisions()[-1].reason
                self._rejections[membership] = f"its application {app!r} is rejected: {reason}"
        return self._rejections.get(membership)

    def _withdraw(self, key: str) -> str | None:
        """Returns the application, which still counts the pod as a member."""
        booking, app = self._by_key.pop(key, (None, None))
        if app is not None and not self._scheduler.confirm(key):
            self._scheduler.release(app, key)
        elif app is None and booking is not None:
            self._scheduler.vacate(key)
        return app

    def _leave(self, app: str | None) -> None:
        if app is not None:
            self._members[app] -= 1
            if not self._members[app]:
                del self._members[app]
                self._scheduler.remove_app(app)


def _seconds(time: datetime | None) -> float | None:
    return None if time is None else time.timestamp()
