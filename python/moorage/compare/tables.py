"""A comparison as flat tables, for CSV and data frames."""

from typing import Any

from msgspec.structs import astuple

from moorage.compare.metrics import METRICS, measure
from moorage.compare.result import Comparison, TableName
from moorage.errors import InputError

Table = tuple[list[str], list[list[Any]]]
"""Column names, and rows."""


def tabulate(comparison: Comparison, name: TableName) -> Table:
    if name not in ("figures", "runs"):
        raise InputError(f"unknown table {name!r}: expected 'figures' or 'runs'")
    return _figures(comparison) if name == "figures" else _runs(comparison)


def _figures(comparison: Comparison) -> Table:
    columns = ["variant", "load", "scope", "name", "metric", "mean", "low", "high", "runs"]
    columns += ["difference", "difference_low", "difference_high", "pairs", "verdict"]
    rows = []
    for each in (*comparison.summary, *comparison.shifts):
        difference = astuple(each.difference) if each.difference else (None,) * 4
        labels = (each.variant, each.load, each.scope, each.name, each.metric)
        rows.append([*labels, *astuple(each.value), *difference, each.verdict])
    return columns, rows


def _runs(comparison: Comparison) -> Table:
    measured = [measure(run.result) if run.result else {} for run in comparison.runs]
    metrics = [name for name in METRICS if any(name in each for each in measured)]
    rows = [
        [run.variant, run.load, run.seed, *map(values.get, metrics), run.error]
        for run, values in zip(comparison.runs, measured, strict=True)
    ]
    return ["variant", "load", "seed", *metrics, "error"], rows
