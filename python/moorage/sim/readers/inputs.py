"""Check a simulation's arguments and read its inputs."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, Unpack, get_args

from moorage._util.files import StrPath, is_live_recording
from moorage.config.model import Config, PartitionConfig
from moorage.config.plugin_names import BUILT_IN
from moorage.errors import InputError, suggestion
from moorage.sim.model import Job, Machine, OnEvict
from moorage.sim.readers import starts
from moorage.sim.readers.cells import MAX_SECONDS
from moorage.sim.readers.formats import is_recording, read_as_recorded, read_nodes, read_workload
from moorage.sim.readers.mapping import Columns
from moorage.sim.readers.node_spec import split_source
from moorage.sim.readers.selection import Only

MAX_FILL = 1000
COMPRESS_RANGE = (0.01, 1_000_000)

Nodes = StrPath | Sequence[Machine]
Workload = StrPath | Sequence[Job]


class Reading(TypedDict, total=False):
    """The keyword arguments of `read_workload`."""

    columns: Columns | None
    only: Only | None
    throughputs: StrPath | None
    feedback: bool
    queue_by: str | None
    preempt: bool


def check_job_model(
    fill: float | None, on_evict: str, restart_seconds: float, speed: object, node_events: object
) -> None:
    """Refuse options of a timed run that are invalid, or that `fill` would ignore."""
    if on_evict not in get_args(OnEvict):
        raise InputError(f"on-evict is {on_evict!r}: expected restart or resume")
    if not 0 <= restart_seconds <= MAX_SECONDS:
        raise InputError(f"restart-seconds is {restart_seconds:g}: expected seconds from 0 to {MAX_SECONDS:,}")
    if fill is not None and (on_evict != "restart" or restart_seconds or speed or node_events):
        raise InputError("fill ignores times; leave out --on-evict, --restart-seconds, --speed and --node-events")


def check_reading(workload: Workload | None, reading: Reading) -> None:
    """Refuse an unknown option, and options for reading where there is no file to read."""
    for name, value in reading.items():
        if name not in Reading.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if value and not isinstance(workload, str | PathLike):
            raise InputError(f"--{name.replace('_', '-')} says how to read a file; give one with --workload")


def check_arguments(
    nodes: object, workload: object, fill: float | None, policy: str | None, compress: float | None = None
) -> None:
    """Refuse what `simulate` cannot run, before anything is read."""
    if (nodes is None) != (workload is None):
        raise InputError(
            "give both --nodes and --workload, or neither to run a generated workload; "
            "a trace without a node list takes a description, such as --nodes '24 x cpu=96 memory=768Gi gpu=8'"
        )
    if fill is not None and not 0 < fill <= MAX_FILL:
        raise InputError(f"fill is {fill:g}: expected a percentage above 0 and at most {MAX_FILL}")
    if compress is not None:
        _check_compress(compress, fill)
    if policy is not None and policy not in BUILT_IN:
        known = ", ".join(sorted(BUILT_IN))
        is_own = ".py" in policy or ":" in policy
        hint = "; give a policy of your own with --plugin" if is_own else suggestion(policy.lower(), BUILT_IN)
        raise InputError(f"unknown policy {policy!r} (built in: {known}){hint}")


def is_of_pods(workload: object) -> bool:
    """Whether a workload is what `moorage kube` recorded: its file or folder, or a `Recording`."""
    if isinstance(workload, str | PathLike):
        return is_live_recording(Path(workload))
    return workload is not None and not isinstance(workload, Iterable)


def check_pod_arguments(
    has_pods: bool,
    objects: object,
    as_recorded: bool,
    for_pods: object,
    run: Mapping[str, Any],
    files: Mapping[str, Any],
) -> None:
    """Refuse what would be ignored. `run` has the fields of a result that describe it, and `files` its inputs."""
    if for_pods and not has_pods:
        raise InputError("--kube-version and --scheduler-name apply only to a recording, or to the objects of -f")
    varies_jobs = run["compress"] != 1 or run["on_evict"] != "restart" or run["restart_seconds"] or files["speed"]
    if objects is not None and (files["nodes"] or files["workload"] or run["fill"] is not None):
        raise InputError("-f brings its own nodes and pods; leave out --nodes, --workload and --fill")
    if objects is not None and (varies_jobs or files["node_events"]):
        raise InputError(
            "the pods of -f all arrive at once; leave out --compress and the options for a workload's jobs"
        )
    if not as_recorded:
        return
    if objects is not None or not (has_pods or isinstance(files["workload"], str | PathLike)):
        raise InputError(starts.NEEDED)
    if not has_pods and is_of_pods(files["workload"]):
        raise InputError("--as-recorded needs a recording to be read with no other option")
    if varies_jobs or run["policy"] or run["plugins"] or run["fill"] is not None or files["node_events"]:
        raise InputError("--as-recorded simulates nothing; leave out the policy, plugins, --fill and the job model")
    if has_pods and files["nodes"]:
        raise InputError("--as-recorded simulates nothing, and a recording has its own nodes; leave out --nodes")


def _check_compress(compress: float, fill: float | None) -> None:
    low, high = COMPRESS_RANGE
    if not low <= compress <= high:
        raise InputError(f"compress is {compress:g}: expected a factor from {low} to {high:,}")
    if fill is not None and compress != 1:
        raise InputError("fill ignores arrival times, so there are none to compress; leave one of the two out")


def node_file(nodes: object) -> StrPath | None:
    """The file that the `nodes` argument names, without any descriptions after it."""
    return split_source(nodes)[0] if isinstance(nodes, str | PathLike) else None


def nodes_for(nodes: Nodes | None, workload: Workload | None) -> Nodes | None:
    """The source of the nodes: `nodes` or, if that is missing and the workload is a recording, the recording."""
    return workload if nodes is None and isinstance(workload, str | PathLike) and is_recording(workload) else nodes


def read_inputs(
    nodes: Nodes, workload: Workload, *, as_recorded: bool = False, **reading: Unpack[Reading]
) -> tuple[list[Machine], Sequence[Job]]:
    machines = read_nodes(nodes) if isinstance(nodes, str | PathLike) else list(nodes)
    if not isinstance(workload, str | PathLike):
        jobs = workload
    elif not as_recorded:
        jobs = read_workload(workload, **reading)
    elif reading.get("throughputs") or reading.get("feedback") or reading.get("preempt"):
        raise InputError("--as-recorded simulates nothing; leave out --throughputs, --feedback and --preempt")
    else:
        jobs = read_as_recorded(workload, reading.get("columns"), reading.get("only"), reading.get("queue_by"))
    if not machines or not jobs:
        raise InputError("a simulation needs at least one node and one job")
    return machines, jobs


def simulated_partition(config: Config) -> PartitionConfig:
    return next((each for each in config.partitions if each.name == "default"), config.partitions[0])


def leaf_queues(partition: PartitionConfig) -> list[str]:
    """The paths of the leaf queues, over which generated jobs are spread."""
    return [queue.path for queue in partition.root.walk() if queue.leaf]
