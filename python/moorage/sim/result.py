"""What a simulation reports. `--json` prints these fields. Times are in seconds."""

from __future__ import annotations

from msgspec import Struct


class Waits(Struct, frozen=True):
    """From arrival to first start, over the jobs that were placed."""

    waited: int
    """How many did not start on arrival."""
    mean: float
    p50: float
    p90: float
    p99: float
    max: float


class QueueResult(Struct, frozen=True):
    """The jobs of one queue. A job that no queue took counts under the name it asked for."""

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


class Result(Struct, frozen=True, kw_only=True):
    """One run. `submitted` is `placed + rejected + unplaced`."""

    version: int = 1
    generated: bool
    policy: str | None
    plugins: list[str]
    seed: int
    fill: float | None
    nodes: int
    gpus: int

    submitted: int
    placed: int
    rejected: int
    unplaced: int
    never_fit: int
    """The unplaced jobs that are too large for every node, even an empty one."""
    unusable: int
    """Rows that were not submitted, because their times are missing or run backwards."""

    gpu_allocation_percent: float
    """Like the next two: a mean over time, or the final state if no time passed."""
    utilisation_percent: dict[str, float]
    fragmentation_percent: float
    peak_gpu_allocation_percent: float

    seconds: float
    wait_seconds: Waits | None
    evictions: int
    abandoned: int
    """Jobs that were evicted so often that they were not submitted again."""
    gang_timeouts: int
    gpu_hours_lost_to_evictions: float
    gpu_hours_held_idle: float

    queues: dict[str, QueueResult]
    rejections: dict[str, int]
    """How many jobs were rejected for each reason."""
    still_waiting: dict[str, list[str]]
    """For the first few jobs left waiting, what blocks them."""
    allocation_by_arrived_percent: dict[int, float]
    """With `fill`: the paper's figure, at each percentage of the cluster's GPUs offered."""
    timeline: list[Period]
    notes: list[str]
