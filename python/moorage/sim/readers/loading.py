"""From the nodes, the workload and the node events as they were given, to the checked rows that a run replays."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike

from moorage._util.memory import collector_paused
from moorage.config.model import PartitionConfig
from moorage.errors import InputError
from moorage.sim.model import Job, Machine, NodeEvent
from moorage.sim.readers import prepare, shards
from moorage.sim.readers.generate import generate_nodes, generate_workload
from moorage.sim.readers.inputs import Nodes, Reading, Workload, leaf_queues, read_inputs
from moorage.sim.readers.members import Members
from moorage.sim.readers.node_events import NodeEvents, read_node_events


@dataclass(frozen=True, slots=True)
class Loaded:
    """A run's inputs."""

    machines: list[Machine]
    rows: Sequence[Job]
    members: Members
    node_events: Sequence[NodeEvent]
    unusable: dict[str, int]
    """How many rows are not submitted, for each reason."""
    notes: Sequence[str] = ()
    """What had to be assumed to make sense of the inputs."""


@collector_paused()
def load(
    nodes: Nodes | None,
    workload: Workload | None,
    node_events: NodeEvents,
    reading: Reading,
    *,
    partition: PartitionConfig,
    seed: int,
    compress: float,
    timed: bool,
    as_recorded: bool = False,
) -> Loaded:
    """Read the inputs or, without any, generate them for the partition's queues."""
    if nodes is None or workload is None:
        machines = generate_nodes()
        rows: Sequence[Job] = generate_workload(seed, queues=leaf_queues(partition))
    else:
        machines, rows = read_inputs(nodes, workload, as_recorded=as_recorded, **reading)
    events = read_node_events(node_events, machines)
    unusable = prepare.count_unusable(rows, timed)
    if not (rows := prepare.drop_unusable(rows, timed)):
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in unusable.items())
        file = workload if isinstance(workload, str | PathLike) else None
        raise InputError(f"no row is a job that can run ({reasons})", file=file)
    prepare.check_jobs(rows, timed)
    notes: list[str] = []
    rows = shards.as_gpu_shares(rows, machines, notes)
    rows = prepare.announce_speeds(prepare.compress_arrivals(rows, compress), machines)
    return Loaded(machines, rows, Members(rows, machines), events, unusable, notes)
