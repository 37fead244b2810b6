"""What a simulation reports. `--json` prints these fields. Times are in seconds."""

from msgspec import Struct


class Waits(Struct, frozen=True):
    """The times from arrival to first start, over the jobs that were placed."""

    waited: int
    """How many did not start on arrival."""
    mean: float
    p50: float
    p90: float
    p99: float
    max: float


class QueueResult(Struct, frozen=True):
    """The jobs of one queue or one user. A job that no queue took counts under the name it asked for."""

    submitted: int
    placed: int
    rejected: int
    unplaced: int
    evictions: int
    gpu_hours: float
    wait_seconds: Waits | None


class Period(Struct, frozen=True):
    """Means over one stretch of a timed run."""

    start: float
    gpu_allocation_percent: float
    waiting: float
    fragmentation_percent: float
    utilisation_percent: dict[str, float]
    evictions: int
    """A count, not a mean."""


class WaitRange(Struct, frozen=True):
    """A histogram bucket: the jobs that waited longer than the previous bucket's `up_to`, and at most this one's."""

    up_to: float | None  # None is unbounded
    jobs: int


class Use(Struct, frozen=True):
    """A queue's allocation of one resource, with its guarantee and maximum. In cores, devices or base units."""

    mean: float
    peak: float
    guaranteed: float | None
    max: float | None


class NodeUse(Struct, frozen=True):
    """The mean allocation on one node or, in a large cluster, on `nodes` similar ones, of which `name` is the first."""

    name: str
    nodes: int
    gpu_model: str
    cpu_percent: float
    gpu_percent: list[float]
    """One for each device."""


class Result(Struct, frozen=True, kw_only=True):
    """One run. `submitted` is `placed + rejected + unplaced`."""

    version: int = 1
    generated: bool
    policy: str | None
    plugins: list[str]
    seed: int
    fill: float | None
    compress: float
    inputs: dict[str, str]
    """Where the nodes, the workload and the configuration came from, if from a file or a description."""
    nodes: int
    gpus: int

    submitted: int
    placed: int
    rejected: int
    unplaced: int
    never_fit: int
    """The unplaced jobs that are too large for every node, even an empty one."""
    unusable: int
    """Rows that were not submitted."""
    unusable_reasons: dict[str, int]

    gpu_allocation_percent: float
    """This field and the next two are means over time, or the final state if no time passed."""
    utilisation_percent: dict[str, float]
    fragmentation_percent: float
    peak_gpu_allocation_percent: float

    seconds: float
    wait_seconds: Waits | None
    wait_histogram: list[WaitRange]
    wait_reasons: dict[str, int]
    """Why applications could not start on arrival: counts in a sample of at most 200."""
    evictions: int
    abandoned: int
    """Jobs that were evicted so often that they were not submitted again."""
    gang_timeouts: int
    gpu_hours_lost_to_evictions: float
    gpu_hours_held_idle: float

    queues: dict[str, QueueResult]
    users: dict[str, QueueResult]
    queue_use: dict[str, dict[str, Use]]
    """For each queue below the root, parents too, by resource."""
    rejections: dict[str, int]
    """How many jobs were rejected for each reason."""
    still_waiting: dict[str, list[str]]
    """For the first few jobs left waiting, what blocks them."""
    allocation_by_arrived_percent: dict[int, float]
    """With `fill`: GPU allocation at each percentage of the cluster's GPUs requested, as the FGD paper plots it."""
    fragmentation_by_arrived_percent: dict[int, float]
    timeline: list[Period]
    node_map: list[NodeUse]
    notes: list[str]

    def _repr_html_(self) -> str:
        from moorage.report import notebook_html

        return notebook_html(self)
