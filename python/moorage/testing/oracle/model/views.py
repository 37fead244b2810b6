"""The model's state in the form that hooks expect. No view comes from the scheduler under test."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from moorage._core import Ask, Node, Resources
from moorage.testing.builders import make_node
from moorage.testing.oracle.model.entities import Application, ModelNode, Work
from moorage.testing.oracle.model.state import ModelState


class NodeViews:
    def __init__(self, model: ModelState) -> None:
        self._model = model
        self._last: dict[str, tuple[object, Node]] = {}

    def __iter__(self) -> Iterator[Node]:
        return map(self.of, self._model.nodes_in_order)

    def of(self, node: ModelNode) -> Node:
        running = [_running(work) for work in sorted(node.work, key=lambda work: work.arrival)]
        fields: dict[str, Any] = {part: node.fields.get(part) for part in ("id", "capacity", "attributes", "data")}
        fields |= {
            "devices": [device._asdict() for device in node.devices],
            "running": running,
            "overhead": node.overhead,
            "drained": node.drained,
        }
        if self._last.get(node.id, [None])[0] != fields:
            self._last[node.id] = fields, make_node(**fields)
        return self._last[node.id][1]

    def of_running(self, work: Work) -> Ask:
        assert work.node
        return next(ask for ask in self.of(work.node).allocations if ask.key == work.key)


def _running(work: Work) -> dict[str, Any]:
    leaving = {"terminating": True} if work.leaving else {}
    return {"app": None, **work.fields, "devices": work.devices, "started": work.started, **leaving}


def app_view(app: Application, waiting: Sequence[Work], allocated: Sequence[Work]) -> object:
    def added(works: Sequence[Work], *placeholder: bool) -> Resources:
        return sum((work.ask.resources for work in works if work.ask.placeholder in placeholder), Resources())

    return SimpleNamespace(
        id=app.id,
        partition=app.fields.get("partition", "default"),
        queue=app.queue.path,
        user=app.user,
        groups=app.groups,
        tags=dict(app.fields.get("tags") or {}),
        state=app.state,
        submitted=app.submitted,
        pending=added(waiting, False, True),
        allocated=added(allocated, False),
        placeholders=added(allocated, True),
    )
