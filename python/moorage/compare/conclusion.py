"""Put the outcomes of a sweep together as a `Comparison`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from moorage._util.text import counted
from moorage.compare import analysis
from moorage.compare.result import Comparison, Figure, LoadKind, Run
from moorage.compare.text import finding, load_name
from moorage.compare.trial import Outcome
from moorage.errors import InputError


def conclude(
    outcomes: Mapping[Run, Outcome], load_kind: LoadKind, in_detail: bool, *, nodes: str, workload: str
) -> Comparison:
    """Build the comparison. `outcomes` is ordered by load, variant and seed, with the baseline as first variant."""
    if all(outcome.bad_input for outcome in outcomes.values()):
        raise InputError(next(iter(outcomes.values())).error or "")
    runs = [Run(run.variant, run.load, run.seed, it.result, it.error) for run, it in outcomes.items()]
    results = analysis.by_load(runs)
    summary = [figure for load in results for figure in analysis.summarise(load, results[load])]
    baseline, heaviest = runs[0].variant, max(results, key=lambda load: load or 0)
    at_heaviest = [figure for figure in summary if figure.load == heaviest]
    headline = _headline(at_heaviest, baseline, load_kind)
    logs = {run: outcome.decisions for run, outcome in outcomes.items() if outcome.decisions}
    return Comparison(
        nodes=nodes,
        workload=workload,
        variants=list(results[heaviest]),
        seeds=list(dict.fromkeys(run.seed for run in runs)),
        load_kind=load_kind,
        loads=list(results),
        headline=headline,
        finding=finding(at_heaviest, headline, baseline, load_name(load_kind, heaviest)),
        summary=summary,
        shifts=[figure for load in results if in_detail for figure in analysis.find_shifts(load, results[load])],
        divergences=[
            analysis.find_divergence(run, baseline_log, log)
            for run, log in logs.items()
            if run.variant != baseline and (baseline_log := logs.get(Run(baseline, run.load, run.seed)))
        ],
        runs=runs,
        notes=list(dict.fromkeys(_notes(runs, summary))),
    )


def _headline(figures: Sequence[Figure], baseline: str, load_kind: LoadKind) -> str:
    """The metric to lead with: the mean wait of a timed run in which jobs wait, or else GPU allocation."""
    candidates = ["gpu_allocation_percent"] if load_kind == "fill" else ["mean_wait_seconds", "gpu_allocation_percent"]
    comparable = {figure.metric for figure in figures if figure.variant == baseline}
    nonzero = {figure.metric for figure in figures if figure.value.mean}
    return next((metric for metric in candidates if metric in comparable & nonzero), "placed")


def _notes(runs: Sequence[Run], summary: Sequence[Figure]) -> Iterator[str]:
    rejections: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for run in runs:
        if run.result is None:
            continue
        rejections[run.variant].update(run.result.rejections)
        yield from run.result.notes
        for reason, count in run.result.unusable_reasons.items():
            yield f"Not submitted: {counted(count, 'row')} ({reason})."
    for variant, reasons in rejections.items():
        for reason, _ in reasons.most_common(1):
            yield f"Under {variant}, jobs are rejected, most often for this: {reason}."
    if any(each.value.runs > 1 for each in summary) and all(each.value.low == each.value.high for each in summary):
        yield "Every seed gave the same figures, so there is no spread to estimate."
