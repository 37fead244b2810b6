"""Once no more work arrives, a plan must neither leave an idle cluster stuck nor evict for ever."""

from collections.abc import Callable, Iterable

from moorage._core import Ask, Decision
from moorage.errors import PluginError
from moorage.scheduler import Scheduler
from moorage.testing.generate.calls import SCHEDULE, Call, asked_again

MAX_ROUNDS = 40
"""How often victims may ask again and cause further evictions at one instant."""
MAX_TIMERS = 30
"""How many timers are followed while work runs, before that work is ended."""
MAX_IDLE_DAYS = 32
SHORTEST_TURN_SECONDS = 1
_DAY = 86_400
_SECONDS_BETWEEN_ENDS = 60
# After a long wait a timer is served late, by this fraction of the wait, so that a plan that polls costs few calls.
_LATENESS = 0.02
_SHOWN_ROUNDS = 3

Placements = frozenset[tuple[str, str | None]]
"""The key and the node of each ask that runs."""


class LivenessError(AssertionError):
    """`kind` is `stuck` or `thrashing`. `calls` are the steps, after the case's own, that show it."""

    def __init__(self, kind: str, problem: str, calls: list[Call]) -> None:
        super().__init__(f"the plan {problem}")
        self.kind, self.problem, self.calls = kind, problem, calls


