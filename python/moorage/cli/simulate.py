"""`moorage simulate`."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from typer import Option

from moorage import InputError, sim
from moorage._util.files import protect_inputs, whole_file
from moorage.cli.options import Plugins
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
        Path | None, Option(metavar="FILE", help="The jobs: CSV, JSON lines, SWF, sacct output or a recording.")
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
    plugin: Plugins = None,
    full_scan: Annotated[bool, Option("--full-scan", help="Evaluate every node for every job.")] = False,
    decisions: Annotated[Path | None, Option(metavar="FILE", help="Write each decision as a line of JSON.")] = None,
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
    shared: dict[str, Any] = {
        "policy": policy,
        "seed": seed,
        "config": config,
        "plugins": plugin or (),
        "full_scan": full_scan,
        "decisions": decisions,
    }
    result: sim.Result | Outcome
    protect_inputs(report, [node_file(nodes), workload, config, *(plugin or ()), decisions])
    # What a plugin prints must not mix with the JSON.
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        if objects:
            from moorage.sim.runners import snapshot

            result = snapshot.simulate(objects, kube_version=kube_version, **shared)
        else:
            with _reporting(report) as draw, progress_bar() as progress:
                result = sim.simulate(nodes, workload, fill=fill, compress=compress, progress=progress, **shared)
                draw(result)
    if as_json:
        print(json.dumps(msgspec.to_builtins(result), indent=2))
    elif isinstance(result, sim.Result):
        from moorage.cli.render.simulate import print_summary

        print_summary(result)
    else:
        from moorage.cli.render.explain import show

        show(result)


@contextmanager
def _reporting(path: Path | None) -> Iterator[Callable[[sim.Result], object]]:
    """A function that writes the report. The file is opened first, so that a bad path fails before a long run."""
    if path is None:
        yield lambda _result: None
        return
    from moorage.report import render

    with whole_file(path) as file:
        yield lambda result: file.write(render(result).encode())
