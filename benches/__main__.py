"""Run the benchmarks and print a table for each group."""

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
    table = Table("Row", "Measured", "Target", "", title=title, title_justify="left", title_style="bold", box=None)
    for row in rows:
        verdict = Text("") if row.met is None else Text("met", "green") if row.met else Text("MISSED", "red")
        table.add_row(row.name, row.measured, row.target, verdict)
    return table


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(groups.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benches", description=__doc__)
    parser.add_argument("--traces", type=Path, metavar="DIR", help="the folder with Alibaba's openb_*.csv files")
    parser.add_argument("--kube-bin", type=Path, metavar="DIR", help="the folder with etcd and Kubernetes' programs")
    parser.add_argument("--only", action="append", choices=names, help="run this group alone; may be repeated")
    arguments = parser.parse_args()
    for folder in (arguments.traces, arguments.kube_bin):
        if folder is not None and not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    console = Console(markup=False, highlight=False, width=None if Console().is_terminal else 140)
    for name in arguments.only or names:
        group = import_module(f"{groups.__name__}.{name}")
        rows = list(group.rows(Options(arguments.traces, arguments.kube_bin)))
        console.print(_table(group.TITLE, rows))
        console.print(*(row.note for row in rows if row.note), "", sep="\n")


if __name__ == "__main__":
    main()
