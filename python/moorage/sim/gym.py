"""A Gymnasium environment in which an agent chooses the job that starts next."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from moorage._core import Cycle
from moorage.errors import InputError
from moorage.extras import require
from moorage.framework.plugin import Context, Plugin
from moorage.loader.specs import PluginSource
from moorage.sim.model import GPU, Job, Machine, job_name
from moorage.sim.readers import prepare
from moorage.sim.readers.inputs import Nodes, Workload, read_inputs
from moorage.sim.runners.arrivals import group_jobs
from moorage.sim.simulation import Simulation

require("gymnasium", "the environment", "gymnasium")

import gymnasium  # noqa: E402
import numpy as np  # noqa: E402
from numpy.typing import NDArray  # noqa: E402

__all__ = ["SchedulingEnv"]

HOUR = 3600.0

Observation = dict[str, NDArray[np.float32]]


class _Candidate(NamedTuple):
    """What is kept of a waiting job once the plan that saw it has ended."""

    amounts: list[float]
    estimate: float
    created: float
    fits: bool


class _Agent(Plugin):
    """The plan that carries out the agent's choice, and notes what the agent may choose next."""

    exclusive = True

    def __init__(self, window: int, resources: Sequence[str]) -> None:
        self.candidates: list[_Candidate] = []
        self.free = [0.0] * len(resources)
        self.waiting = 0
        self._window, self._resources = window, resources
        self._chosen: int | None = None
        self._any_node: str | None = None

    def setup(self, context: Context) -> None:
        self._context = context

    def choose(self, index: int) -> None:
        """Start this candidate in the next cycle."""
        self._chosen = index
        # A plan runs only after a change, and this is the cheapest one to report.
        self._context.invalidate(self._any_node)

    def plan(self, cycle: Cycle) -> None:
        if self._chosen is not None:
            chosen, self._chosen = self._chosen, None
            cycle.start(cycle.pending()[chosen])
        pending, self.candidates = cycle.pending(), []
        self.waiting = len(pending)
        for job in pending[: self._window]:
            with cycle.trial():
                fits = bool(cycle.start(job))
            amounts = [job.gpus if name == GPU else job.resources[name] for name in self._resources]
            self.candidates.append(_Candidate(amounts, job.remaining, job.created, fits))
        nodes = [node for node in cycle.nodes() if not node.drained]
        gpus = sum(device.free_share for node in nodes for device in node.devices)
        self.free = [gpus if name == GPU else sum(node.room[name] for node in nodes) for name in self._resources]
        self._any_node = nodes[0].id if nodes else None


