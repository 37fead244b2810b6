"""Golden traces: decisions compared with a file of the ones that were accepted."""

import json
from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path
from typing import Any

from moorage._core import Decision
from moorage._util.files import StrPath, read_text, whole_file
from moorage.errors import InputError

VERSION = 1
MAX_MIB = 256
UPDATE_FLAG = "--moorage-update-golden"

Entry = dict[str, Any]
_FIELDS = ("kind", "app", "key", "node", "devices", "termination", "reason", "time")
_CONTEXT = 2


class Golden:
    """Records decisions under the names of phases. The pytest fixture `golden_trace` is one."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self._entries: list[Entry] = []

    def record(self, phase: str, decisions: Iterable[Decision]) -> list[Decision]:
        """Add what `schedule()` or `Scenario.run()` returned, and return it."""
        decisions = list(decisions)
        for decision in decisions:
            fields = {name: getattr(decision, name) for name in _FIELDS} | {"devices": list(decision.devices)}
            self._entries.append({"phase": phase} | {name: it for name, it in fields.items() if it not in (None, [])})
        return decisions

    def verdict(self, update: bool = False) -> str | None:
        """Why the test fails, or `None`. With `update` the file is written, and the test always fails."""
        try:
            difference = self._difference()
        except InputError as error:
            difference = str(error)
        if not (update and self._entries):
            return difference
        self._write()
        return f"{self.path} was rewritten; read it, then run without {UPDATE_FLAG}\n{difference or 'nothing changed'}"

    def _difference(self) -> str | None:
        """The first difference from the file, or `None`. A decision's `reason` is shown, but not compared."""
        if not self._entries:
            return "no decision was recorded; pass them to golden_trace.record(phase, decisions)"
        if not self.path.exists():
            return f"{self.path} did not exist; {UPDATE_FLAG} writes it"
        for index, (expected, found) in enumerate(zip_longest(self._read(), self._entries)):
            if not (expected and found and expected | {"reason": None} == found | {"reason": None}):
                before = [f"  before:   {_describe(entry)}" for entry in self._entries[:index][-_CONTEXT:]]
                heading = f"decision {index + 1} differs from {self.path}, in phase {(expected or found)['phase']!r}"
                return "\n".join(
                    [heading, *before, f"  expected: {_describe(expected)}", f"  found:    {_describe(found)}"]
                )
        return None

    def _write(self) -> None:
        """Write one decision a line, so that a change reads well in a diff."""
        lines = ",\n".join(f"  {json.dumps(entry)}" for entry in self._entries)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with whole_file(self.path) as file:
            file.write(f'{{"version": {VERSION}, "decisions": [\n{lines}\n]}}\n'.encode())

    def _read(self) -> list[Entry]:
        try:
            document = json.loads(read_text(self.path, max_mib=MAX_MIB))
        except json.JSONDecodeError as error:
            raise InputError(f"not JSON: {error.msg}", file=self.path, line=error.lineno) from None
        match document:
            case {"version": version, "decisions": list(entries)} if version == VERSION and all(
                map(_is_entry, entries)
            ):
                return entries
        raise InputError(f"not a golden trace of version {VERSION}; write it with {UPDATE_FLAG}", file=self.path)


def _is_entry(entry: object) -> bool:
    return isinstance(entry, dict) and {"phase", "kind", "app", "time"} <= entry.keys()


def _describe(entry: Entry | None) -> str:
    if entry is None:
        return "no further decision"
    parts = {"key": "/{}", "node": " on {}", "devices": ", devices {}", "time": " at {} s", "termination": " ({})"}
    details = "".join(form.format(entry[name]) for name, form in (parts | {"reason": ": {}"}).items() if name in entry)
    return f"[{entry['phase']}] {entry['kind']} of {entry['app']}{details}"
