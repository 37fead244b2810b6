"""The answer in words."""

from collections.abc import Iterator

from moorage._util.text import counted, some
from moorage.whatif.answer import Answer

NAMES_SHOWN = 3


def sentence(answer: Answer, *, has_manifest: bool, replica: str) -> str:
    """A sentence for each question that was asked. `replica` is the noun for what `most` counts."""
    parts = []
    if answer.fewest is not None:
        parts.append(_fewest(answer))
    if has_manifest:
        parts.append(_manifest(answer))
    if answer.most is not None:
        parts.append(
            f"At most {counted(answer.most, replica)} would fit. The next: {answer.stops_next}".rstrip(".") + "."
        )
    if answer.drained:
        parts.append(_drain(answer))
    if not parts and (answer.submitted or answer.spare is None):
        parts.append(_pending(answer))
    if answer.spare is not None:
        names = f": {some(answer.spare, NAMES_SHOWN)}" if answer.spare else ""
        parts.append(f"{counted(len(answer.spare), 'node') if answer.spare else 'No node'} could go{names}.")
    return " ".join(parts)


def _evicting(answer: Answer) -> str:
    return f"evicting {counted(len(answer.evicted), 'pod')}" if answer.evicted else "with nothing evicted"


def _with_nodes(answer: Answer) -> str:
    return f" with {counted(len(answer.added), 'more node')}" if answer.added and answer.fewest is None else ""


def _manifest(answer: Answer) -> str:
    total, fitting = len(answer.applied), sum(node is not None for node in answer.applied.values())
    if not total:
        return "The manifest makes no pod that moorage can work out."
    if fitting == total:
        return f"The manifest fits{_with_nodes(answer)}: {counted(total, 'pod')} would run, {_evicting(answer)}."
    return f"The manifest does not fit{_with_nodes(answer)}: {fitting:,} of {counted(total, 'pod')} would run."


def _drain(answer: Answer) -> str:
    nodes = answer.drained[0] if len(answer.drained) == 1 else counted(len(answer.drained), "node")
    if obstacles := list(_obstacles(answer)):
        return f"{nodes} cannot be drained{_with_nodes(answer)}: {', and '.join(obstacles)}."
    moves = f"{counted(len(answer.displaced), 'pod')} would move, {_evicting(answer)}"
    return f"{nodes} can be drained{_with_nodes(answer)}: {moves if answer.displaced else 'no pod has to move'}."


def _obstacles(answer: Answer) -> Iterator[str]:
    if answer.stranded:
        yield f"{len(answer.stranded):,} of {counted(len(answer.displaced), 'pod')} would be stranded"
    if blocking := [each.name for each in answer.budgets if each.blocks]:
        yield f"{counted(len(blocking), 'budget')} would block it ({some(blocking, NAMES_SHOWN)})"
    if answer.unmanaged:
        yield f"no controller would make {counted(len(answer.unmanaged), 'pod')} again"


def _pending(answer: Answer) -> str:
    if not (pending := answer.submitted - len(answer.daemons)):
        return "No pod is pending."
    placed = len(answer.placements.keys() - set(answer.daemons))
    return f"{placed:,} of {counted(pending, 'pod')} would start{_with_nodes(answer)}, {_evicting(answer)}."


def _fewest(answer: Answer) -> str:
    nodes = counted(answer.fewest or 0, "more node")
    if not answer.unplaced:
        return f"All pending work starts with {nodes}." if answer.fewest else "No more nodes are needed."
    waiting = counted(answer.unplaced, "pod")
    if not answer.fewest:
        return f"Such nodes do not help: {waiting} would still wait."
    return f"At best {waiting} would still wait, and that takes {nodes}."
