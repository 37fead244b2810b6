"""Read node lists and workloads, in whichever format they are."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from moorage._util.files import RECORDING_MARK, StrPath, is_live_recording, read_text, starts_recording
from moorage.errors import DuplicateError, InputError
from moorage.sim.model import Job, Machine
from moorage.sim.readers import (
    alibaba,
    gavel,
    native,
    node_spec,
    philly,
    slurm,
    slurm_lines,
    slurm_nodes,
    slurm_runs,
    starts,
    swf,
)
from moorage.sim.readers.history import History
from moorage.sim.readers.mapping import Columns, mapped_format
from moorage.sim.readers.selection import Only, in_queues, select
from moorage.sim.readers.table import Format, HeaderError, read_table

MAX_MIB = 2048
MAX_NODES = 1_000_000

_Row = TypeVar("_Row")
_TABLES: tuple[Format[Job | slurm_runs.Record], ...] = (
    native.WORKLOAD,
    alibaba.PODS,
    alibaba.INSTANCES,
    slurm.JOBS,
    philly.JOBS,
)
_OBJECTS = r'(?m)^[ \t{-]*+(?:"kind": ?"\w+", ?)?"?apiVersion"? *:'
_NON_TABLES = (
    (_OBJECTS, "these are Kubernetes objects; give them with -f to simulate, compare or explain"),
    (r"\A\s*+\[\s*+\{", "this is a JSON array; write one object a line, as jq -c '.[]' does"),
    (r'\A\s*+\{\s*+"(?:jobs": \[|meta": \{)\n', f"if this is sacct's JSON, export it again with: {slurm.COMMAND}"),
    (r"\A\d[^|\n]*+\|.*\|\d{4}-\d\d-\d\dT", "this is sacct's output without its header; leave out --noheader"),
    (
        r'\A(?=[^\n|;\t]*,)[^\n|;\t]*TRES\b[^"]*?\bcpu=\d+,[\w/:]+=',
        "sacct does not quote the commas in TRES; export it again without --delimiter",
    ),
)


def read_nodes(source: StrPath) -> list[Machine]:
    """The nodes of a file, of a description such as `24 x cpu=96 gpu=8`, or of a file `+` or `-` descriptions."""
    path, descriptions = node_spec.split_source(source)
    return with_descriptions({} if path is None else _nodes_in(path), descriptions)


def with_descriptions(machines: dict[str, Machine], descriptions: Iterable[str]) -> list[Machine]:
    """Add nodes to `machines` and take nodes away, in the order given."""
    cloner = node_spec.NodeCloner(machines)
    for description in descriptions:
        if description.startswith("-"):
            node_spec.take_away(description, machines)
        else:
            cloner.add(*node_spec.parse_description(description, machines))
        _check_size(machines)
    return list(machines.values())


def read_workload(
    path: StrPath,
    *,
    columns: Columns | None = None,
    only: Only | None = None,
    throughputs: StrPath | None = None,
    feedback: bool = False,
    queue_by: str | None = None,
    preempt: bool = False,
) -> list[Job]:
    """The rows of a file in moorage's format, Alibaba's, Philly's, Gavel's, SWF or sacct's, or of a recording.

    Args:
        columns: For any other table, which column has each field, as in `arrival=submit_time:min gpu=num_gpu`.
        only: Keep the jobs of some users, queues or tags, as in `user=ada|bob`.
        throughputs: For Gavel's trace, its file of steps a second. By default, the one in the trace's folder.
        feedback: For SWF, make each job wait for its preceding job and its think time.
        queue_by: Put each job in the queue that is named like its `user`, its `group` or one of its tags.
        preempt: Let every job evict others and be evicted, as pods may.
    """
    jobs = _read_jobs(path, columns, throughputs, feedback)
    if only or feedback:
        jobs = select(jobs, only, path, drop_unknown_dependencies=feedback)
    if queue_by:
        jobs = in_queues(jobs, queue_by, path)
    if preempt:
        jobs = [
            replace(it, allow_preempt_self=it.allow_preempt_self is not False, allow_preempt_other=True) for it in jobs
        ]
    return jobs


def read_as_recorded(path: StrPath, columns: Columns | None, only: Only | None, queue_by: str | None) -> list[Job]:
    """The rows of a log, of which each that is usable has the time at which it really started."""
    jobs = _read_jobs(path, columns, None, feedback=False, as_recorded=True)
    jobs = select(jobs, only, path, drop_unknown_dependencies=False) if only else jobs
    return in_queues(jobs, queue_by, path) if queue_by else jobs


def _read_jobs(
    path: StrPath, columns: Columns | None, throughputs: StrPath | None, feedback: bool, as_recorded: bool = False
) -> list[Job]:
    text = _text_of(path)
    if feedback and not swf.recognises(text):
        raise InputError("--feedback is for SWF; other workloads name dependencies in the column 'after'", file=path)
    if throughputs is not None and not gavel.recognises(text):
        raise InputError("--throughputs is for Gavel's traces, and this is not one", file=path)
    if columns is None and not as_recorded and (history := _history_in(path, text)):
        if not history.jobs:
            raise InputError("it holds no pods or asks", file=path)
        return history.jobs
    rows = _job_rows(path, text, columns, throughputs, feedback, as_recorded)
    del text
    jobs, seen = list[Job](), set[str]()
    leaders: dict[str, Job] = {}
    for line, job in rows:
        jobs.append(job)
        if job.unusable:
            continue
        if job.name in seen:
            raise DuplicateError(f"duplicate job {job.name!r}", file=path, line=line)
        seen.add(job.name)
        if job.gang is not None:
            _check_member(job, leaders.setdefault(job.gang, job), path, line)
    if not jobs:
        raise InputError("the file has a header but no jobs", file=path)
    _refuse_totals(jobs[-1].name, path, line)
    return jobs


def is_recording(path: StrPath) -> bool:
    """Whether a file is a recording or a scenario, which holds nodes as well as a workload."""
    if is_live_recording(Path(path)):
        return True
    text = read_text(path, max_mib=MAX_MIB)
    if found := starts_recording(text) or _is_scenario(text):
        _refuse_pipe(path)
    return found


def _text_of(path: StrPath) -> str:
    """A recording may be huge or a folder, and its reader goes through it line by line. Its mark stands for it."""
    return RECORDING_MARK.decode() if is_live_recording(Path(path)) else read_text(path, max_mib=MAX_MIB)


def _refuse_pipe(path: StrPath) -> None:
    if not (Path(path).is_file() or Path(path).is_dir()):
        raise InputError("a recording or a scenario is read more than once, so give a file and not a pipe", file=path)


def _is_scenario(text: str) -> bool:
    adds = "add_node" in text or "add_app" in text
    return adds and re.search(r"""^["']?steps["']? *:|\bsteps"?\s*:\s*\[""", text, re.MULTILINE) is not None


def _history_in(path: StrPath, text: str) -> History | None:
    if starts_recording(text):
        from moorage.sim.readers.recordings import read_recording

        _refuse_pipe(path)
        return read_recording(path)
    if _is_scenario(text):
        from moorage.sim.readers.scenarios import read_scenario

        _refuse_pipe(path)
        return read_scenario(path)
    return None


def _job_rows(
    path: StrPath, text: str, columns: Columns | None, throughputs: StrPath | None, feedback: bool, as_recorded: bool
) -> Iterator[tuple[int, Job]]:
    _refuse_other_kinds(path, text)
    if columns is not None:
        return read_table(path, text, [mapped_format(columns, as_recorded=as_recorded)])
    if gavel.recognises(text) and not as_recorded:
        return gavel.read_jobs(path, text, throughputs)
    if slurm.is_fixed_width(text):
        raise InputError(f"this is sacct's table for people; export it again with: {slurm.COMMAND}", file=path, line=1)
    if slurm_lines.recognises(text):
        records = slurm.read_records(path, text, slurm.STARTED_JOBS if as_recorded else slurm.JOBS)
        return _with_advice(slurm_runs.combine(records), f"export it again with: {slurm.COMMAND}")
    if swf.recognises(text):
        return swf.read_jobs(path, text, feedback=feedback, as_recorded=as_recorded)
    if as_recorded:
        return _with_advice(slurm_runs.combine(read_table(path, text, [slurm.STARTED_JOBS])), starts.NEEDED)
    advice = "for a table with other columns, say which is which with --columns"
    return _with_advice(slurm_runs.combine(read_table(path, text, _TABLES)), advice)


def _with_advice(rows: Iterator[_Row], advice: str) -> Iterator[_Row]:
    """The rows, or an error that also says what to do if their header is not the expected one."""
    try:
        yield from rows
    except HeaderError as error:
        raise InputError(f"{error.message}; {advice}", file=error.file, line=error.line) from None


def _nodes_in(path: StrPath) -> dict[str, Machine]:
    # `Path.is_dir` raises for a name that is too long, which the reader reports as bad input.
    if os.path.isdir(path) and not is_live_recording(Path(path)):  # noqa: PTH112
        return _nodes_of_dump(path, None)
    text = _text_of(path)
    if history := _history_in(path, text):
        return history.machines
    if re.search(_OBJECTS, text[:4096]):
        return _nodes_of_dump(path, None if Path(path).is_file() else text)
    _refuse_other_kinds(path, text)
    machines: dict[str, Machine] = {}
    formats: list[Format[Machine | native.NodeGroup]] = [native.NODES, alibaba.NODES]
    cloner, last = node_spec.NodeCloner(machines), None
    rows = slurm_nodes.read_nodes(path, text) if slurm_nodes.recognises(text) else read_table(path, text, formats)
    advice = "for a real cluster, give slurm.conf or the output of scontrol show nodes or kubectl get nodes -o json"
    for line, row in _with_advice(rows, advice):
        if isinstance(row, native.NodeGroup):
            cloner.add(*row)
        elif machines.setdefault(row.name, row) is not row:
            raise DuplicateError(f"duplicate node {row.name!r}", file=path, line=line)
        _check_size(machines)
        last = row.machine if isinstance(row, native.NodeGroup) else row
    if last is None:
        raise InputError("the file has a header but no nodes", file=path)
    _refuse_totals(last.name, path, line)
    return machines


def _nodes_of_dump(path: StrPath, piped: str | None) -> dict[str, Machine]:
    from moorage.sim.readers.dump_nodes import read_dump_nodes  # Kubernetes' models are slow to import

    return read_dump_nodes(path, piped)


def _refuse_other_kinds(path: StrPath, text: str) -> None:
    for pattern, message in _NON_TABLES:
        if re.search(pattern, text[:4096]):
            raise InputError(message, file=path)


def _check_size(machines: dict[str, Machine]) -> None:
    if len(machines) > MAX_NODES:
        raise InputError(f"the cluster has more than the limit of {MAX_NODES:,} nodes")


def _check_member(job: Job, leader: Job, path: StrPath, line: int) -> None:
    for column in ("queue", "user", "groups", "topology", "preferred_topology", "slice_size", "slice_topology"):
        if (ours := getattr(job, column)) != (theirs := getattr(leader, column)):
            message = f"gang {job.gang!r} has {column} {ours!r} here but {theirs!r} for {leader.name!r}"
            raise InputError(message, file=path, line=line)


def _refuse_totals(name: str, path: StrPath, line: int) -> None:
    if name.lower() in ("total", "totals", "grand total"):
        raise InputError(f"{name!r} looks like a row of totals; remove or rename it", file=path, line=line)
