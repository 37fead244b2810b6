"""`moorage simulate`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import msgspec
from typer import Option

from moorage import InputError, sim
from moorage.cli import options
from moorage.cli.progress import progress_bar
from moorage.config.plugin_names import BUILT_IN
from moorage.sim.readers.inputs import node_file


def simulate(
    nodes: Annotated[
        str | None, Option(metavar="FILE", help="The node list, or '24 x cpu=96 gpu=8', or 'FILE + 10 x NODE'.")
    ] = None,
    workload: Annotated[
        Path | None, Option(metavar="FILE", help="The jobs: CSV, JSON lines, SWF, sacct, a trace or a recording.")
    ] = None,
    objects: options.Dump = None,
    kube_version: options.KubeVersion = None,
    scheduler_name: options.SchedulerName = None,
    as_recorded: Annotated[bool, Option("--as-recorded", help="Report on a recording or log as it happened.")] = False,
    fill: Annotated[
        float | None, Option(metavar="PERCENT", help="Ignore times; offer jobs up to this share of the GPUs.")
    ] = None,
    compress: Annotated[float, Option(metavar="FACTOR", help="Make jobs arrive this many times as fast.")] = 1.0,
    policy: Annotated[str | None, Option(metavar="NAME", help=f"One of {', '.join(BUILT_IN)}.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Settles everything random.")] = 0,
    config: Annotated[Path | None, Option(metavar="FILE", help="Queues and profiles, in any dialect.")] = None,
    skip_unknown_plugins: options.SkipUnknownPlugins = False,
    plugin: options.Plugins = None,
    arg: options.Arguments = None,
    on_evict: options.OnEvict = "restart",
    restart_seconds: options.RestartSeconds = 0.0,
    speed: options.Speed = None,
    node_events: options.NodeEvents = None,
    columns: options.Columns = None,
    only: options.Only = None,
    throughputs: options.Throughputs = None,
    feedback: options.Feedback = False,
    queue_by: options.QueueBy = None,
    preempt: options.Preempt = False,
    full_scan: Annotated[bool, Option("--full-scan", help="Evaluate every node for every job.")] = False,
    decisions: Annotated[Path | None, Option(metavar="FILE", help="Write each decision as a line of JSON.")] = None,
    jobs: Annotated[Path | None, Option(metavar="FILE", help="Write one row for each job as CSV.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write a page of charts.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Replay a workload through a policy or a queue file. Without files, run a generated GPU workload."""
    replay: dict[str, Any] = {
        "on_evict": on_evict,
        "restart_seconds": restart_seconds,
        "speed": speed,
        "node_events": node_events or (),
        "columns": columns,
        "only": only,
        "throughputs": throughputs,
        "feedback": feedback,
        "queue_by": queue_by,
        "preempt": preempt,
    }
    if jobs and fill is not None:
        raise InputError("--fill ignores times, so there are none for --jobs; --decisions has each placement")
    shared: dict[str, Any] = {
        "policy": policy,
        "seed": seed,
        "config": options.config_path(config, skip_unknown_plugins),
        "plugins": plugin or (),
        "arguments": options.single_arguments(arg),
        "full_scan": full_scan,
        "decisions": decisions,
    }
    pods: dict[str, Any] = {
        "objects": objects or None,
        "kube_version": kube_version,
        "scheduler_name": scheduler_name,
        "as_recorded": as_recorded,
    }
    inputs = [node_file(nodes), workload, config, *(plugin or ()), speed, node_events, throughputs, decisions]
    options.check_outputs([jobs, report], [*inputs, *(objects or ())])
    # What a plugin prints must not mix with the JSON.
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        with progress_bar() as progress:
            result = sim.simulate(
                nodes, workload, fill=fill, compress=compress, progress=progress, **shared, **replay, **pods
            )
        _write(result, jobs, report)
        if as_json and result.problem:
            print(f"moorage: warning: {result.problem}", file=sys.stderr)
    if as_json:
        print(json.dumps(msgspec.to_builtins(result), indent=2))
    elif objects:
        from moorage.cli.render.explain import show

        show(result)
    else:
        from moorage.cli.render.simulate import print_summary

        print_summary(result)


def _write(result: sim.Result, jobs: Path | None, report: Path | None) -> None:
    if jobs:
        result.to_csv(jobs)
    if report:
        from moorage.report import write_report

        write_report(result, report)
