from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Final, Literal, Self, TypeAlias, TypeVar, final, overload

from moorage.config.model import Config, QueueSettings
from moorage.framework.refusal import Refusal
from moorage.kube.api.pod_info import HostPort, NodeRules, PodInfo
from moorage.kube.api.selectors import LabelSelector, NodeSelector, Toleration
from moorage.kube.api.specs import SpreadConstraint
from moorage.loader.pipeline import Pipeline

__all__ = [
    "App",
    "Ask",
    "Blocker",
    "Cycle",
    "Decision",
    "Device",
    "Engine",
    "Event",
    "Gpu",
    "Job",
    "Jobs",
    "Kernel",
    "Meter",
    "Node",
    "Program",
    "Queue",
    "Resources",
    "Trial",
    "Verdict",
    "__version__",
    "scan_json",
    "sort_decisions",
]
__version__: str

_T = TypeVar("_T")
_Amounts: TypeAlias = Resources | Mapping[str, int | float | str]
_Nodes: TypeAlias = str | Node | Iterable[str | Node] | Mapping[str, str | Node]

def scan_json(data: bytes, start: int) -> tuple[int, tuple[str, str] | None] | None: ...
def sort_decisions(decisions: list[Decision]) -> tuple[dict[str, list[Decision]], list[Decision]]: ...

@final
class Resources:
    """An immutable, hashable mapping of amounts: `cpu` (or `vcore`) in cores, the others in base units."""

    def __new__(cls, amounts: _Amounts | None = None) -> Self: ...
    def __getitem__(self, name: str, /) -> int | float: ...
    def __contains__(self, name: object, /) -> bool: ...
    def __iter__(self) -> Iterator[str]: ...
    def __len__(self) -> int: ...
    def __hash__(self) -> int: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __add__(self, other: _Amounts, /) -> Resources: ...
    def __radd__(self, other: _Amounts, /) -> Resources: ...
    def __sub__(self, other: _Amounts, /) -> Resources: ...
    def __rsub__(self, other: _Amounts, /) -> Resources: ...
    @overload
    def get(self, name: str, default: None = None) -> int | float | None: ...
    @overload
    def get(self, name: str, default: _T) -> int | float | _T: ...
    def keys(self) -> list[str]: ...
    def values(self) -> list[int | float]: ...
    def items(self) -> list[tuple[str, int | float]]: ...

@final
class Gpu:
    """`count` devices with `share` (0 to 1, in thousandths) and `memory` bytes of each. False if `count` is 0."""

    def __new__(
        cls,
        count: int = 1,
        share: float | str | None = None,
        memory: int | str = 0,
        models: Iterable[str] | None = None,
        memory_share: float | str = 0,
    ) -> Self: ...
    def __bool__(self) -> bool: ...
    def __hash__(self) -> int: ...
    def __eq__(self, other: object, /) -> bool: ...
    count: Final[int]
    share: Final[float]
    memory: Final[int]
    memory_share: Final[float]
    models: Final[tuple[str, ...]]

@final
class Device:
    def fits(self, gpu: Gpu) -> bool: ...
    index: Final[int]
    model: Final[str]
    healthy: Final[bool]
    memory: Final[int]
    free_share: Final[float]
    free_memory: Final[int]
    free_slots: Final[int | None]

@final
class Ask:
    """A snapshot of an ask, or of the allocation that it became."""

    key: Final[str]
    app: Final[str | None]
    resources: Final[Resources]
    gpu: Final[Gpu]
    priority: Final[int]
    created: Final[float]
    duration: Final[float | None]
    tags: Final[Mapping[str, str]]
    data: Final[Any]
    task_group: Final[str | None]
    role: Final[str | None]
    placeholder: Final[bool]
    required_node: Final[str | None]
    allow_preempt_self: Final[bool]
    allow_preempt_other: Final[bool]
    originator: Final[bool]
    state: Final[Literal["pending", "pipelined", "running", "releasing"]]
    node: Final[str | None]
    devices: Final[tuple[int, ...]]
    started: Final[float | None]

