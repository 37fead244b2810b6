"""Read and check the times at which nodes join, drain and fail."""

from collections.abc import Sequence
from os import PathLike

from moorage._util.files import StrPath, read_text
from moorage.errors import InputError, NotFoundError, suggestion
from moorage.sim.model import Machine, NodeEvent
from moorage.sim.readers import cells
from moorage.sim.readers.table import Format, read_table

MAX_MIB = 256

NodeEvents = StrPath | Sequence[NodeEvent]

_KINDS = ("join", "drain", "fail")
_EVENTS = Format({"time": cells.seconds, "node": str, "event": str.lower}, ("time", "node", "event"), NodeEvent)


def read_node_events(source: NodeEvents, machines: Sequence[Machine]) -> list[NodeEvent]:
    """The events in order of time. Ties keep their order."""
    if not source:
        return []
    rows: Sequence[tuple[int | None, NodeEvent]]
    if isinstance(source, str | PathLike):
        file, rows = source, list(read_table(source, read_text(source, max_mib=MAX_MIB), [_EVENTS]))
    else:
        file, rows = None, [(None, event) for event in source]
    names = dict.fromkeys(machine.name for machine in machines)
    for line, each in rows:
        if each.event not in _KINDS:
            raise InputError(f"unknown event {each.event!r}: expected join, drain or fail", file=file, line=line)
        if each.node not in names:
            hint = suggestion(each.node, list(names)[:1000]) or "; the node list must have it, even if it joins later"
            raise NotFoundError(f"unknown node {each.node!r}{hint}", file=file, line=line)
        if not 0 <= each.time <= cells.MAX_SECONDS:
            raise InputError(f"an event of {each.node!r} is at {each.time}: expected seconds from 0")
    return sorted((each for _, each in rows), key=lambda each: each.time)


def absent_at_first(events: Sequence[NodeEvent]) -> set[str]:
    """The nodes whose first event is to join."""
    first = {each.node: each.event for each in reversed(events)}
    return {node for node, event in first.items() if event == "join"}
