"""The search for the least work whose move lets one job start. Sums of room propose, and the engine's trials decide."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from heapq import heapify, heappop, heappush
from itertools import accumulate, count, groupby
from typing import NamedTuple

from moorage import Ask, Cycle, Gpu, Job, Node, Resources

_PLAIN_GPUS = ("nvidia.com/gpu", "gpu")
_DEVICES = "moorage/gpu"

# Effort is counted in looks at a node, so that a search stops at the same place on any machine.
_ACTION = 20
_EFFORT, _EFFORT_FOR_A_NODE, _EFFORT_FOR_A_MEMBER = 50_000, 50, 2_000
_SETS_FOR_A_NODE = 300
_NODES_FOR_A_TIE = 32
"""Once no node can save a GPU, only this many more are searched for work that has run less."""
_FEW_NODES = 6
"""Up to this many destinations are tried one by one. More are tried in groups with equally many free GPUs."""
_SPARE_MOVES, _JOBS_TOGETHER = 40, 64
"""How many moves may be taken back in finding destinations for one set of jobs, and how far back."""


class Cost(NamedTuple):
    """What moving some jobs costs. The first field that differs decides."""

    milli_gpus: int = 0
    gpu_seconds: float = 0
    """Since their present lives began, which is what a restart loses."""
    cpu: float = 0
    members: int = 0


class MoveSearch:
    """For a waiting job that does not fit. `nodes` are those that suit it."""

    def __init__(self, cycle: Cycle, job: Job, nodes: Sequence[Node], may_move: Callable[[Job], bool]) -> None:
        self.effort = len(nodes)
        self.has_tried = False
        """Whether any set of jobs looked good enough for a trial."""
        self.retry_at = float("inf")
        """When the first job that was in the way has had its minimum runtime."""
        self._cycle, self._job, self._may_move = cycle, job, may_move
        self._nodes = {node.id: node for node in nodes}
        waiting = [ask for ask in job.asks if ask.state == "pending"]
        self._size = min(job.min_members, len(job.asks))
        self._largest = max(waiting, key=_size_of)
        smaller = sum(_size_of(ask) != _size_of(self._largest) for ask in waiting)
        self._wanted = max(1, self._size - len(job.nodes) - smaller)
        """How many places for its largest member the job needs."""
        self._most_effort = _EFFORT + _EFFORT_FOR_A_NODE * len(nodes) + _EFFORT_FOR_A_MEMBER * self._size
        self._held = _by_node(waiting)
        self._asks: dict[Job, dict[str, list[Ask]]] = {}
        self._costs: dict[Job, Cost] = {}
        self._movable: dict[str, list[Job]] = {}
        self._verdicts: dict[Job, bool] = {}
        self._roomy: dict[tuple[Resources, Gpu], list[str]] = {}
        self._all_nodes: list[Node] = []
        self._best: tuple[Cost, Sequence[Job], list[str] | None] | None = None
        self._homeless: Job | None = None
        self._moves_left = 0
        self._groups: dict[tuple[Resources, Gpu], list[list[str]]] = {}

    def run(self) -> list[Job]:
        """Make the cheapest moves that are found, and start the job. Returns the moved jobs, or none."""
        places = {name: self._places(node, (), 0) for name, node in self._nodes.items()}
        self._clear_one_node(places)
        if self._size > 1:
            self._most_effort += self.effort
            self._clear_several_nodes(places)
        if self._best is None:
            return []
        _, victims, nodes = self._best
        with self._cycle.trial() as trial:
            if moved := self._carry_out(victims, nodes):
                trial.commit()
            return moved

    # Which jobs to move

    def _clear_one_node(self, places: dict[str, int]) -> None:
        missing, ties = self._wanted - sum(places.values()), 0
        # With enough places by the sums, a filter or the topology is in the way, and any work may be the cause.
        wanted = {name: places[name] + missing if missing > 0 else max(places[name], 1) for name in places}
        others = [name for name, number in places.items() for _ in range(number)][: 2 * self._wanted]
        for bound, name in sorted((self._bound(node, (), wanted[name]), name) for name, node in self._nodes.items()):
            if self._best is not None:
                ties += bound[0] == self._best[0].milli_gpus
                if bound[0] > self._best[0].milli_gpus or ties > _NODES_FOR_A_TIE:
                    return
            if self.effort > self._most_effort:
                return
            node, jobs = self._nodes[name], self._movable_on(name)
            is_enough = False
            for victims in self._clearings(node, jobs, (), wanted[name]):
                is_beaten = self._best is not None and self._cost(victims) >= self._best[0]
                is_enough = is_beaten or self._try(victims, *self._targets(node, victims, others))
                if is_enough or self.effort > self._most_effort:
                    break
            if not is_enough and jobs and not self._shortfall(node, jobs, wanted[name]):
                self._try(jobs, *self._targets(node, jobs, others))

    def _targets(self, cleared: Node, victims: Sequence[Job], others: list[str]) -> list[list[str] | None]:
        """A gang first fills the cleared node, which leaves most of the scattered room to the jobs that move."""
        if self._size == 1:
            return [[cleared.id]]
        nodes = [cleared.id] * self._places(cleared, victims, 0) + [name for name in others if name != cleared.id]
        return [nodes[: self._wanted], None]

    def _clear_several_nodes(self, places: dict[str, int]) -> None:
        """Whenever a job turns out to have nowhere to go, gather again without it."""
        left_alone: set[Job] = set()
        while self.effort <= self._most_effort and (victims := self._gather(dict(places), left_alone)):
            self._homeless = None
            if self._try(victims, None):
                return
            left_alone.add(self._homeless or victims[-1])

    def _gather(self, places: dict[str, int], left_alone: Collection[Job]) -> list[Job]:
        """Evict on trial, always where a further place is cheapest, until the gang fits."""
        cycle, total = self._cycle, sum(places.values())
        evicted: dict[Job, None] = {}
        # A node is first listed by a lower bound, and by its real price only once that has come up.
        heap: list[tuple[float, bool, float, str, tuple[Job, ...]]] = []

        def estimate(name: str) -> tuple[float, bool, float, str, tuple[Job, ...]]:
            gpus, rest = self._bound(self._nodes[name], self._on(name, evicted), places[name] + 1)
            return gpus, True, rest, name, ()

        heap += map(estimate, self._nodes)
        heapify(heap)
        with cycle.trial():
            while heap and self.effort <= self._most_effort:
                *_, name, victims = heappop(heap)
                node, gone = self._nodes[name], self._on(name, evicted)
                if not victims or any(job in evicted for job in victims):
                    jobs = [job for job in self._movable_on(name) if job not in evicted and job not in left_alone]
                    if places[name] < self._wanted and (found := self._clearings(node, jobs, gone, places[name] + 1)):
                        gain = self._places(node, [*gone, *found[0]], places[name]) - places[name]
                        cost, gain = self._cost(found[0]), min(gain, max(1, self._wanted - total))
                        heappush(heap, (cost.milli_gpus / gain, False, cost.gpu_seconds / gain, name, found[0]))
                    continue
                with cycle.trial() as trial:
                    if not self._evict(victims):
                        continue
                    trial.commit()
                evicted |= dict.fromkeys(victims)
                for each in {it: None for job in victims for it in self._asks[job] if it in places}:
                    now = self._places(self._nodes[each], self._on(each, evicted), places[each])
                    total, places[each] = total + now - places[each], now
                heappush(heap, estimate(name))
                if total >= self._wanted and self._start(None):
                    return list(evicted)
        return []

    def _clearings(self, node: Node, jobs: Sequence[Job], gone: Sequence[Job], places: int) -> list[tuple[Job, ...]]:
        """Sets of these jobs without which the node has so many places, cheapest first."""
        if not jobs or not (lacking := self._shortfall(node, gone, places)):
            return []

        def relief(job: Job) -> float:
            amounts = ((_amount(ask, name), name) for ask in self._asks[job][node.id] for name in lacking)
            return sum(min(1, amount / lacking[name]) for amount, name in amounts)

        reliefs = {job: share for job in jobs if (share := relief(job))}
        ranked = sorted(reliefs, key=lambda job: (self._costs[job].milli_gpus / reliefs[job], -reliefs[job]))
        found: list[tuple[Job, ...]] = []
        steps = count()

        def extend(chosen: tuple[Job, ...], start: int) -> None:
            for index in range(start, len(ranked)):
                if next(steps) > _SETS_FOR_A_NODE or self._shortfall(node, [*gone, *chosen, *ranked[index:]], places):
                    return
                if self._shortfall(node, [*gone, *(more := (*chosen, ranked[index]))], places):
                    extend(more, index + 1)
                else:
                    found.append(more)

        extend((), 0)
        return sorted(found, key=self._cost)

    def _movable_on(self, node: str) -> list[Job]:
        if node not in self._movable:
            jobs = [job for job in self._cycle.running_on(node) if self._is_movable(job)]
            housed = [job for job in jobs if self._has_a_destination(job)]
            # A gang that leaves frees room on its other nodes too, which the rest may take.
            self._movable[node] = jobs if any(len(self._asks[job]) > 1 for job in housed) else housed
        return self._movable[node]

    def _is_movable(self, job: Job) -> bool:
        if job not in self._verdicts:
            asks, started = job.asks, job.started
            self.effort += _ACTION
            self._verdicts[job] = False
            is_settled = all(ask.state != "pipelined" and not ask.placeholder for ask in asks)
            if started is not None and is_settled and job is not self._job and self._may_move(job):
                running = [ask for ask in asks if ask.state == "running"]
                gpus, cpu = sum(map(gpus_of, running)), sum(ask.resources["cpu"] for ask in running)
                self._asks[job] = _by_node(running)
                self._costs[job] = Cost(round(1000 * gpus), gpus * (self._cycle.now - started), cpu, len(running))
                with self._cycle.trial():
                    self._verdicts[job] = self._evict([job])
        return self._verdicts[job]

    def _has_a_destination(self, job: Job) -> bool:
        """Whether any member fits in room that is free. On its own node, a lone ask can only change its device."""
        asks = [ask for on_node in self._asks[job].values() for ask in on_node]
        for ask in asks:
            if (size := (ask.resources, ask.gpu)) not in self._roomy:
                self._all_nodes = self._all_nodes or self._cycle.nodes()
                self._roomy[size] = roomy = []
                for node in self._all_nodes:
                    self.effort += 1
                    if not (node.drained or node.shortfall(ask, 1, self._held.get(node.id))):
                        roomy.append(node.id)
                        if len(roomy) == 2:
                            break
            if any(name != ask.node or len(asks) > 1 or ask.gpu.share < 1 for name in self._roomy[size]):
                return True
        return False

    # Sums

    def _on(self, node: str, jobs: Collection[Job]) -> list[Job]:
        """Those of the jobs that have a member on the node."""
        return [job for job in self._movable.get(node, jobs) if job in jobs and node in self._asks[job]]

    def _shortfall(self, node: Node, gone: Iterable[Job], places: int) -> Resources:
        asks = [ask for job in gone for ask in self._asks[job][node.id]] + self._held.get(node.id, [])
        self.effort += 1 + len(asks) // 4
        return node.shortfall(self._largest, places, asks)

    def _places(self, node: Node, gone: Sequence[Job], at_least: int) -> int:
        while at_least < self._wanted and not self._shortfall(node, gone, at_least + 1):
            at_least += 1
        return at_least

    def _bound(self, node: Node, gone: Sequence[Job], places: int) -> tuple[int, float]:
        """The fewest thousandths of a GPU that must leave the node, and a measure of all that it lacks."""
        lacking = self._shortfall(node, gone, places)
        gpus = lacking[_DEVICES] or (0 if self._largest.gpu else max(lacking[name] for name in _PLAIN_GPUS))
        return round(1000 * gpus), sum(gap / (_amount(self._largest, name) or 1) for name, gap in lacking.items())

    def _cost(self, jobs: Iterable[Job]) -> Cost:
        return Cost(*map(sum, zip(*map(self._costs.__getitem__, jobs), strict=True)))

    # Trials

    def _try(self, victims: Sequence[Job], *targets: list[str] | None) -> bool:
        """Whether the job starts with these moved, or those that must be. The cheapest such way is remembered."""
        self.has_tried = True
        for nodes in targets:
            with self._cycle.trial():
                moved = self._carry_out(victims, nodes)
            if moved:
                if self._best is None or self._cost(moved) < self._best[0]:
                    self._best = self._cost(moved), victims, nodes
                return True
        return False

    def _carry_out(self, victims: Sequence[Job], nodes: list[str] | None) -> list[Job]:
        """Evict all, start the job, let those stay that can, and move the rest. The caller undoes a failure."""
        if not (self._evict(victims) and self._start(nodes)):
            return []
        with self._cycle.trial() as trial:
            dearest = sorted(victims, key=self._costs.__getitem__, reverse=True)
            leaving = [job for job in dearest if not self._stays(job)]
            if self._find_room(leaving, may_stay=False):
                trial.commit()
                return leaving
        # A job that has nowhere to go may take the place of smaller ones that have.
        if len(leaving) < len(victims) and self._find_room(victims, may_stay=True):
            return [job for job in victims if job.moving_to]
        return []

    def _evict(self, jobs: Iterable[Job]) -> bool:
        for job in jobs:
            self.effort += _ACTION
            if (refusal := self._cycle.evict(job)) is not True:
                self.retry_at = min(self.retry_at, refusal.until or self.retry_at)
                return False
        return True

    def _start(self, nodes: list[str] | None) -> bool:
        """Only the job's minimum starts, since a spare member is worth no move."""
        self.effort += _ACTION + self._size
        return bool(self._cycle.resize(self._job, self._size, nodes))

    def _stays(self, job: Job) -> bool:
        self.effort += _ACTION
        with self._cycle.trial() as trial:
            if self._cycle.start(job, list(self._asks[job])) and len(job.nodes) == self._costs[job].members:
                trial.commit()
                return True
        return False

    def _find_room(self, jobs: Sequence[Job], *, may_stay: bool) -> bool:
        """Place evicted jobs, the largest first."""
        jobs = sorted(jobs, key=lambda job: max(_size_of(asks[0]) for asks in self._asks[job].values()), reverse=True)
        self._moves_left, self._groups = len(jobs) + _SPARE_MOVES, {}
        return all(self._place(jobs[at : at + _JOBS_TOGETHER], may_stay) for at in range(0, len(jobs), _JOBS_TOGETHER))

    def _place(self, jobs: Sequence[Job], may_stay: bool) -> bool:
        """Give each job the tightest room that leaves room for the jobs after it."""
        if not jobs:
            return True
        job = jobs[0]
        # `start` may bring a lone ask back to other devices of its node, but it may also shrink an elastic gang.
        move = self._cycle.start if len(job.asks) == 1 else self._cycle.move
        for nodes in (*[None] * may_stay, *self._destinations(job)):
            if self._moves_left <= 0:
                break
            self.effort += _ACTION + len(nodes or ()) // 8
            with self._cycle.trial() as trial:
                if self._stays(job) if nodes is None else move(job, nodes):
                    self._moves_left -= 1
                    if self._place(jobs[1:], may_stay):
                        trial.commit()
                        return True
        self._homeless = self._homeless or job
        return False

    def _destinations(self, job: Job) -> list[list[str]]:
        """Groups of nodes to try, tightest first. The profile's filters and scores choose within a group."""
        smallest = min((ask for asks in self._asks[job].values() for ask in asks), key=_size_of)
        if (size := (smallest.resources, smallest.gpu)) not in self._groups:
            nodes = self._cycle.nodes()
            self.effort += len(nodes)
            ranked = sorted((free_gpus(it), it.room["cpu"], it.id) for it in nodes if not it.shortfall(smallest))
            is_few = len(ranked) <= _FEW_NODES
            grouped = groupby(ranked, lambda it: it if is_few else it[0])
            self._groups[size] = [[name for *_, name in group] for _, group in grouped]
        groups = self._groups[size]
        return groups if self._costs[job].members == 1 else groups + list(accumulate(groups))[1:]


def _by_node(asks: Iterable[Ask]) -> dict[str, list[Ask]]:
    found = defaultdict(list)
    for ask in asks:
        if ask.node is not None:
            found[ask.node].append(ask)
    return dict(found)


def gpus_of(ask: Ask) -> float:
    gpu = ask.gpu
    return gpu.count * gpu.share if gpu else max(ask.resources[name] for name in _PLAIN_GPUS)


def free_gpus(node: Node) -> float:
    if devices := node.devices:
        return round(sum(device.free_share for device in devices), 3)
    return max(node.room[name] for name in _PLAIN_GPUS)


def _amount(ask: Ask, name: str) -> float:
    """An ask for only a device's memory counts as the least share."""
    return ask.gpu.count * max(ask.gpu.share, 0.001) if name == _DEVICES else ask.resources[name]


def _size_of(ask: Ask) -> tuple[float, float, float]:
    return gpus_of(ask), ask.resources["cpu"], ask.resources["memory"]
