"""Read any table as a workload, through a mapping such as `arrival=submit_time:min gpu=num_gpu`."""

import re
import shlex
import warnings
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count
from typing import Any, NamedTuple

from moorage._core import Resources
from moorage.errors import InputError, QuantityError, suggestion
from moorage.sim.model import Job
from moorage.sim.readers import cells, native, starts
from moorage.sim.readers.table import Format, Parser, column_name

Columns = str | Mapping[str, str]
"""`FIELD=COLUMN[:UNIT]` with spaces between, or a mapping of each field to `COLUMN[:UNIT]`."""

_TIMES = ("arrival", "duration", "estimate", "think_time", "start", "end")
_AMOUNTS = ("cpu", "memory", "gpu")
_FIELDS = (*native.WORKLOAD.columns, "start", "end")
_TIME_UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}
_AMOUNT_UNITS = {
    "m": 0.001,
    "%": 0.01,
    **{prefix + end: 1000**power for power, prefix in enumerate("kMGT", 1) for end in ("", "B")},
    **{prefix + end: 1024**power for power, prefix in enumerate("KMGT", 1) for end in ("i", "iB")},
}
_MISSING = frozenset(("na", "n/a", "nan", "none", "null", "unknown"))
_CLOCK = re.compile(r"(?:(\d{1,4})(?:-| days?,? ))?(\d{1,6}):(\d\d):(\d\d(?:\.\d+)?)")
_amount = cells.number(0, 1 << 62)
_SPREADSHEET_DATES = (36526, 54789)
"""The years 2000 to 2049, as the numbers of days that a spreadsheet saves for dates without a format."""
_EXPECTED_TIME = "expected a number without separators or unit, H:MM:SS, or a time such as 2025-01-31 09:30:00"


class _Source(NamedTuple):
    field: str
    column: str
    parse: Parser


class _Cell(NamedTuple):
    text: str
    values: list[tuple[str, Any]]
    """Each field that is mapped to the cell's column, with its value."""


def mapped_format(columns: Columns, *, as_recorded: bool = False) -> Format[Job]:
    """A format that reads only the mapped columns. It numbers rows, so it serves for one file."""
    mapping = _as_mapping(columns)
    sources = [_source(field, text) for field, text in mapping.items()]
    fields, numbers = {source.field for source in sources}, count(1)
    if ("start" in fields) != ("end" in fields) or {"duration", "end"} <= fields:
        raise InputError("the columns: map either duration, or both start and end")
    if len(names := tuple(dict.fromkeys(source.column for source in sources))) < 2:
        hint = "; for a format that moorage knows, choose the queues with --queue-by" if "queue" in fields else ""
        raise InputError(f"the columns: map at least two, as in 'arrival=submit_time:min duration=run_time:min'{hint}")
    if as_recorded and not {"arrival", "start"} <= fields:
        raise InputError("the columns: for --as-recorded, map arrival, start and end")
    times_needed = fields.intersection(("arrival", "duration", "start", "end"))

    def parser(column: str) -> Callable[[str], _Cell]:
        own = [source for source in sources if source.column == column]
        return lambda text: _Cell(text, [(source.field, source.parse(text)) for source in own])

    def build(**row: _Cell) -> Job:
        values: dict[str, Any] = {"name": f"job-{(number := next(numbers))}", "members": None}
        if number == 1:
            _warn_of_spreadsheet_dates(mapping, row)
        for field, value in (pair for cell in row.values() for pair in cell.values):
            if value is None:
                continue
            if field.startswith("tags."):
                values["tags"] = {**values.get("tags", {}), field.removeprefix("tags."): value}
            elif field.startswith("resources"):
                values["resources"] = values.get("resources", Resources()) + value
            else:
                values[field] = value
        is_timed = times_needed <= values.keys()
        start, end = values.pop("start", None), values.pop("end", None)
        if not is_timed or (end is not None and end < start):
            values["arrival"] = None
        elif end is not None:
            values["duration"] = round(end - start, 6)
        job = native.WORKLOAD.build(**values)
        return starts.with_start(job, start) if as_recorded else job

    return Format({name: parser(name) for name in names}, (), build, allows_unknown=True, expected=names)


