"""The live page of `moorage kube`. It is plain HTML; its one script only fetches it again."""

from __future__ import annotations

from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from itertools import groupby, islice
from urllib.parse import urlencode

from moorage._util.text import counted, duration, some
from moorage.kube.diagnosis.explanation import Explanation
from moorage.kube.diagnosis.overview import Overview, View
from moorage.kube.diagnosis.queue_status import NAMES_SHOWN, QueueStatus, ancestry
from moorage.kube.diagnosis.status_text import NO_QUEUE, Use, moment, quantity, runs, size, standing, uses
from moorage.report import rack_map
from moorage.report.page import Cell, Markup, Page, Section, Table, Tile, as_attribute, asset, document, link

MOST_QUEUES = 300
MOST_WAITING_ROWS = 100
LEAST_ROWS_OF_A_QUEUE = 3
NODES_SHOWN = 10


def render(found: Overview) -> str:
    """The whole page."""
    view, paths = found.view, [queue for queue in found.queues if found.view.queue in ancestry(queue.path)]
    nodes = [node for rack in found.racks.values() for node in rack]
    devices = [use for node in nodes for use in node.devices if use is not None]
    cores, cores_used = sum(node.cores for node in nodes), sum(node.cores_used for node in nodes)
    waiting = (paths[0].waiting if paths else 0) + found.gated
    held = sum(node.is_earmarked for node in nodes)
    tiles = [
        Tile("Nodes", f"{len(nodes):,}", f"room is held on {held:,}" if held else ""),
        *([_use_tile("GPU", sum(devices), len(devices))] if devices else []),
        _use_tile("CPU", cores_used, cores),
        Tile("Jobs running", f"{found.running_count:,}"),
        Tile("Jobs waiting", f"{waiting:,}", f"{found.gated:,} in no queue" if found.gated else ""),
    ]
    racks = rack_map.section(found, lambda rack: _address(View(view.queue, rack)))
    sections = [*_explanation(found), *_queues(found, paths, "GPU" if devices else "CPU"), *_waiting(found, waiting)]
    sections.insert(0 if view.rack else len(sections), racks)
    notes = found.notes if paths else [f"There is no queue {view.queue}.", *found.notes]
    where = "" if view.queue == "root" else f" in {view.queue}"
    finding = f"{counted(found.running_count, 'job')} running and {waiting:,} waiting{where}"
    page = Page(finding, f"The cluster at {moment(found.time)}", notes, tiles, [], [])
    page = page._replace(sections=[*sections, *_running(found), *_evictions(found)])
    policy, style, script = _assets()
    return document(page, policy, style, _navigation(view), f"<script>{script}</script>")


@cache
def _assets() -> tuple[str, str, str]:
    """The policy lets no script run but this one, and lets it reach nothing but the page's own server."""
    script = asset("live.js")
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:"
    return f"{policy}; connect-src 'self'; form-action 'self'", asset("page.css") + asset("live.css"), script


def _address(view: View) -> str:
    given = {name: value for name, value in view._asdict().items() if value != View._field_defaults[name]}
    return f"?{urlencode(given)}"


def _navigation(view: View) -> str:
    back = "" if view == View() else link("Whole cluster", "?")
    field = f'<input name="pod" aria-label="Pod" placeholder="namespace/pod" value="{as_attribute(view.pod)}">'
    return f'<nav><form>{field}<button>Explain</button></form>{back}<p id="stale" class="note" hidden></p></nav>'


def _use_tile(resource: str, used: float, total: float) -> Tile:
    detail = f"{quantity(resource, round(used, 1))} of {quantity(resource, total)}"
    return Tile(f"{resource} allocated", f"{used / total:.0%}" if total else "-", detail)


def _queues(found: Overview, queues: list[QueueStatus], usual: str) -> Iterator[Section]:
    caption = "The bar is what a queue uses, the orange mark its guarantee, and the black one its maximum."
    if len(queues) > MOST_QUEUES:
        busiest = sorted(queues, key=lambda it: (-it.waiting, -it.allocated.get("cpu", 0), len(it.path)))[:MOST_QUEUES]
        caption += f" These are the {MOST_QUEUES} of {len(queues):,} in which most jobs wait."
        queues = sorted(busiest, key=lambda queue: queue.path.split("."))
    shown = [(queue, uses(queue, usual)) for queue in queues]
    scales: defaultdict[str, float] = defaultdict(float)
    for use in (use for _, of_queue in shown for use in of_queue):
        scales[use.resource] = max(scales[use.resource], use.allocated, use.guaranteed or 0, use.max or 0)
    rows: list[list[str | Cell | Markup]] = []
    for queue, of_queue in shown:
        depth = queue.path.count(".") - found.view.queue.count(".")
        name = link(queue.path.rpartition(".")[2] if depth else queue.path, _address(View(queue.path)))
        for row, use in enumerate(of_queue):
            first = Markup("" if row else f'<span style="margin-left: {1.2 * depth:g}em">{name}</span>')
            bar = _bar(use, scales[use.resource])
            rows.append([first, use.resource, bar, *use.figures(), "" if row else f"{queue.waiting:,}"])
    if rows:
        header = ("Queue", "Resource", "", "Used", "Guaranteed", "Max", "Pending", "Jobs waiting")
        yield Section("Queues", caption, Table(header, rows, labels=3, most=len(rows)), wide=True)


