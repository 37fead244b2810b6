"""Prints explanations to the terminal. Names from a cluster are never interpreted as markup."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from moorage._core import Resources
from moorage._util.terminal import grid, literal, plain_console
from moorage._util.text import counted, duration, some
from moorage.config.amounts import describe
from moorage.kube.diagnosis.explanation import Cause, Explanation, Summary
from moorage.kube.diagnosis.fragmentation import Fragmentation
from moorage.sim import result as simulated

NODES_SHOWN = 10
NAMES_SHOWN = 3
PLACEMENTS_SHOWN = 20

_HEADINGS = {
    "TaintToleration": "Taints",
    "NodeAffinity": "Node\naffinity",
    "NodeResourcesFit": "Fit",
    "PodTopologySpread": "Spread",
    "InterPodAffinity": "Pod\naffinity",
    "NodeResourcesBalancedAllocation": "Balance",
    "ImageLocality": "Images",
}


def show(result: Explanation | Summary | simulated.Result) -> None:
    """Print to standard output."""
    if isinstance(result, Explanation):
        sections = _pod(result)
    else:
        sections = _pending(result) if isinstance(result, Summary) else _outcome(result)
    print_sections(sections, result.notes)


def print_sections(sections: Iterable[RenderableType], notes: Iterable[str]) -> None:
    console = plain_console()
    for section in (*sections, *(line(note, "yellow", gap=True) for note in notes)):
        console.print(section, soft_wrap=isinstance(section, Text))


def _pod(found: Explanation) -> Iterator[RenderableType]:
    if found.node:
        yield line(f"{found.pod} would go to {found.node}", "bold green")
    else:
        yield line(f"{found.pod} waits", "bold red")
    yield from (line(reason) for reason in (*found.blockers, found.message) if reason)
    if found.scores:
        yield line(
            f"{len(found.scores):,} of {counted(len(found.scores) + len(found.reasons), 'node')} can take it", gap=True
        )
        yield _scores(found)
        yield from more(len(found.scores) - NODES_SHOWN, "node")
    if found.reasons:
        nodes = defaultdict(list)
        for node, reasons in found.reasons.items():
            for reason in reasons:
                nodes[reason].append(node)
        commonest = sorted(nodes, key=lambda reason: -len(nodes[reason]))
        yield line("Ruled out", "bold", gap=True)
        yield grid(
            [(counted(len(nodes[each]), "node"), f"{each}: {some(nodes[each], NAMES_SHOWN)}") for each in commonest]
        )
    if found.shortfalls and not found.scores:
        nearest = islice(found.shortfalls.items(), NAMES_SHOWN)
        yield line("Nearest to having room", "bold", gap=True)
        yield grid([(node, f"short of {describe(Resources(lacking))}") for node, lacking in nearest])
    if (plan := found.preemption) and not plan.victims:
        yield line(f"It will have room on {plan.node} once the pods that are terminating there have gone.", gap=True)
    elif plan:
        yield line(f"Preemption would make room on {plan.node} by evicting", "bold", gap=True)
        yield from (line(f"  {victim}") for victim in plan.victims)
    elif found.reasons and not found.scores:
        yield line("Preemption would not place it.", gap=True)
    if found.fragmentation:
        yield from _fragmentation(found.fragmentation)


def _fragmentation(found: Fragmentation) -> Iterator[RenderableType]:
    yield line(f"Free GPUs are fragmented for {found.pod}", "bold", gap=True)
    spread = (
        f"{found.free_gpus:,g} are free on {counted(found.nodes, 'node')}, at most {found.most_on_a_node:g} on each"
    )
    yield line(f"It needs {found.gpus:,g}, and {spread}.")
    if not found.moves:
        yield line("No move was found that would let it start.")
        return
    by_hand = not all(move.is_replaced for move in found.moves)
    yield line("These moves would let it start" + (":" if by_hand else ", and the plugin consolidate makes them:"))
    for move in found.moves[:PLACEMENTS_SHOWN]:
        caveat = "" if move.is_replaced else "; no controller is known to make it again, so consolidate leaves it"
        yield line(f"  {move.pod} from {move.source} to {move.target}{caveat}")
    yield from more(len(found.moves) - PLACEMENTS_SHOWN, "move")


def _scores(found: Explanation) -> Table:
    plugins = list(next(iter(found.scores.values())))
    table = Table(box=None, pad_edge=False)
    table.add_column("Node", overflow="fold")
    table.add_column("Total", justify="right", style="bold", no_wrap=True)
    for plugin in plugins:
        table.add_column(_HEADINGS.get(plugin) or literal(plugin), justify="right", overflow="fold")
    for node, scores in islice(found.scores.items(), NODES_SHOWN):
        table.add_row(literal(node), *(f"{score:.6g}" for score in (found.totals[node], *scores.values())))
    return table


def _pending(summary: Summary) -> Iterator[RenderableType]:
    yield line(f"{counted(summary.pending, 'pending pod')}, {counted(summary.nodes, 'node')}", "bold")
    yield from _causes(summary.causes)
    for found in summary.fragmentation[:NAMES_SHOWN]:
        yield from _fragmentation(found)
    yield from more(len(summary.fragmentation) - NAMES_SHOWN, "such pod")
    if summary.pending:
        yield line("Each pod is judged as if it came next. Add --pod NAMESPACE/NAME for details.", "dim", gap=True)


def _outcome(outcome: simulated.Result) -> Iterator[RenderableType]:
    pods, nodes = counted(outcome.submitted, "pending pod"), counted(outcome.nodes, "node")
    yield line(f"Placed {outcome.placed:,} of {pods} on {nodes}", "bold")
    if outcome.seconds:
        yield line(f"Simulated time is {duration(outcome.seconds)}")
    if outcome.gpus:
        verb, gpus = "is" if outcome.seconds else "is then", counted(outcome.gpus, "GPU")
        yield line(f"GPU allocation {verb} {outcome.gpu_allocation_percent:.2f}% of {gpus}")
    if outcome.placements:
        yield ""
        yield grid(list(islice(outcome.placements.items(), PLACEMENTS_SHOWN)))
        yield from more(outcome.placed - PLACEMENTS_SHOWN, "pod")
    if outcome.evicted:
        yield line(f"Evicted {counted(outcome.evictions, 'pod')}: {some(outcome.evicted, PLACEMENTS_SHOWN)}", gap=True)
    yield from waiting(outcome.causes)


def waiting(causes: Sequence[simulated.Cause]) -> Iterator[RenderableType]:
    if causes:
        yield line("Still waiting", "bold red", gap=True)
        yield from _causes(causes)


def _causes(causes: Iterable[Cause | simulated.Cause]) -> Iterator[RenderableType]:
    for cause in causes:
        yield line(f"{counted(len(cause.pods), 'pod')}: {some(cause.pods, NAMES_SHOWN)}", "cyan", gap=True)
        yield line(f"  {cause.message}{' Preemption would make room.' if cause.preemption_helps else ''}")


def more(hidden: int, noun: str) -> Iterator[Text]:
    if hidden > 0:
        yield line(f"and {counted(hidden, f'more {noun}')}; --json lists all", "dim")


def line(text: str, style: str = "", *, gap: bool = False) -> Text:
    return Text.assemble("\n" * gap, literal(text), style=style)
