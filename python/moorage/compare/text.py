"""Figures and decisions in words, for the terminal and the report."""

from collections.abc import Mapping, Sequence
from typing import Any

from moorage._util.text import duration
from moorage.compare.metrics import METRICS
from moorage.compare.result import Estimate, Figure


def format_value(metric: str, value: Estimate, *, interval: bool = True) -> str:
    """A mean and its margin, as in "95.39% ± 0.06"."""
    return _estimate(metric, value, "", "%", interval)


def format_change(metric: str, difference: Estimate, *, interval: bool = True) -> str:
    """A signed difference, as in "+2.31 ± 0.09". A change in a percentage is in points."""
    return _estimate(metric, difference, "-" if difference.mean < 0 else "+" if difference.mean else "", "", interval)


def _estimate(metric: str, value: Estimate, sign: str, percent: str, interval: bool) -> str:
    text = sign + _number(metric, abs(value.mean)) + (percent if METRICS[metric].unit == "%" else "")
    margin = value.high - value.mean if value.high is not None and interval else 0
    return f"{text} ± {_number(metric, margin)}" if margin else text


def _number(metric: str, value: float) -> str:
    unit = METRICS[metric].unit
    if unit == "s":
        return duration(value)
    return f"{value:,.2f}" if unit in ("%", "x") else f"{value:,.{0 if value >= 100 else 1}f}".removesuffix(".0")


def load_name(kind: str | None, load: float | None) -> str:
    """A load in words, as in "filled to 130%". Empty if no load was given."""
    if load is None:
        return ""
    if kind == "fill":
        return f"filled to {load:g}%"
    return "at the workload's own pace" if load == 1 else f"with arrivals {load:g} times as fast"


def format_decision(line: Mapping[str, Any] | None) -> str:
    """Describe a line of the decisions file."""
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
    base = format_value(headline, figures[baseline].value, interval=False)
    others = [(figure, figure.difference) for figure in figures.values() if figure.difference]
    if not others:
        return f"{subject} is {format_value(headline, figures[baseline].value)} under {baseline}."
    best, difference = max(others, key=lambda other: other[1].mean if metric.higher_is_better else -other[1].mean)
    if best.verdict == "same":
        sentence = f"{subject} is {base} under both {baseline} and {best.variant}."
    else:
        among = f", the best of the {len(others)} others," if len(others) > 1 else ""
        points = " points" if metric.unit == "%" else ""
        verdict = "within the noise" if best.verdict == "unclear" else best.verdict
        seeds = f" over {difference.runs:,} seeds" if difference.runs > 1 else " in one run"
        sentence = (
            f"{subject} is {format_value(headline, best.value, interval=False)} under {best.variant}{among} "
            f"against {base} under {baseline}: {format_change(headline, difference)}{points}{seeds}, "
            f"which is {verdict}."
        )
    counted = "jobs_completed" if headline == "mean_completion_seconds" else "placed"
    return sentence + (_fewer(summary, counted, best.variant, baseline) if metric.unit == "s" else "")


def _fewer(summary: Sequence[Figure], metric: str, variant: str, baseline: str) -> str:
    """A caveat if one side places or completes fewer jobs. Times cover only those, so a loss can seem a gain."""
    count = next(each for each in summary if each.variant == variant and each.metric == metric).difference
    if count is None or not count.mean:
        return ""
    fewer, verb = variant if count.mean < 0 else baseline, "place" if metric == "placed" else "complete"
    return f" Only {verb}d jobs count, and {fewer} {verb}s {_number(metric, abs(count.mean))} fewer."