def _bar(use: Use, scale: float) -> Markup:
    marks = (("i", "width", use.allocated), ("b", "left", use.guaranteed), ("u", "left", use.max))
    parts = (
        f'<{tag} style="{side}: {amount / (scale or 1):.1%}"></{tag}>'
        for tag, side, amount in marks
        if amount is not None
    )
    return Markup(f'<div class="use">{"".join(parts)}</div>')


def _waiting(found: Overview, total: int) -> Iterator[Section]:
    lines = [runs(jobs) for _, jobs in groupby(found.waiting, lambda job: job.queue)]
    each = max(MOST_WAITING_ROWS // (len(lines) or 1), LEAST_ROWS_OF_A_QUEUE)
    shown = [run for line in lines for run in line[:each]][: LEAST_ROWS_OF_A_QUEUE * MOST_WAITING_ROWS]
    rows: list[list[str | Cell]] = [
        [
            Cell(run.name, run.size, link=_address(View(found.view.queue, pod=first.pods[0])) if first.pods else ""),
            Cell(first.queue, link=_address(View(first.queue))) if first.queue else NO_QUEUE,
            Cell(first.reason or "Not explained yet", " ".join(run.outlook(found.time)), "better"),
            run.place,
            run.waited(found.time),
        ]
        for run in shown
        for first in run.jobs[:1]
    ]
    caption = "In the order in which each queue tries them. A later job starts first if it alone has room."
    if (hidden := total - sum(len(run.jobs) for run in shown)) > 0:
        caption += f" {hidden:,} more are further back: open a queue, or run moorage status."
    if rows:
        table = Table(("Job", "Queue", "Why it waits", "Place", "Waited"), rows, labels=3, most=len(rows))
        yield Section("Waiting jobs", caption, table, wide=True)


def _running(found: Overview) -> Iterator[Section]:
    def left(end: float | None) -> str:
        return "-" if end is None else duration(end - found.time) if end > found.time else "overdue"

    rows: list[list[str | Cell]] = [
        [
            Cell(job.name, f"{len(job.pods):,} pods, " * (len(job.pods) > 1) + size(job.resources)),
            Cell(job.queue, link=_address(View(job.queue))),
            some(job.nodes, NAMES_SHOWN),
            duration(max(found.time - job.started, 0)),
            left(job.expected_end),
        ]
        for job in found.running
    ]
    if rows:
        caption = f"The {len(rows)} largest of {found.running_count:,}." if found.running_count > len(rows) else ""
        table = Table(("Job", "Queue", "Nodes", "Has run", "Left"), rows, labels=3, most=len(rows))
        yield Section("Running jobs", caption, table, wide=True)


def _evictions(found: Overview) -> Iterator[Section]:
    rows = [[it.pod, it.node, it.reason, duration(max(found.time - it.time, 0))] for it in found.evictions]
    body = Table(("Pod", "Node", "Why", "Ago"), rows, labels=3, most=len(rows)) if rows else Markup("")
    yield Section("Recent evictions", "" if rows else "None since this replica started.", body, wide=True)


def _explanation(found: Overview) -> Iterator[Section]:
    if isinstance(pod := found.explanation, str):
        yield Section(f"Pod {found.view.pod}", "", Table((), [[pod]]), wide=True)
    elif pod is not None:
        rows = [*_standing(found, pod.pod), *_findings(pod)]
        yield Section(f"Pod {pod.pod}", "", Table((), rows, labels=2, most=len(rows)), wide=True)


def _standing(found: Overview, key: str) -> Iterator[tuple[str, str]]:
    for job in (job for job in found.waiting if key in job.pods):
        for queue in (queue for queue in found.queues if queue.path == job.queue):
            yield "In line", " ".join(standing(queue, job, 0))


def _findings(pod: Explanation) -> Iterator[tuple[str, str]]:
    if pod.node:
        yield "It would go to", pod.node
    yield from (("Why it waits", reason) for reason in (*pod.blockers, pod.message) if reason)
    for node, total in islice(pod.totals.items(), NODES_SHOWN):
        yield f"{node} scores {total:.6g}", ", ".join(f"{name} {it:.6g}" for name, it in pod.scores[node].items())
    nodes = defaultdict(list)
    for node, reasons in pod.reasons.items():
        for reason in reasons:
            nodes[reason].append(node)
    for reason in sorted(nodes, key=lambda reason: -len(nodes[reason]))[:NODES_SHOWN]:
        yield f"{counted(len(nodes[reason]), 'node')} ruled out", f"{reason}: {some(nodes[reason], NAMES_SHOWN)}"
    for node, lacking in islice(pod.shortfalls.items(), 0 if pod.scores else NAMES_SHOWN):
        yield "Nearest to having room", f"{node} is short of {size(lacking)}"
    if plan := pod.preemption:
        yield "Preemption", f"would make room on {plan.node} by evicting {some(plan.victims, NODES_SHOWN)}"