@final
class Node:
    """A snapshot of a node."""

    id: Final[str]
    partition: Final[str]
    attributes: Final[Mapping[str, str]]
    data: Final[Any]
    drained: Final[bool]
    capacity: Final[Resources]
    allocated: Final[Resources]
    occupied: Final[Resources]
    releasing: Final[Resources]
    pipelined: Final[Resources]
    reserved: Final[Resources]
    free: Final[Resources]
    room: Final[Resources]
    reserved_for: Final[tuple[str, ...]]
    devices: Final[tuple[Device, ...]]
    allocations: Final[tuple[Ask, ...]]

@final
class App:
    """A snapshot of an application."""

    id: Final[str]
    partition: Final[str]
    queue: Final[str]
    user: Final[str]
    groups: Final[list[str]]
    tags: Final[dict[str, str]]
    state: Final[str]
    submitted: Final[float]
    pending: Final[Resources]
    allocated: Final[Resources]
    placeholders: Final[Resources]

@final
class Queue:
    """A snapshot of a queue. Shares of devices count as the resource `moorage/gpu`."""

    path: Final[str]
    partition: Final[str]
    leaf: Final[bool]
    origin: Final[Literal["configured", "created", "dropped"]]
    guaranteed: Final[Resources]
    max: Final[Resources]
    allocated: Final[Resources]
    pending: Final[Resources]
    running_apps: Final[int]

@final
class Decision:
    def amended(self, time: float, needs_confirm: bool) -> Decision: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...
    kind: Final[Literal["allocation", "release", "rejection"]]
    key: Final[str | None]
    app: Final[str]
    node: Final[str | None]
    devices: Final[tuple[int, ...]]
    termination: Final[str | None]
    needs_confirm: Final[bool]
    reason: Final[str | None]
    preemptor: Final[str | None]
    time: Final[float]

@final
class Event:
    kind: Final[str]
    node: Final[str | None]
    app: Final[str | None]
    key: Final[str | None]
    detail: Final[str | None]
    resources: Final[Resources | None]
    time: Final[float]

@final
class Blocker:
    """One thing that keeps an ask waiting; `str()` gives it as a sentence."""

    def __new__(cls, kind: str, name: str | None, message: str, detail: str | None = None) -> Self: ...
    kind: Final[Literal["queue", "limit", "gang", "nodes", "share", "permit", "plan", "fault"]]
    cause: Final[str]
    detail: Final[str | None]
    name: Final[str | None]
    resource: Final[str | None]
    shortfall: Final[int | float | None]
    nodes: Final[int]

@final
class Verdict:
    """Why one node cannot take an ask: the room it lacks, and the first filter that refuses it."""

    node: Final[str]
    shortfall: Final[Resources]
    plugin: Final[str | None]
    reason: Final[str | None]
    early: Final[bool]

@final
class Job:
    """A lone ask or a whole gang, as the running plan has left it. It is valid only during that call of `plan`."""

    key: Final[str]
    asks: Final[tuple[Ask, ...]]
    resources: Final[Resources]
    gpus: Final[float]
    min_members: Final[int]
    priority: Final[int]
    created: Final[float]
    duration: Final[float]
    """The estimate of its whole run, or infinity without one."""
    remaining: Final[float]
    """How much longer it should run, by the duration that it gave when it last asked."""
    started: Final[float | None]
    attained: Final[float]
    """Seconds run, over all its lives."""
    nodes: Final[tuple[str, ...]]
    """The node of each member that runs or has been promised room."""
    app: Final[str]
    queue: Final[str]
    user: Final[str]
    tags: Final[dict[str, str]]