class SchedulingEnv(gymnasium.Env[Observation, np.int64]):
    """An action starts one of the `window` oldest waiting jobs or, as the number `window`, waits for the next event.

    The reward is minus the hours that jobs have spent waiting or running since the last step, so the return of an
    episode is minus its total completion time.

    Args:
        episode_jobs: Each episode replays this many consecutive jobs, from a random place in the workload.
        weight: What each hour of a job costs, given the job's first row. By default 1.
        plugins: They choose the nodes, as does a `policy` that scores them.
        options: Further arguments of `Simulation`.
    """

    simulation: Simulation
    """The run of the current episode. Its `result()` has the usual figures."""

    def __init__(
        self,
        nodes: Nodes,
        workload: Workload,
        *,
        window: int = 10,
        episode_jobs: int | None = None,
        weight: Callable[[Job], float] | None = None,
        plugins: Iterable[PluginSource] = (),
        **options: Any,
    ) -> None:
        self._machines, rows = read_inputs(nodes, workload)
        usable = (row for row in prepare.drop_unusable(rows, timed=True) if row.arrival is not None)
        self._groups = sorted(group_jobs(usable), key=lambda group: max(row.arrival or 0.0 for row in group))
        self._episode_jobs = len(self._groups) if episode_jobs is None else episode_jobs
        if window < 1:
            raise InputError(f"window is {window}: expected at least 1")
        if not 1 <= self._episode_jobs <= len(self._groups):
            raise InputError(f"an episode of {self._episode_jobs:,} jobs: the workload has {len(self._groups):,}")
        if options.get("fill") is not None:
            raise InputError("fill ignores times, and the environment needs them")
        self._window, self._weight, self._plugins, self._options = window, weight, list(plugins), options
        capacity = _capacity(self._machines)
        self.resources = list(capacity)
        """The resources in an observation, in order."""
        self._capacity = np.array(list(capacity.values()))
        self.action_space = gymnasium.spaces.Discrete(window + 1)
        shapes = {"jobs": (window, len(capacity) + 3), "free": (len(capacity),), "backlog": (1,)}
        boxes = [(name, gymnasium.spaces.Box(0, 1, shape)) for name, shape in shapes.items()]
        self.observation_space = cast("gymnasium.Space[Observation]", gymnasium.spaces.Dict(boxes))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Begin an episode, and run it to the first instant at which a job can start."""
        super().reset(seed=seed)
        first = int(self.np_random.integers(len(self._groups) - self._episode_jobs + 1))
        groups = self._groups[first : first + self._episode_jobs]
        names = {name for group in groups for row in group for name in (row.name, row.gang)}
        rows = [replace(row, after=tuple(filter(names.__contains__, row.after))) for group in groups for row in group]
        self._weights = self._weight and {job_name(group): self._weight(group[0]) for group in groups}
        self._agent = _Agent(self._window, self.resources)
        settings: dict[str, Any] = {"seed": int(self.np_random.integers(1 << 31)), **self._options}
        self.simulation = Simulation(self._machines, rows, plugins=[self._agent, *self._plugins], **settings)
        self._cost = 0.0
        self._run_to_a_choice()
        return self._observe(), self._info()

    def step(self, action: np.int64) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """An action that the mask rules out waits or, if no event is left to wait for, starts the oldest that fits."""
        if not self.action_space.contains(action):
            raise InputError(f"the action is {action!r}: expected a whole number from 0 to {self._window}")
        mask = self.action_masks()
        if not mask[action]:
            action = np.int64(self._window) if mask[-1] else mask.argmax()
        if action == self._window:
            self._wait()
        else:
            self._agent.choose(int(action))
            self.simulation.schedule()
        has_ended = not self._run_to_a_choice()
        reward, self._cost = -self._cost / HOUR, 0.0
        return self._observe(), reward, has_ended, False, self._info()

    def action_masks(self) -> NDArray[np.int8]:
        """1 for each job that can start now, and for waiting unless that would leave such a job waiting for ever."""
        mask = np.zeros(self._window + 1, np.int8)
        mask[: len(self._agent.candidates)] = [each.fits for each in self._agent.candidates]
        mask[-1] = not mask.any() or self.simulation.next_time is not None
        return mask

    def _run_to_a_choice(self) -> bool:
        """Step until some job can start. Returns False if the run ends first."""
        while not any(each.fits for each in self._agent.candidates):
            if not self._wait():
                return False
        return True

    def _wait(self) -> bool:
        simulation, weights = self.simulation, self._weights
        rate = sum(map(weights.__getitem__, simulation.active)) if weights else len(simulation.active)
        before, has_stepped = simulation.now, simulation.step()
        self._cost += rate * (simulation.now - before)
        return has_stepped

    def _observe(self) -> Observation:
        agent, now = self._agent, self.simulation.now
        jobs = np.zeros((self._window, len(self.resources) + 3), np.float32)
        for row, job in zip(jobs, agent.candidates, strict=False):
            times = _to_unit_range(job.estimate, HOUR), _to_unit_range(now - job.created, HOUR)
            row[:] = *self._shares(job.amounts), *times, job.fits
        backlog = _to_unit_range(agent.waiting - len(agent.candidates), self._window)
        return {"jobs": jobs, "free": self._shares(agent.free), "backlog": np.array([backlog], np.float32)}

    def _shares(self, amounts: Sequence[float]) -> NDArray[np.float32]:
        shares: NDArray[np.float32] = np.clip(np.array(amounts, float) / self._capacity, 0, 1).astype(np.float32)
        return shares

    def _info(self) -> dict[str, Any]:
        return {"action_mask": self.action_masks(), "time": self.simulation.now}


def _capacity(machines: Sequence[Machine]) -> dict[str, float]:
    names = sorted({name for machine in machines for name in machine.resources})
    totals = {name: float(sum(machine.resources[name] for machine in machines)) for name in names}
    totals[GPU] = sum(machine.gpus for machine in machines)
    return {name: total for name, total in totals.items() if total}


def _to_unit_range(value: float, half: float) -> float:
    """Map 0 to infinity onto 0 to 1, so that `half` becomes 0.5."""
    return 1 - half / (max(value, 0.0) + half)


gymnasium.register("moorage/Scheduling-v0", f"{__name__}:SchedulingEnv")
