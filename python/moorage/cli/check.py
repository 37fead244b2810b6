"""`moorage check`."""

import json
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from moorage._util.files import protect_inputs
from moorage.cli.options import Arguments, with_arguments
from moorage.errors import InputError
from moorage.testing.check.search import DEFAULT_CASES, DEFAULT_SECONDS, check_plugin

CHECK_FAILED = 1


def check(
    plugin: Annotated[str, Argument(metavar="PLUGIN", help="FILE.py, FILE.py:Class, module:Class or a built-in.")],
    arg: Arguments = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="Check under these queues and profiles.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Settles which cases are drawn.")] = 0,
    cases: Annotated[int, Option(metavar="N", min=1, help="How many scenarios to try.")] = DEFAULT_CASES,
    seconds: Annotated[float, Option(metavar="N", help="Draw no more cases after this long.")] = DEFAULT_SECONDS,
    save: Annotated[Path, Option(metavar="FILE", help="Where a failing case goes.")] = Path("check-failure.yaml"),
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Look for broken promises, hidden state and crashes in a plugin. It needs no test code."""
    protect_inputs(save, [config, plugin])
    # What a plugin prints must not mix with the report.
    with redirect_stdout(sys.stderr):
        report = check_plugin(*with_arguments([plugin], arg), config=config, seed=seed, cases=cases, seconds=seconds)
    replay = None
    if report.problem:
        try:
            report.problem.scenario.save(save)
            options = ["--plugin", plugin, *(["--config", str(config)] if config else [])]
            options += [word for each in arg or () for word in ("--arg", each)]
            replay = shlex.join(["moorage", "replay", str(save), *options])
        except InputError as error:
            report.warnings.append(str(error))
    if as_json:
        print(json.dumps({**report.as_json(), "saved": replay and str(save), "replay": replay}, indent=2))
    else:
        print(report, *([f"\nThe case is saved. To run it: {replay}"] if replay else []), sep="\n")
    if not report.passed:
        raise Exit(CHECK_FAILED)
