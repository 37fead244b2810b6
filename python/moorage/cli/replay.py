"""`moorage replay`."""

from __future__ import annotations

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from moorage.scenario import Scenario, trace
from moorage.scenario.story import tell


def replay(
    file: Annotated[Path, Argument(metavar="FILE", help="The scenario: YAML or JSON.")],
    config: Annotated[Path | None, Option(metavar="FILE", help="Replaces the scenario's configuration.")] = None,
    plugin: Annotated[
        list[str] | None, Option(metavar="SPEC", help="FILE.py, FILE.py:Class or module:Class. May be repeated.")
    ] = None,
    full_scan: Annotated[bool, Option("--full-scan", help="Evaluate every node for every ask.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the decisions as one JSON array.")] = False,
) -> None:
    """Run a scripted conversation with the scheduler, and print what it decides."""
    scenario = Scenario.load(file)
    if not as_json:
        for line in tell(scenario.play(config, plugin or (), full_scan)):
            print(line)
        return
    # What a plugin prints must not mix with the JSON.
    with redirect_stdout(sys.stderr):
        decisions = scenario.run(config, plugin or (), full_scan)
    print(json.dumps(trace(decisions), indent=2))
