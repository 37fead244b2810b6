"""Run the benchmarks. It prints a table for each group, then one of the rows against peers."""

from __future__ import annotations

import argparse
import pkgutil
from importlib import import_module
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from benches import groups
from benches.harness import Options, Row


def _table(title: str, rows: list[Row]) -> Table:
    aim = "Aim" if any(row.aim for row in rows) else ""
    table = Table("Row", "Measured", "Target", "", aim, title=title, title_justify="left", title_style="bold", box=None)
    for row in rows:
        verdict = Text("") if row.met is None else Text("met", "green") if row.met else Text("MISSED", "red")
        table.add_row(row.name, row.measured, row.target, verdict, row.aim)
    return table


def _existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).resolve()


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(groups.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benches", description=__doc__)
    parser.add_argument("--traces", type=_existing, metavar="DIR", help="the folder with Alibaba's openb_*.csv files")
    parser.add_argument("--kube-bin", type=_existing, metavar="DIR", help="the folder with etcd and kube-* programs")
    parser.add_argument("--yunikorn", type=_existing, metavar="FILE", help="yunikorn-core's compiled scheduler tests")
    parser.add_argument("--only", action="append", choices=names, help="run this group alone; may be repeated")
    arguments = parser.parse_args()
    console = Console(markup=False, highlight=False, width=None if Console().is_terminal else 170)
    against_peers = []
    for name in arguments.only or names:
        group = import_module(f"{groups.__name__}.{name}")
        rows = list(group.rows(Options(arguments.traces, arguments.kube_bin, arguments.yunikorn)))
        console.print(_table(group.TITLE, rows))
        console.print(*(row.note for row in rows if row.note), "", sep="\n")
        against_peers += [row for row in rows if row.aim]
    if against_peers and not arguments.only:
        console.print(_table("Against the peers", against_peers))


if __name__ == "__main__":
    main()
