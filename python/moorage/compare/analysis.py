"""Compute figures from runs, paired by seed, and find the first decision in which two runs differ."""

import gzip
import json
from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from itertools import zip_longest

from moorage.compare.estimates import estimate
from moorage.compare.metrics import METRICS, Scope, measure, parts
from moorage.compare.result import Divergence, Figure, Run
from moorage.sim.result import Result

Results = Mapping[str, Mapping[int, Result]]
"""The successful runs of one load, by variant and seed. The baseline is the first."""


def by_load(runs: Sequence[Run]) -> dict[float | None, Results]:
    found: dict[float | None, dict[str, dict[int, Result]]] = {}
    for run in runs:
        seeds = found.setdefault(run.load, {}).setdefault(run.variant, {})
        if run.result is not None:
            seeds[run.seed] = run.result
    return dict(found)


def summarise(load: float | None, results: Results) -> list[Figure]:
    """The figures for all jobs."""
    return _figures(load, "all", "", results)


def find_shifts(load: float | None, results: Results) -> Iterator[Figure]:
    """The figures of each queue and user that some variant treats differently from the baseline."""
    scopes: tuple[Scope, ...] = ("queue", "user")
    for scope in scopes:
        names = {name for runs in results.values() for result in runs.values() for name in parts(result, scope)}
        if len(names) == 1:  # a single queue or user has the same figures as the summary
            continue
        for name in sorted(names):
            figures = _figures(load, scope, name, results)
            if any(figure.verdict not in (None, "same") for figure in figures):
                yield from figures


def _figures(load: float | None, scope: Scope, name: str, results: Results) -> list[Figure]:
    measured = {
        variant: {seed: measure(result, scope, name) for seed, result in runs.items()}
        for variant, runs in results.items()
    }
    baseline = next(iter(measured.values()))
    figures = []
    for variant, runs in measured.items():
        for metric in METRICS:
            values = {seed: run[metric] for seed, run in runs.items() if metric in run}
            if not values:
                continue
            paired = [
                value - baseline[seed][metric] for seed, value in values.items() if metric in baseline.get(seed, ())
            ]
            figure = Figure(
                variant=variant,
                load=load,
                scope=scope,
                name=name,
                metric=metric,
                value=estimate(list(values.values())),
                difference=estimate(paired) if paired and runs is not baseline else None,
            )
            figures.append(figure)
    return figures


def find_divergence(run: Run, baseline_log: bytes, log: bytes) -> Divergence:
    """Find the first line that differs between two gzipped decisions files."""
    with gzip.open(BytesIO(baseline_log)) as theirs, gzip.open(BytesIO(log)) as ours:
        pairs = enumerate(zip_longest(theirs, ours, fillvalue=b"null"), start=1)
        number, lines = next((each for each in pairs if each[1][0] != each[1][1]), (None, (b"null", b"null")))
    old, new = map(json.loads, lines)
    return Divergence(
        variant=run.variant, load=run.load, seed=run.seed, number=number, baseline_decision=old, variant_decision=new
    )
