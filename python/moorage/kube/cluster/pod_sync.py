"""What the scheduler has been told of each pod, and the fewest calls that bring it up to date."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from moorage._core import Ask
from moorage.errors import NotFoundError
from moorage.kube.api.kinds import Pod
from moorage.kube.api.requests import GPU
from moorage.kube.batch.gpu_sharing import Seat
from moorage.kube.batch.membership import Membership
from moorage.kube.batch.pod_groups import Application, Gang
from moorage.scheduler import Scheduler, WorkOptions

_PLACED = ("running", "releasing")


class Booking(NamedTuple):
    """A pod with all that other objects and the configuration say of it. Another scheduler's has no membership."""

    pod: Pod
    membership: Membership | None
    profile: str | None
    priority: int
    may_preempt: bool
    unchecked: tuple[str, ...]
    budgets: tuple[str, ...]
    seat: Seat

    def presence(self) -> object:
        """All that matters of a pod that has a node, but for its start and whether it is terminating."""
        pod, shape = self.pod, self.pod.shape
        seen_by_others = shape.labels, shape.host_ports, shape.terms, pod.metadata.annotations, pod.spec.volumes
        return pod.demand, seen_by_others, self.membership, self.priority, self.budgets, self.seat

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
        self._rejections: dict[Application, str] = {}
        self._lifted: dict[str, Ask] = {}

    def put(self, new: Booking) -> str | None:
        """Returns why a pod that waits has been turned away."""
        key, node = new.pod.key, new.pod.spec.node_name or None
        if (lifted := self._lifted.pop(key, None)) is not None and node in (None, lifted.node):
            return self._add(new, lifted.node, lifted.devices, leaving=lifted.state == "releasing")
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
        self._lifted.pop(key, None)
        self._leave(self._withdraw(key))

    def lift(self, key: str, membership: Membership | None) -> None:
        """Take a pod out of an application that has changed. Its next `put` returns it to its node and devices.

        An application ends with its last member, and only then can it be submitted with another queue or gang.
        """
        old = self._by_key[key][0].membership if key in self._by_key else None
        if old is not None and (membership is None or membership.app != old.app):
            ask = self._scheduler.find(key)
            self.remove(key)
            if ask.state in _PLACED:
                self._lifted[key] = ask

    def is_placed(self, key: str) -> bool:
        return key in self._lifted or (key in self._by_key and self._scheduler.find(key).state in _PLACED)

    def forget_rejections(self) -> None:
        """The queues have changed."""
        self._rejections.clear()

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

    def _add(
        self, booking: Booking, node: str | None, devices: Sequence[int] | None = None, *, leaving: bool = False
    ) -> str | None:
        pod, membership = booking.pod, booking.membership
        resources, gpu, nominal = pod.demand.resources, booking.seat.gpu, pod.demand.nominal
        devices = booking.seat.devices or devices
        options: WorkOptions = {
            "gpu": None if GPU in booking.unchecked else gpu,
            "devices": devices if gpu and devices and len(devices) == gpu.count else None,
            "nominal": nominal,
            "unchecked": booking.unchecked,
            "budgets": booking.budgets,
            "priority": booking.priority,
            "created": _seconds(pod.metadata.creation_timestamp),
            "tags": pod.metadata.labels,
            "data": pod,
        }
        if node is not None:
            options |= {"started": _seconds(pod.status.start_time), "terminating": pod.terminating or leaving}
        rejection = membership and self._open(membership.app)
        if membership is None or rejection:
            if node is None:
                return rejection
            self._scheduler.occupy(pod.key, node, resources, **options)
            self._by_key[pod.key] = booking, None
            return None
        self._scheduler.ask(
            pod.key,
            membership.app.id,
            resources,
            node=node,
            profile=booking.profile,
            nominated_node=None if node else pod.status.nominated_node_name or None,
            role=membership.role,
            allow_preempt_self=membership.preemptable,
            allow_preempt_other=booking.may_preempt,
            **options,
        )
        self._by_key[pod.key] = booking, membership.app.id
        self._members[membership.app.id] += 1
        return None

    def _open(self, app: Application) -> str | None:
        """Submit an application unless it is there. Returns why no queue takes it."""
        if self._members[app.id]:
            return None
        if app not in self._rejections:
            gang = None if app.gang is None else _gang_options(app.gang)
            self._scheduler.add_app(
                app.id,
                app.queue,
                app.user,
                groups=app.groups or None,
                tags=app.tags,
                gang=gang,
                partition=self._partition,
            )
            try:
                self._scheduler.app(app.id)
            except NotFoundError:
                reason = self._scheduler.take_decisions()[-1].reason
                self._rejections[app] = f"its application {app.id!r} is rejected: {reason}"
        return self._rejections.get(app)

    def _withdraw(self, key: str) -> str | None:
        """Returns the application, which still counts the pod as a member."""
        booking, app = self._by_key.pop(key, (None, None))
        if app is not None:
            # A plain stop would count as a finished member of a gang, which only a pod that has succeeded is.
            self._scheduler.release(app, key, "TIMEOUT")
        elif booking is not None:
            self._scheduler.vacate(key)
        return app

    def _leave(self, app: str | None) -> None:
        if app is not None:
            self._members[app] -= 1
            if not self._members[app]:
                del self._members[app]
                self._scheduler.remove_app(app)


def _gang_options(gang: Gang) -> dict[str, Any]:
    return {"min_members": gang.min_members, "roles": dict(gang.roles), "topology": gang.topology}


def _seconds(time: datetime | None) -> float | None:
    return None if time is None else time.timestamp()
