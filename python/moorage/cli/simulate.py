"""`moorage simulate`."""

from __future__ import annotations

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from typer import Option

from moorage import InputError, sim
from moorage.cli import options
from moorage.cli.progress import progress_bar
from moorage.config.plugin_names import BUILT_IN
from moorage.sim.readers.inputs import node_file

if TYPE_CHECKING:
    from moorage.sim.runners.snapshot import Outcome


def simulate(
    nodes: Annotated[
        str | None, Option(metavar="FILE", help="The node list, or '24 x cpu=96 gpu=8', or 'FILE + 10 x NODE'.")
    ] = None,
    workload: Annotated[
        Path | None, Option(metavar="FILE", help="The jobs: CSV, JSON lines, SWF, sacct, a trace or a recording.")
    ] = None,
    objects: Annotated[
        list[str] | None,
        Option("-f", "--filename", metavar="OBJECTS", help="Instead: Kubernetes objects, whose pending pods to place."),
    ] = None,
    kube_version: Annotated[
        str | None, Option(metavar="VERSION", help="With -f: the kube-scheduler to agree with, such as 1.34.")
    ] = None,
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
    full_scan: Annotated[bool, Option("--full-scan", help="Evaluate every node for every job.")] = False,
    decisions: Annotated[Path | None, Option(metavar="FILE", help="Write each decision as a line of JSON.")] = None,
    jobs: Annotated[Path | None, Option(metavar="FILE", help="Write one row for each job as CSV.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write a page of charts.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Replay a workload through a policy or a queue file. Without files, run a generated GPU workload."""
    if objects and (nodes or workload or fill is not None):
        raise InputError("-f brings its own nodes and pods; leave out --nodes, --workload and --fill")
    if objects and (report or compress != 1):
        raise InputError(
            "-f places pods at one instant, with no times to compress or draw; leave out --compress and --report"
        )
    if kube_version and not objects:
        raise InputError("--kube-version applies only to the Kubernetes objects of -f")
    replay: dict[str, Any] = {
        "on_evict": on_evict,
        "restart_seconds": restart_seconds,
        "speed": speed,
        "node_events": node_events or (),
        "columns": columns,
        "only": only,
        "throughputs": throughputs,
        "feedback": feedback,
    }
    if objects and (
        jobs or on_evict != "restart" or any(value for name, value in replay.items() if name != "on_evict")
    ):
        raise InputError("-f places pods at one instant; leave out --jobs and the options for a workload's jobs")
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
    result: sim.Result | Outcome
    inputs = [node_file(nodes), workload, config, *(plugin or ()), speed, node_events, throughputs, decisions]
    options.check_outputs([jobs, report], inputs)
    # What a plugin prints must not mix with the JSON.
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        if objects:
            from moorage.sim.runners import snapshot

            result = snapshot.simulate(objects, kube_version=kube_version, **shared)
        else:
            with progress_bar() as progress:
                result = sim.simulate(
                    nodes, workload, fill=fill, compress=compress, progress=progress, **shared, **replay
                )
            _write(result, jobs, report)
            if as_json and result.problem:
                print(f"moorage: warning: {result.problem}", file=sys.stderr)
    if as_json:
        print(json.dumps(msgspec.to_builtins(result), indent=2))
    elif isinstance(result, sim.Result):
        from moorage.cli.render.simulate import print_summary

        print_summary(result)
    else:
        from moorage.cli.render.explain import show

        show(result)


def _write(result: sim.Result, jobs: Path | None, report: Path | None) -> None:
    if jobs:
        result.to_csv(jobs)
    if report:
        from moorage.report import write_report

        write_report(result, report)
