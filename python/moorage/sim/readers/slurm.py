"""Read the output of Slurm's `sacct --parsable2`."""

import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any, NamedTuple

from msgspec import structs

from moorage._core import Gpu, Resources
from moorage._util.files import StrPath
from moorage.errors import InputError, QuantityError
from moorage.sim.model import MILLI, NO_GPU, NO_USER, Job
from moorage.sim.readers import cells, shards, slurm_lines
from moorage.sim.readers.slurm_runs import Record
from moorage.sim.readers.starts import with_start
from moorage.sim.readers.table import Format, read_table

COMMAND = (
    "sacct --allusers --duplicates --parsable2 "
    "--format=JobID,User,Group,Account,Partition,QOS,Submit,Eligible,Start,Elapsed,AllocTRES,Timelimit"
)

_NEVER = math.inf
_UNITS = "KMGTP"
_TAGS = ("partition", "account", "qos")
_count = cells.whole(0, 1 << 31)


class _Size(NamedTuple):
    """A job's total resources over all its nodes."""

    cpus: int
    memory: float
    gpus: int
    nodes: int
    shared: tuple[tuple[str, int], ...] = ()
    """The counts of resources that are parts of a GPU."""


def is_fixed_width(text: str) -> bool:
    """Whether `text` is what sacct prints without --parsable2, in which long values are truncated."""
    return re.search(r"\A\s*JobID(Raw)? +\w|\bJobID(Raw)? .*\n-+ -", text[:16384]) is not None


def read_records(path: StrPath, text: str, table: Format[Job | Record]) -> Iterator[tuple[int, Job | Record]]:
    """The rows of an export with bars between its fields."""
    return read_table(path, text, [table], partial(slurm_lines.rows, table=table))