def _warn_of_spreadsheet_dates(mapping: Mapping[str, str], row: Mapping[str, _Cell]) -> None:
    low, high = _SPREADSHEET_DATES
    for column in (mapping[field] for field in ("arrival", "start", "end") if field in mapping):
        text = cell.text if (cell := row.get(column_name(column))) else ""  # a column with a unit is not found
        if re.fullmatch(r"\d+\.\d*[1-9]\d*", text) and low <= float(text) < high:
            message = f"{text!r} in {column!r} is read as seconds; if it is a spreadsheet's date, write {column}:d"
            warnings.warn(message, stacklevel=1)


def _as_mapping(columns: Columns) -> Mapping[str, str]:
    if not isinstance(columns, str):
        return columns
    try:
        parts = [part.removesuffix(",").partition("=") for part in shlex.split(columns)]
    except ValueError as error:
        raise InputError(f"the columns: {error}") from None
    if len(mapping := {field: text for field, _, text in parts if field and text}) < len(parts):
        raise InputError("the columns: expected FIELD=COLUMN[:UNIT] with spaces between, and each field once")
    return mapping


def _source(field: str, text: str) -> _Source:
    kind, dot, name = field.partition(".")
    if field not in _FIELDS and not (kind in ("tags", "resources") and name):
        hint = suggestion(field, _FIELDS) or f"; the fields are {', '.join(_FIELDS)}, tags.NAME and resources.NAME"
        raise InputError(f"the columns: unknown field {field!r}{hint}")
    column, _, unit = text.rpartition(":") if ":" in text else (text, "", "")
    parse: Parser | None
    if field in _TIMES:
        parse = _time(_scale(field, unit or "s", _TIME_UNITS))
    elif field in _AMOUNTS or (kind == "resources" and dot):
        parse = _quantity(name or field, _scale(field, unit, _AMOUNT_UNITS) if unit else None)
    else:
        column, parse = text, str if dot else native.WORKLOAD.columns[field]
    assert parse is not None
    return _Source(field, column_name(column), parse)


def _scale(field: str, unit: str, units: Mapping[str, float]) -> float:
    try:
        return units.get(unit) or cells.number(1e-12, 1e15)(unit)
    except InputError:
        raise InputError(f"the columns: {field} has the unit {unit!r}; give a factor, or {', '.join(units)}") from None


def _time(scale: float) -> Callable[[str], float | None]:
    """A parser for a number of units, a date or `[D-]H:MM:SS`. Logs write a negative number for an unknown time."""

    def parse(text: str) -> float | None:
        if text.lower() in _MISSING:
            return None
        if clock := _CLOCK.fullmatch(text):
            days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
            return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        value = _date(text) if re.match(r"\d++[-/]|.*:", text) else round(_number(text) * scale, 6)
        if value > cells.MAX_SECONDS:
            raise QuantityError(f"that is more than {cells.MAX_SECONDS:,} seconds; give the unit, as in COLUMN:ms")
        return value if value >= 0 else None

    return parse


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise QuantityError(_EXPECTED_TIME) from None


def _date(text: str) -> float:
    try:
        moment = datetime.fromisoformat(re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", text))
    except ValueError:
        raise QuantityError(_EXPECTED_TIME) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _quantity(resource: str, scale: float | None) -> Callable[[str], Resources | float | None]:
    def parse(text: str) -> Resources | float | None:
        if text.lower() in _MISSING:
            return None
        if resource == "gpu":
            return round(cells.number(0, 1024 / (scale or 1))(text) * (scale or 1), 3)
        if scale is None:
            return Resources({resource: text})
        amount = Decimal(str(_amount(text))) * Decimal(str(scale))
        return Resources({resource: f"{round(amount * 1000)}m" if resource == "cpu" else round(amount)})

    return parse
