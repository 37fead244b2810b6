"""The live page's map of nodes and GPUs by rack."""

from collections.abc import Callable
from functools import lru_cache

from moorage.kube.diagnosis.overview import NodeUse, Overview
from moorage.report.page import Markup, Section, as_attribute, as_text, link

MOST_NODES_IN_DETAIL = 320
MOST_DEVICES_DRAWN = 32


def section(found: Overview, address_of: Callable[[str], str]) -> Section:
    """Every device of a small cluster or of the view's rack, and otherwise a square for each node."""
    chosen = found.view.rack
    racks = {chosen: found.racks[chosen]} if chosen in found.racks else found.racks
    if is_detailed := sum(map(len, racks.values())) <= MOST_NODES_IN_DETAIL:
        caption = "Each box is a node, with a square for each GPU and a line for its CPU."
    else:
        caption = "Each square is a node, coloured by its GPUs, or by its CPU if it has none. Open a rack for its GPUs."
    caption += " Darker is fuller, an orange edge is held room, and red is an unhealthy GPU."
    if found.levels:
        caption += f" Nodes are grouped by {', '.join(found.levels)}."
    draw: Callable[[NodeUse], str] = (_named_box if len(racks) == 1 else _box) if is_detailed else _square
    parts = (
        f'<div class="rack"><h3>{link(name, address_of(name))}</h3><div>{"".join(map(draw, nodes))}</div></div>'
        for name, nodes in racks.items()
    )
    title = "Nodes and their GPUs" if any(node.devices for nodes in racks.values() for node in nodes) else "Nodes"
    return Section(title, caption, Markup(f'<div class="racks">{"".join(parts)}</div>'), wide=True)


def _square(node: NodeUse) -> str:
    part, text, is_faulty = _gpus(tuple(node.devices)) if node.devices else (*_cpu(node), False)
    classes = f"{_shade(part)}{' held' * node.is_earmarked}{' faulty' * is_faulty}"
    return f'<i class="{classes}" title="{as_attribute(node.name)}: {text}"></i>'


def _box(node: NodeUse, label: str = "") -> str:
    cpu, text = _cpu(node)
    text = f"{_gpus(tuple(node.devices))[1]}, {text}" if node.devices else text
    devices = "".join(f'<i class="{_shade(use)}"></i>' for use in node.devices[:MOST_DEVICES_DRAWN])
    return (
        f'<div class="node{" held" * node.is_earmarked}" title="{as_attribute(node.name)}: {text}">'
        f'{label}<div>{devices}</div><b><u style="width: {min(cpu, 1):.0%}"></u></b></div>'
    )


def _named_box(node: NodeUse) -> str:
    return _box(node, f"<small>{as_text(node.name)}</small>")


def _cpu(node: NodeUse) -> tuple[float, str]:
    return node.cores_used / (node.cores or 1), f"{node.cores_used:.4g} of {node.cores:.4g} CPU"


@lru_cache(maxsize=1024)
def _gpus(devices: tuple[float | None, ...]) -> tuple[float, str, bool]:
    healthy = [use for use in devices if use is not None]
    faulty = len(devices) - len(healthy)
    text = f"{sum(healthy):.4g} of {len(healthy)} GPU{f', {faulty} unhealthy' * bool(faulty)}"
    return sum(healthy) / (len(healthy) or 1), text, bool(faulty)


def _shade(part: float | None) -> str:
    """Only what is wholly free or wholly used gets the first or the last shade."""
    return "faulty" if part is None else "s0" if part <= 0 else "s4" if part >= 1 else f"s{1 + int(part * 3)}"
