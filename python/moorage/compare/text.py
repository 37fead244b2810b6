"""Figures and decisions in words, for the terminal and the report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from moorage._util.text import duration
from moorage.compare.metrics import METRICS
from moorage.compare.result import Estimate, Figure


def amount(metric: str, value: Estimate, *, interval: bool = True) -> str:
    """As in "95.39% ± 0.06"."""
    return _estimate(metric, value, "", "%", interval)


def change(metric: str, difference: Estimate, *, interval: bool = True) -> str:
    """As in "+2.31 ± 0.09". A change in a percentage is in points."""
    return _estimate(metric, difference, "-" if difference.mean < 0 else "+" if difference.mean else "", "", interval)


def _estimate(metric: str, value: Estimate, sign: str, percent: str, interval: bool) -> str:
    text = sign + _number(metric, abs(value.mean)) + (percent if METRICS[metric].unit == "%" else "")
    margin = value.high - value.mean if value.high is not None and interval else 0
    return f"{text} ± {_number(metric, margin)}" if margin else text


def _number(metric: str, value: float) -> str:
    unit = METRICS[metric].unit
    if unit == "s":
        return duration(value)
    return f"{value:.2f}" if unit == "%" else f"{value:,.{0 if value >= 100 else 1}f}".removesuffix(".0")


def load_name(kind: str | None, load: float | None) -> str:
    """As in "filled to 130%". Empty for a workload that ran as it is."""
    if load is None:
        return ""
    if kind == "fill":
        return f"filled to {load:g}%"
    return "at the workload's own pace" if load == 1 else f"with arrivals {load:g} times as fast"


def decision(line: Mapping[str, Any] | None) -> str:
    """A line of the decisions file."""
    if line is None:
        return "makes no more decisions"
    subject = line["key"] or line["app"]
    if line["kind"] == "allocation":
        devices = ", ".join(map(str, line["devices"]))
        action = f"places {subject} on {line['node']}" + (f" (GPU {devices})" if devices else "")
    elif line["kind"] == "release":
        action = f"releases {subject} from {line['node']} ({line.get('termination')})"
    else:
        action = f"rejects {subject} ({line.get('reason')})"
    return f"{action} at {line['time']:,.10g} s" if line["time"] else action


def finding(summary: Sequence[Figure], headline: str, baseline: str, where: str) -> str:
    """A sentence or two on the variant that does best against the baseline. `summary` is that of one load."""
    metric = METRICS[headline]
    subject = f"{metric.title}{where and ', ' + where + ','}"
    figures = {figure.variant: figure for figure in summary if figure.metric == headline}
    if baseline not in figures:
        return f"The baseline, {baseline}, has no figure for {metric.title}, so there is nothing to compare with."
    base = amount(headline, figures[baseline].value, interval=False)
    rivals = [(figure, figure.difference) for figure in figures.values() if figure.difference]
    if not rivals:
        return f"{subject} is {amount(headline, figures[baseline].value)} under {baseline}."
    best, difference = max(rivals, key=lambda rival: rival[1].mean if metric.higher_is_better else -rival[1].mean)
    if best.verdict == "same":
        sentence = f"{subject} is {base} under both {baseline} and {best.variant}."
    else:
        among = f", the best of the {len(rivals)} others," if len(rivals) > 1 else ""
        points = " points" if metric.unit == "%" else ""
        verdict = "within the noise" if best.verdict == "unclear" else best.verdict
        seeds = f" over {difference.runs:,} seeds" if difference.runs > 1 else " in one run"
        sentence = (
            f"{subject} is {amount(headline, best.value, interval=False)} under {best.variant}{among} "
            f"against {base} under {baseline}: {change(headline, difference)}{points}{seeds}, "
            f"which is {verdict}."
        )
    return sentence + (_fewer_placed(summary, best.variant, baseline) if metric.unit == "s" else "")


def _fewer_placed(summary: Sequence[Figure], variant: str, baseline: str) -> str:
    """Waits are those of the jobs that were placed, so turning jobs away can look like a gain."""
    placed = next(each for each in summary if each.variant == variant and each.metric == "placed").difference
    if placed is None or not placed.mean:
        return ""
    fewer = variant if placed.mean < 0 else baseline
    return f" Only placed jobs count, and {fewer} places {_number('placed', abs(placed.mean))} fewer."
