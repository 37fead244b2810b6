"""`moorage replay`."""

import json
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from typer import Argument, Option

from moorage._core import Decision
from moorage._util.files import is_live_recording
from moorage.cli.main import show_warning
from moorage.cli.options import Arguments, Plugins, with_arguments
from moorage.cli.render.replay import describe_recording, describe_scenario
from moorage.scenario import Scenario, trace

if TYPE_CHECKING:
    from moorage.kube.diagnosis.shadow import Judgement


def replay(
    file: Annotated[Path, Argument(metavar="FILE", help="A scenario in YAML or JSON, or what moorage kube recorded.")],
    config: Annotated[Path | None, Option(metavar="FILE", help="Replaces the scenario's configuration.")] = None,
    plugin: Plugins = None,
    arg: Arguments = None,
    full_scan: Annotated[bool, Option("--full-scan", help="Evaluate every node for every ask.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the decisions as one JSON array.")] = False,
) -> None:
    """Run a scripted conversation with the scheduler, and print what it decides."""
    plugins = with_arguments(plugin, arg)
    results: Iterable[Decision | Judgement]
    if is_live_recording(file):
        from moorage.kube.recording.replay import replay as replay_recording

        results = replay_recording(file, config, plugins, full_scan, warn=show_warning)
        lines = describe_recording(results)
    else:
        turns = Scenario.load(file).play(config, plugins, full_scan)
        results, lines = (decision for turn in turns for decision in turn.decisions), describe_scenario(turns)
    if not as_json:
        for line in lines:
            print(line)
        return
    # What a plugin prints must not mix with the JSON.
    with redirect_stdout(sys.stderr):
        entries = [trace([each])[0] if isinstance(each, Decision) else msgspec.to_builtins(each) for each in results]
    print(json.dumps(entries, indent=2))
