"""Writes a scenario as YAML or JSON."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import yaml

from moorage._core import Gpu, Resources
from moorage._util.files import StrPath, whole_file
from moorage.errors import InputError
from moorage.scenario.steps import Step


def write(path: StrPath, head: Mapping[str, Any], steps: Sequence[Step]) -> None:
    try:
        plain_head, plain_steps = msgspec.to_builtins(
            [head, [{step.name: step.fields} for step in steps]], enc_hook=_plain
        )
    except TypeError as error:
        raise InputError(f"cannot write the scenario: {error}", file=path) from None
    if Path(path).suffix.lower() == ".json":
        text = json.dumps({**plain_head, "steps": plain_steps}, indent=2) + "\n"
    else:
        lines = "".join(f"  - {_line(step)}" for step in plain_steps)
        text = _dump(plain_head, default_flow_style=False) + (f"steps:\n{lines}" if lines else "steps: []\n")
    with whole_file(path) as file:
        file.write(text.encode())


def _line(step: Mapping[str, Any]) -> str:
    [(name, fields)] = step.items()
    text = _dump(fields, default_flow_style=True)
    # Only double quotes keep text with line breaks on one line.
    if text.count("\n") > 1:
        text = _dump(fields, default_flow_style=True, default_style='"')
    return f"{name}: {text}"


def gpu_fields(gpu: Gpu) -> dict[str, Any]:
    """A `Gpu` as the equivalent mapping, which `Scheduler.ask` also accepts."""
    fields = {"count": gpu.count, "share": gpu.share, "memory": gpu.memory, "models": list(gpu.models)}
    return fields | ({"memory_share": gpu.memory_share} if gpu.memory_share else {})


def _dump(value: Any, **style: Any) -> str:
    return str(yaml.safe_dump(value, sort_keys=False, width=sys.maxsize, **style))


def _plain(value: object) -> Any:
    if isinstance(value, Resources | Mapping):
        return dict(value.items())
    if isinstance(value, Gpu):
        return gpu_fields(value) if value else 0
    raise TypeError(f"{type(value).__name__} is not plain data")