def _timestamp(text: str) -> float:
    if text in ("Unknown", "None"):
        return _NEVER
    if text.isdecimal():
        return cells.seconds(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise QuantityError("expected a time such as 2025-01-31T09:30:00, or Unix seconds") from None
    return cells.seconds(str(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()))


def _elapsed(text: str) -> float:
    if text == "INVALID":  # how sacct prints a time that runs backwards
        return -1
    if not (match := re.fullmatch(r"(?:(?:(\d{1,4})-)?(\d{1,4}):)?(\d\d?):(\d\d)", text)):
        raise QuantityError("expected [[days-]hours:]minutes:seconds")
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _limit(parse: Callable[[str], float]) -> Callable[[str], float | None]:
    """A parser for a time limit. sacct prints a word, such as UNLIMITED or Partition_Limit, where a job has none."""
    return lambda text: None if text[0].isalpha() else parse(text) or None


def _memory(text: str) -> tuple[float, str]:
    """An amount in bytes, and the suffix that older versions of Slurm add: `c` for each CPU, `n` for each node."""
    if not (match := re.fullmatch(rf"(\d{{1,15}}(?:\.\d+)?)([{_UNITS}]?)([cn?]?)", text)):
        raise QuantityError("expected an amount of memory such as 4000M or 62.5G")
    return float(match[1]) * 1024 ** (_UNITS.index(match[2] or "M") + 1), match[3]


def _scaled_count(text: str) -> int:
    """Parse a count that may end in K: without --noconvert, sacct prints 2048 nodes as 2K."""
    return round(cells.number(0, 1 << 20)(text[:-1]) * 1024) if text.endswith("K") else _count(text)


def _tres(text: str) -> _Size:
    amounts = cells.pairs(text.replace(",", " "))
    return _Size(
        _scaled_count(amounts.get("cpu", "0")),
        _memory(amounts.get("mem", "0"))[0],
        _gres(amounts, "gres/gpu"),
        _scaled_count(amounts.get("node", "1")),
        tuple((name, count) for name in shards.RESOURCES if (count := _gres(amounts, name))),
    )


def _gres(amounts: Mapping[str, str], name: str) -> int:
    """A generic resource's total, which a site may account for only by type, as in gres/gpu:a100."""
    if name in amounts:
        return _scaled_count(amounts[name])
    return sum(_scaled_count(amount) for each, amount in amounts.items() if each.startswith(f"{name}:"))


def _gpus_in_gres(text: str) -> int:
    """A job's GPUs in AllocGRES or ReqGRES, which old versions of Slurm print as gpu:2 or gpu:v100:2."""
    return sum(int(count) for count in re.findall(r"(?:^|,)gpu:(?:[^:,]+:)?(\d{1,6})(?=[,(]|$)", text))


def _size(row: Mapping[str, Any]) -> _Size:
    gpus = row.get("allocgres") or row.get("reqgres", 0)
    if size := row.get("alloctres"):
        return _Size(*size)._replace(gpus=size.gpus or gpus)
    cpus, nodes = row.get("alloccpus") or row.get("ncpus"), row.get("allocnodes") or row.get("nnodes")
    if size := row.get("reqtres"):
        # A job often gets more than it asks for: whole cores, or whole nodes.
        return _Size(*size)._replace(cpus=cpus or size.cpus, nodes=nodes or size.nodes, gpus=size.gpus or gpus)
    cpus, nodes = cpus or row.get("reqcpus") or 0, nodes or 1
    memory, each = row.get("reqmem", (0, ""))
    return _Size(cpus, memory * {"c": cpus, "n": nodes}.get(each, 1), gpus, nodes)


@lru_cache(4096)
def _on_each_node(size: _Size) -> tuple[Resources, Gpu]:
    nodes = size.nodes or 1
    amounts: dict[str, int | str] = {"cpu": f"{size.cpus * MILLI // nodes}m"}
    if size.memory:
        amounts["memory"] = int(size.memory / nodes)
    amounts |= {name: math.ceil(count / nodes) for name, count in size.shared}
    return Resources(amounts), Gpu(math.ceil(size.gpus / nodes), 1.0) if size.gpus else NO_GPU


def _duration(row: Mapping[str, Any]) -> float | None:
    # Elapsed comes first: the difference of two local times is off by an hour across a daylight saving change.
    for column in ("elapsedraw", "elapsed"):
        if column in row:
            return float(row[column])
    if "start" not in row or "end" not in row:
        raise InputError(f"a job needs Elapsed, or Start and End; export it again with: {COMMAND}")
    return None if row["end"] == _NEVER else float(row["end"] - row["start"])


@lru_cache(4096)
def _tags(*values: str | None) -> Mapping[str, str]:
    return {name: value for name, value in zip(_TAGS, values, strict=True) if value}


def _arrival(row: Mapping[str, Any]) -> float:
    """When the job could first have started: Slurm does not consider one that is held, deferred or dependent."""
    if (eligible := row.get("eligible", _NEVER)) == _NEVER:
        return float(row["submit"])
    return float(max(row["submit"], min(eligible, row.get("start", _NEVER))))


def _record(**row: Any) -> Job | Record:
    if not (name := row.get("jobid") or row.get("job_id") or row.get("jobidraw")):
        raise InputError("a job needs a JobID")
    if name == slurm_lines.UNCLEAR:
        return Job(name, Resources(), unusable="a bar in a text leaves the row's fields in doubt")
    if "." in name:
        return Job(name, Resources(), unusable="a step of a job")
    return Record(_job(name, row), row.get("cluster", ""), row["submit"], row.get("start"))


def _started_record(**row: Any) -> Job | Record:
    if isinstance(record := _record(**row), Job):
        return record
    return structs.replace(record, job=with_start(record.job, record.start))


def _job(name: str, row: Mapping[str, Any]) -> Job:
    never_ran = row.get("state", "").startswith(("PENDING", "CANCELLED")) and not _duration(row)
    if row.get("start") == _NEVER or never_ran:
        return Job(name, Resources(), unusable="a job that never started")
    if not (size := _size(row)).cpus:
        if not row.keys() & {"alloctres", "reqtres", "alloccpus", "ncpus", "reqcpus"}:
            raise InputError(f"a job needs AllocTRES or NCPUS; export it again with: {COMMAND}")
        return Job(name, Resources(), unusable="no CPUs in AllocTRES or NCPUS")
    duration = _duration(row)
    timed = row["submit"] != _NEVER and (duration or 0) >= 0
    return Job(
        name,
        *_on_each_node(size),
        arrival=_arrival(row) if timed else None,
        duration=duration if timed else None,
        user=row.get("user", NO_USER),
        groups=(row["group"],) if "group" in row else None,
        tags=_tags(*map(row.get, _TAGS)),
        nodes=size.nodes or 1,
        estimate=row.get("timelimitraw") or row.get("timelimit"),
    )


JOBS = Format(
    {
        **dict.fromkeys(("jobid", "job_id", "jobidraw"), str),
        **dict.fromkeys(("user", "group", "state", "cluster", *_TAGS), sys.intern),
        **dict.fromkeys(("submit", "eligible", "start", "end"), _timestamp),
        **dict.fromkeys(("alloctres", "reqtres"), _tres),
        **dict.fromkeys(("alloccpus", "ncpus", "reqcpus", "allocnodes", "nnodes"), _scaled_count),
        "elapsed": _elapsed,
        "elapsedraw": cells.seconds,
        "timelimit": _limit(_elapsed),
        "timelimitraw": _limit(lambda text: 60 * cells.seconds(text)),
        "reqmem": _memory,
        **dict.fromkeys(("allocgres", "reqgres"), _gpus_in_gres),
    },
    required=("submit",),
    build=_record,
    keep_blank=("alloctres", "reqtres"),
    allows_unknown=True,
)

STARTED_JOBS = replace(JOBS, build=_started_record, expected=("start",))