class Ending:
    """Plays a resource manager to the end of a case: victims ask again, timers fire, and the work ends bit by bit.

    Args:
        take: Makes a call on `scheduler`, and returns its decisions.
        history: The calls so far, from which victims ask again.
        resubmits_all: Whether the victims of built-in preemption ask again too, and not only those of a plan.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        take: Callable[[Call], list[Decision]],
        history: Iterable[Call],
        *,
        resubmits_all: bool,
    ) -> None:
        self.calls: list[Call] = []
        self.jobs_take_turns = False
        """Whether jobs took turns, which is no fault: each makes progress if it resumes."""
        self._scheduler, self._take, self._resubmits_all = scheduler, take, resubmits_all
        self._asks = {call.fields["key"]: call for call in history if call.name == "ask"}
        self._timers_left = MAX_TIMERS

    def play(self) -> None:
        """Raises `LivenessError`."""
        self._clear_leaving_work()
        self._decide()
        while True:
            if self._work():
                self._follow_timers()
                self._end_some_work()
            elif not self._wait_for_a_start():
                return

    def _clear_leaving_work(self) -> None:
        """The case's last victims ask again. Terminating work and other schedulers' work leave."""
        if leaving := [ask for ask in self._work() if ask.app and ask.state == "releasing"]:
            self._do(Call("confirm", {}))
        staying = {ask.key: ask for ask in self._work()}
        for ask in leaving:
            if ask.key in staying:
                self._do(Call("release", {"app": ask.app, "key": ask.key}))
            elif self._resubmits_all and not ask.task_group:
                self._do(asked_again(self._asks[ask.key]))
        for key in (key for key, ask in staying.items() if ask.app is None):
            self._do(Call("vacate", {"key": key}))

    def _do(self, call: Call) -> list[Decision]:
        self.calls.append(call)
        return self._take(call)

    def _work(self) -> list[Ask]:
        asks = (ask for node in self._scheduler.nodes() for ask in node.allocations)
        return [ask for ask in asks if ask.state in ("running", "releasing")]

    def _decide(self, seconds: float = 0) -> list[str]:
        """Move the clock, and run cycles until one evicts nothing. Returns the victims."""
        decisions = self._do(Call("advance", {"seconds": round(seconds, 6)})) if seconds else []
        victims: list[str] = []
        ends = []
        for _ in range(MAX_ROUNDS):
            if not (leaving := [it for it in (*decisions, *self._do(SCHEDULE)) if it.needs_confirm]):
                return victims
            ends.append(len(self.calls))
            decisions = self._do(Call("confirm", {}))
            for each in filter(self._asks_again, leaving):
                victims.append(str(each.key))
                decisions = [*decisions, *self._do(asked_again(self._asks[each.key]))]
        message = (
            f"evicts for ever: {_listed(victims[len(victims) // 2 :])} asked again after each eviction, and were still "
            f"being evicted after {MAX_ROUNDS} rounds, with no new work and no time passing.\n"
            "  Evict only for a job that goes strictly before the victim, in an order that an eviction does not change."
        )
        raise LivenessError("thrashing", message, self.calls[: ends[_SHOWN_ROUNDS - 1]])

    def _asks_again(self, release: Decision) -> bool:
        """Whether a victim asks again. A task group's member does not: it could replace a placeholder unplanned."""
        is_victim = release.termination == "PREEMPTED_BY_SCHEDULER" and (self._resubmits_all or not release.preemptor)
        return is_victim and "task_group" not in self._asks[release.key].fields

    def _follow_timers(self) -> None:
        """Look for evictions that repeat while no work ends."""
        rounds: list[tuple[Placements, float, int]] = []
        while self._timers_left and (deadline := self._scheduler.next_deadline) is not None:
            self._timers_left -= 1
            if not (victims := self._decide(deadline - self._scheduler.now)):
                continue
            running = frozenset((ask.key, ask.node) for ask in self._work())
            rounds.append((running, self._scheduler.now, len(self.calls)))
            if len(alike := [index for index, each in enumerate(rounds) if each[0] == running]) >= _SHOWN_ROUNDS:
                self._judge_repeats(rounds[alike[0] :], victims)
                self._timers_left = 0

    def _judge_repeats(self, rounds: list[tuple[Placements, float, int]], victims: list[str]) -> None:
        seconds = (rounds[-1][1] - rounds[0][1]) / (len(rounds) - 1)
        if len({frozenset(key for key, _ in running) for running, _, _ in rounds}) == 1:
            problem = "and no other job gets a turn.\n  Evict or move a job only if that lets something run better."
        elif seconds < SHORTEST_TURN_SECONDS:
            problem = (
                "so no job has time to work.\n  A wake_at time that is not in the future means the next microsecond."
            )
        else:
            self.jobs_take_turns = True
            return
        message = (
            f"evicts for ever: with no new work, it evicts {_listed(victims)} again and again, every {seconds:.3g} s, "
        )
        raise LivenessError("thrashing", message + problem, self.calls[: rounds[-1][2]])

    def _end_some_work(self) -> None:
        """End the half of the running applications that started first. Their estimates are ignored."""
        self._decide(_SECONDS_BETWEEN_ENDS)
        work = sorted(self._work(), key=lambda ask: ask.started or 0)
        apps = list(dict.fromkeys(ask.app for ask in work))
        for ask in work:
            if ask.app in apps[: (len(apps) + 1) // 2]:
                self._do(Call("release", {"app": ask.app, "key": ask.key}))
        self._decide()

    def _wait_for_a_start(self) -> bool:
        """On an idle cluster, follow the timers. Returns whether anything has changed, and False if all is done."""
        scheduler = self._scheduler
        # A strict order rightly stops at a job that can never start, so such jobs are withdrawn first.
        if hopeless := [ask.key for ask in scheduler.pending() if self._can_never_start(ask.key)]:
            for key in hopeless:
                self._do(Call("withdraw", {"key": key}))
            self._decide()
            return True
        since, shown = scheduler.now, len(self.calls)
        while scheduler.pending() and (deadline := scheduler.next_deadline) is not None:
            if (waited := scheduler.now - since) > MAX_IDLE_DAYS * _DAY:
                break
            self._decide(max(deadline - scheduler.now, _LATENESS * max(waited, 1)))
            if self._work():
                return True
        stuck = [ask.key for ask in scheduler.pending() if "plan" in self._blocker_kinds(ask.key)]
        if not stuck:
            return False
        if deadline is None:
            cause = "no further call is due.\n  If it waits for a time, call cycle.wake_at(time)."
        else:
            cause = f"{MAX_IDLE_DAYS} days of wake_at calls start nothing.\n  Check the condition that it waits for."
        message = f"leaves an idle cluster stuck: nothing runs, {_listed(stuck)} could start, and {cause}"
        advice = " To keep a job off the nodes for good, refuse it in a filter."
        raise LivenessError("stuck", message + advice, self.calls[:shown])

    def _can_never_start(self, key: str) -> bool:
        return not self._blocker_kinds(key) <= {"plan", "fault", "permit"}

    def _blocker_kinds(self, key: str) -> set[str]:
        try:
            return {blocker.kind for blocker in self._scheduler.why_pending(key)}
        except PluginError:  # `why_pending` runs filters that a cycle may never reach.
            return {"nodes"}


def _listed(keys: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(keys))
    return ", ".join(distinct[:4]) + " and others" * (len(distinct) > 4)
