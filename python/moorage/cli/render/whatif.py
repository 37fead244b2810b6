"""Prints the answer of `whatif`: a sentence, and then a table of the pods that it is about."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table

from moorage._util.terminal import grid, literal
from moorage._util.text import counted, some
from moorage.cli.render.explain import NAMES_SHOWN, PLACEMENTS_SHOWN, line, more, print_sections, waiting
from moorage.whatif import Answer


def print_answer(answer: Answer) -> None:
    print_sections(_sections(answer), answer.notes)


def _sections(answer: Answer) -> Iterator[RenderableType]:
    yield line(answer.sentence, "bold green" if answer.yes else "bold red")
    if rows := _rows(answer):
        table = Table(box=None, pad_edge=False)
        for heading in ("Pod", "Is", "Would go to"):
            table.add_column(heading, overflow="fold")
        for row in rows[:PLACEMENTS_SHOWN]:
            table.add_row(*map(literal, row))
        yield ""
        yield table
        yield from more(len(rows) - PLACEMENTS_SHOWN, "pod")
    if answer.budgets:
        yield line("Disruption budgets", "bold", gap=True)
        effects = {True: "blocks the drain", False: "slows the drain"}
        yield grid(
            [
                (it.name, f"{effects[it.blocks]}: it allows {counted(it.allowed, 'eviction')}, and covers {names}")
                for it in answer.budgets
                if (names := some(it.pods, NAMES_SHOWN))
            ]
        )
    if answer.spare and len(answer.spare) > NAMES_SHOWN:
        yield line("Could go", "bold", gap=True)
        yield line(", ".join(answer.spare))
    yield from waiting(answer.causes)


def _rows(answer: Answer) -> list[tuple[str, str, str]]:
    """The victims come first, and then the pods that were asked about. A few of those that find no node are shown."""
    daemons = set(answer.daemons)
    kinds = dict.fromkeys(answer.evicted, "evicted") | dict.fromkeys(answer.unmanaged, "displaced, has no controller")
    for keys, kind in ((answer.displaced, "displaced"), (answer.applied, "new"), (answer.placements, "pending")):
        kinds |= {key: kind for key in keys if key not in kinds and key not in daemons}
    kinds |= dict.fromkeys(answer.daemons, "a node's own")
    left = {key for cause in answer.causes for key in cause.pods}
    shown = {key for cause in answer.causes for key in cause.pods[:NAMES_SHOWN]}.union(answer.evicted, answer.stranded)
    return [
        (key, kind, answer.placements.get(key) or ("(waits)" if key in left else "(is not made again)"))
        for key, kind in kinds.items()
        if key in answer.placements or key in shown
    ]
