"""Run the benchmarks. It prints a table as each group ends, then one of the rows against peers."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.table import Table
from rich.text import Text

from benches import runner
from benches.harness import Options, Row


def _table(rows: list[Row]) -> Table:
    aim = "Aim" if any(row.aim for row in rows) else ""
    table = Table("Row", "Measured", "Target", "", aim, box=None)
    for row in rows:
        verdict = Text("") if row.met is None else Text("met", "green") if row.met else Text("MISSED", "red")
        table.add_row(row.name, row.measured, row.target, verdict, row.aim)
    return table


def _existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).resolve()


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benches", description=__doc__)
    parser.add_argument("--traces", type=_existing, metavar="DIR", help="the folder with the public traces")
    parser.add_argument("--kube-bin", type=_existing, metavar="DIR", help="the folder with etcd and kube-* programs")
    parser.add_argument("--yunikorn", type=_existing, metavar="FILE", help="yunikorn-core's compiled scheduler tests")
    parser.add_argument("--release", type=_existing, metavar="DIR", help="a checkout of the release, already built")
    parser.add_argument("--only", action="append", choices=runner.NAMES, help="run this group alone; may be repeated")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="run N groups at once, of those timed by CPU")
    parser.add_argument("--scale", type=float, default=1, help="shrink the Kubernetes groups and cliffs, for a trial")
    parser.add_argument(
        "--churn-minutes", type=float, default=Options.churn_minutes, metavar="N", help="the length of endurance"
    )
    arguments = parser.parse_args()
    if not arguments.churn_minutes >= 1:
        parser.error("--churn-minutes must be at least 1")
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not 0 < arguments.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")
    if arguments.release and not any(arguments.release.glob("python/moorage/_core*.so")):
        parser.error(f"{arguments.release} has no built extension: run make install there")
    return arguments


def main() -> None:
    arguments = _arguments()
    if arguments.kube_bin:
        os.environ["KUBE_BIN"] = str(arguments.kube_bin)
    console = Console(markup=False, highlight=False, width=None if Console().is_terminal else 190)
    trial = "" if arguments.scale == 1 else f", a trial with --scale {arguments.scale:g}"
    measured: list[Row] = []
    failed = []
    with TemporaryDirectory(prefix="bench-") as scratch:
        options = Options(
            traces=arguments.traces,
            kube_bin=arguments.kube_bin,
            yunikorn=arguments.yunikorn,
            release=arguments.release,
            jobs=arguments.jobs,
            scale=arguments.scale,
            churn_minutes=arguments.churn_minutes,
            scratch=Path(scratch),
        )
        for group in runner.run(arguments.only or runner.NAMES, options):
            console.print(f"{group.title} ({group.name}, {group.seconds:.0f} s{trial})", style="bold")
            console.print(_table(group.rows))
            console.print(*dict.fromkeys(row.note for row in group.rows if row.note), "", sep="\n")
            if group.failure:
                console.print(f"The group {group.name} FAILED.\n{group.failure}", style="red")
                failed.append(group.name)
            console.file.flush()
            measured += group.rows
    if not arguments.only:
        console.print("Against the peers", style="bold")
        console.print(_table([row for row in measured if row.aim]))
    verdicts = [row.met for row in measured]
    console.print(f"Targets met: {verdicts.count(True)}. Missed: {verdicts.count(False)}.")
    if failed:
        sys.exit(f"Groups that failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