@final
class Jobs:
    """Jobs in order of arrival, as they stood when the sequence was made. Only those that are read cost anything."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Job]: ...
    @overload
    def __getitem__(self, index: int, /) -> Job: ...
    @overload
    def __getitem__(self, index: slice, /) -> list[Job]: ...
    def __add__(self, other: Iterable[Job], /) -> list[Job]: ...
    def __radd__(self, other: list[Job], /) -> list[Job]: ...
    def __eq__(self, other: object, /) -> bool: ...

@final
class Trial:
    """A block of a plan whose actions are undone at its end, unless `commit` has been called."""

    def commit(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class Cycle:
    """What `plan` is given. It is valid only during that call."""

    now: Final[float]
    def pending(self) -> Jobs:
        """The jobs that wait, in order of arrival."""
    def running(self) -> Jobs:
        """The jobs that run or have been promised room, in order of arrival."""
    def nodes(self) -> list[Node]: ...
    def queues(self) -> list[Queue]: ...
    def start(self, job: Job, nodes: _Nodes | None = None) -> Literal[True] | Refusal:
        """Start a job now, or once room that is being vacated is free."""
    def evict(self, job: Job) -> Literal[True] | Refusal:
        """Ask for the release of all its members."""
    def move(self, job: Job, nodes: _Nodes | None = None) -> Literal[True] | Refusal:
        """Evict a job, and keep room on other nodes for its return."""
    def resize(self, job: Job, members: int, nodes: _Nodes | None = None) -> Literal[True] | Refusal:
        """Run exactly this many of the members that a gang has asked for."""
    def trial(self) -> Trial: ...
    def earliest_start(self, job: Job) -> float:
        """When the job would fit if work ends by its estimate and nothing else starts; infinity if never."""
    def why_pending(self, job: Job) -> list[Blocker]: ...
    def wake_at(self, time: float) -> None:
        """Ask for another call at this time."""

@final
class Kernel:
    """The per-node arithmetic of a built-in policy."""

    @staticmethod
    def allocated(weights: Sequence[tuple[str, int]], most: bool) -> Kernel: ...
    @staticmethod
    def fit(weights: Sequence[tuple[str, int]], strategy: str, shape: Sequence[tuple[int, int]] = ...) -> Kernel: ...
    @staticmethod
    def balanced(resources: Sequence[str], improvement: bool) -> Kernel: ...
    @staticmethod
    def best_fit() -> Kernel: ...
    @staticmethod
    def fgd(typical: Sequence[tuple[int, Gpu, int]]) -> Kernel: ...
    def __deepcopy__(self, _memo: object) -> Self: ...
    def score(self, ask: Ask, node: Node) -> float: ...
    def choose_devices(self, ask: Ask, node: Node) -> list[int] | None: ...

@final
class Program:
    """What a default Kubernetes plugin asks the engine to check and to score. Equal programs give equal answers."""

    @staticmethod
    def node_rules(rules: Sequence[tuple[NodeRules, str]]) -> Program: ...
    @staticmethod
    def node_selectors(selectors: Iterable[NodeSelector], reason: str) -> Program: ...
    @staticmethod
    def taints(tolerations: Iterable[Toleration]) -> Program: ...
    @staticmethod
    def cordons() -> Program: ...
    @staticmethod
    def ports(ports: Iterable[HostPort]) -> Program: ...
    @staticmethod
    def images(names: Iterable[str]) -> Program: ...
    @staticmethod
    def volumes(drivers: Iterable[str]) -> Program: ...
    @staticmethod
    def spread(
        info: PodInfo,
        constraints: Iterable[SpreadConstraint],
        labels: dict[str, str] | None = None,
        selector: LabelSelector | None = None,
        allow_missing: bool = False,
    ) -> Program: ...
    @property
    def keys(self) -> list[tuple[str, bool]]: ...
    def __hash__(self) -> int: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __deepcopy__(self, _memo: object) -> Self: ...

@final
class Meter:
    """Measures a simulated cluster over time. Amounts are in thousandths, in the order of `resources`."""

    def __new__(
        cls, nodes: Sequence[tuple[str, Resources, int, str]], classes: Sequence[tuple[int, Gpu, int]]
    ) -> Self: ...
    waiting: int
    evictions: int
    jobs_waiting: int
    job_evictions: int
    origin: Final[float | None]
    seconds: Final[float]
    resources: Final[list[str]]
    capacity: Final[list[int]]
    gpu_capacity: Final[int]
    gpu: Final[int]
    def advance_to(self, now: float) -> None: ...
    def record_usage(
        self, resources: Resources, gpu: Gpu, allocations: list[Decision], queue: str, sign: int
    ) -> int: ...
    def record_node(self, name: str, resources: Resources, present: bool, now: float) -> None: ...
    def usage(self, queue: str | None = None) -> list[tuple[float, int]]: ...
    def mean_capacity(self) -> list[float]: ...
    def mean_fragmentation(self) -> float: ...
    def node_means(self) -> list[tuple[float, list[float]]]: ...
    def checkpoints(self) -> list[dict[str, Any]]: ...

@final
class Engine:
    def __new__(cls, full_scan: bool, events: bool, cache_cells: int | None) -> Self: ...
    def configure(self, config: Config, pipeline: Pipeline | None) -> None: ...
    def add_nodes(self, nodes: Iterable[Mapping[str, Any]]) -> None: ...
    def update_node(self, id: str, fields: Mapping[str, Any]) -> None: ...
    def set_overhead(self, id: str, resources: _Amounts) -> None: ...
    def set_drained(self, id: str, drained: bool) -> None: ...
    def remove_node(self, id: str) -> None: ...
    def occupy(self, key: str, node: str, resources: _Amounts, options: Mapping[str, Any]) -> None: ...
    def vacate(self, key: str) -> bool: ...
    def add_app(
        self, fields: Mapping[str, Any], place: Callable[[], str | tuple[str, QueueSettings | None]]
    ) -> str | None: ...
    def remove_app(self, id: str) -> bool: ...
    def fail_app(self, id: str) -> bool: ...
    def ask(
        self, key: str, app: str, resources: _Amounts | None, options: Mapping[str, Any], reserve: bool = True
    ) -> None: ...
    def amend(self, key: str, started: float | None, budgets: Sequence[str], data: object) -> None: ...
    def ask_many(self, asks: Iterable[str | Mapping[str, Any]], common: Mapping[str, Any]) -> None: ...
    def update_ask(self, key: str, changes: Mapping[str, Any]) -> bool: ...
    def release(self, keys: Iterable[str], app: str | None, termination: str) -> int: ...
    def withdraw(self, key: str) -> bool: ...
    def confirm(self, key: str | None) -> int: ...
    def refuse(self, key: str, reason: str) -> bool: ...
    def advance(self, seconds: float) -> None: ...
    def schedule(self) -> None: ...
    def schedule_slice(self, seconds: float, steps: int) -> int: ...
    def is_paused(self) -> bool: ...
    def is_interrupted(self) -> bool: ...
    def heartbeat(self) -> int: ...
    def take_output(self) -> list[Any]: ...
    def invalidate(self, plugin: int, node: str | None) -> None: ...
    def run_read_only(self, call: Callable[[], _T]) -> _T: ...
    def terminate(self, key: str) -> bool: ...
    def set_budget(self, name: str, allowed: int | None) -> None: ...
    def pod_affinity(self, key: str, hard_weight: int, needs_own_preference: bool) -> Program | None: ...
    def filter_domain(self, program: Program, values: Iterable[str | None]) -> str | None: ...
    def score_domains(self, program: Program, domains: Iterable[Iterable[str | None]]) -> list[float] | None: ...
    def score_node(self, program: Program, id: str) -> float: ...
    def set_namespace(self, namespace: str, labels: dict[str, str]) -> bool: ...
    def set_volume_limits(self, id: str, limits: Sequence[tuple[str, int]]) -> None: ...
    def sign_selected_again(self, namespace: str, labels: dict[str, str]) -> None: ...
    def sign_owned_again(self, namespace: str, controller: str) -> None: ...
    def changes(self, cursor: int) -> tuple[int, list[tuple[int, Node | None]]]: ...
    def verdicts(self, key: str) -> list[Verdict]: ...
    def plan_preemption(self, key: str) -> tuple[str, list[str]] | None: ...
    def now(self) -> float: ...
    def next_deadline(self) -> float | None: ...
    def node(self, id: str) -> Node: ...
    def nodes(self) -> list[Node]: ...
    def app(self, id: str) -> App: ...
    def apps(self) -> list[App]: ...
    def queue(self, path: str, partition: str) -> Queue | None: ...
    def queues(self) -> list[Queue]: ...
    def find(self, key: str) -> Ask: ...
    def pending(self) -> list[Ask]: ...
    def why_pending(self, key: str) -> list[Blocker]: ...
    def refusals(self, key: str) -> list[tuple[str, int]]: ...
    def scores(self, key: str) -> dict[str, dict[str, float]]: ...
    def stats(self) -> dict[str, int]: ...
    def audit(self) -> None: ...
