"""`permit` and the bind hooks, which stand between a booking in the engine and the announcement of it."""

from __future__ import annotations

import heapq
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

from moorage._core import Ask, Blocker, Decision, Engine, Node
from moorage.errors import PluginError
from moorage.framework.plugin import Context, Wait
from moorage.framework.reserve import Bookings, Party, run_all

_DECIDING_HOOKS = ("permit", "pre_bind", "bind")
GATE_HOOKS = frozenset({*_DECIDING_HOOKS, "post_bind"})

# The engine's clock counts microseconds, up to this many seconds.
_CLOCK_DIGITS = 6
_CLOCK_LIMIT = 1e12


@dataclass(eq=False)
class _Withheld:
    """An allocation that is booked and not yet announced."""

    key: str
    node: str
    decision: Decision
    parties: Sequence[Party]
    steps: deque[tuple[str, Party]]
    """The hooks still to call. One that is interrupted stays, and is called again."""
    undecided: set[Context | None] = field(default_factory=set)
    """The plugins that were asked for a permit and have not given their last word."""
    waits: list[_Waiting] = field(default_factory=list)
    refusal: str | None = None
    is_over: bool = False


class _Waiting(NamedTuple):
    """One plugin keeping one allocation waiting."""

    until: float
    serial: int
    held: _Withheld
    party: Party
    reason: str

    @property
    def is_open(self) -> bool:
        return not self.held.is_over and self.party.stage.context in self.held.undecided


class Gate:
    """Stands in for the engine, with the same methods, once a plugin has one of `GATE_HOOKS`.

    Those hooks run only in `schedule`. Whatever goes wrong before the announcement ends in `_undo`.
    """

    def __init__(self, engine: Engine) -> None:
        self.bookings = Bookings()
        self.in_use = False
        self._engine = engine
        self._inbox: deque[Any] = deque()
        self._outbox: list[Any] = []
        self._withheld: dict[str, _Withheld] = {}
        self._due: deque[_Withheld] = deque()
        self._unbooked: list[_Withheld] = []
        self._timeouts: list[_Waiting] = []
        self._serials = itertools.count()
        self._engine_is_done = False

    def front(self) -> Gate | Engine:
        """Whom to call, so that a scheduler without such hooks pays nothing for them."""
        return self if self.in_use else self._engine

    # In the engine's place

    def schedule(self) -> None:
        """Take turns with the engine, since a refusal frees room and a hook may change what a filter says."""
        self._decide()
        self._engine_is_done = False
        while not self._engine_is_done:
            self._engine_is_done = True
            try:
                self._engine.schedule()
            except PluginError:
                self._decide()
                raise
            self._decide()

    def take_output(self) -> list[Any]:
        if not self.in_use:
            return self._engine.take_output()
        self.collect()
        output, self._outbox = self._outbox, []
        return output

    def advance(self, seconds: float) -> None:
        self.collect()
        if not (isinstance(seconds, Real) and 0 <= seconds <= _CLOCK_LIMIT - self._engine.now()):
            # The engine has the words for a bad value. An odd one that it takes goes in one step.
            self._engine.advance(seconds)
            seconds = 0
        run_all(self._steps_to(round(self._engine.now() + float(seconds), _CLOCK_DIGITS)))

    def next_deadline(self) -> float | None:
        self.collect()
        if any(not held.is_over for held in self._due):
            return self._engine.now()
        wait, theirs = self._next_timeout(), self._engine.next_deadline()
        return min((time for time in (wait and wait.until, theirs) if time is not None), default=None)

    def why_pending(self, key: str) -> list[Blocker]:
        blockers = self._engine.why_pending(key)
        for wait in self._withheld[key].waits if key in self._withheld else ():
            if wait.is_open:
                name, why = wait.party.stage.name, wait.reason and f": {wait.reason}"
                message = f"it holds room on {wait.held.node} and waits for {name} until {wait.until:.15g} s{why}"
                blockers.append(Blocker("permit", name, message))
        return blockers

    def remove_node(self, id: str) -> None:
        """Whoever asked still counts the node's withheld asks as pending, so they must not end with it."""
        self.collect()
        stranded = [held for held in self._withheld.values() if held.node == id]
        undos = [partial(self._undo, held, "its node was removed") for held in stranded]
        run_all([*undos, partial(self._engine.remove_node, id)])

    def collect(self) -> None:
        """Sort what the engine has put out. It is asked first, so that a call from a hook is refused unchanged."""
        self._inbox.extend(self._engine.take_output())
        while self._sort_next():
            pass

    def unreserve(self, keys: Sequence[str]) -> None:
        """The engine calls this with the bookings that have ended, before it puts out their releases, if any."""
        for key in keys if self._withheld else ():
            if held := self._withheld.get(key):
                held.is_over = True
                self._unbooked.append(held)
        self.bookings.unreserve(keys)

    # For plugins

    def waiting_for(self, plugin: Context) -> list[Ask]:
        waits = (wait for held in list(self._withheld.values()) for wait in held.waits)
        return [self._engine.find(it.held.key) for it in waits if it.party.stage.context is plugin and it.is_open]

    def answer(self, plugin: Context, key: str, refusal: str | None) -> bool:
        """Take a note for `schedule`. The engine is not touched, since a hook or another thread may be calling."""
        held = self._withheld.get(key)
        if held is None or held.is_over or plugin not in held.undecided:
            return False
        # In this order, so that the scheduler's thread never sees a refusal as an approval.
        if held.refusal is None:
            held.refusal = refusal
        held.undecided.discard(plugin)
        self._due.append(held)
        return True

    # Sorting the output

    def _sort_next(self) -> bool:
        if not self._inbox:
            self._inbox.extend(self._engine.take_output())
        if not self._inbox:
            while self._unbooked:
                self._forget(self._unbooked.pop())
            return False
        match output := self._inbox.popleft():
            case Decision(kind="allocation", key=str(key), node=str(node)) if parties := self._gatekeepers(key):
                steps = deque((hook, it) for hook in _DECIDING_HOOKS for it in parties if hook in it.stage.hooks)
                self._withheld[key] = _Withheld(key, node, output, parties, steps)
                self._due.append(self._withheld[key])
            case Decision(kind="release", key=str(key)) if key in self._withheld:
                self._intercept_release(self._withheld[key], output)
            case _:
                self._outbox.append(output)
        return True

    def _gatekeepers(self, key: str) -> list[Party]:
        return [party for party in self.bookings.parties(key) if not GATE_HOOKS.isdisjoint(party.stage.hooks)]

    def _intercept_release(self, held: _Withheld, release: Decision) -> None:
        """To whoever asked, the ask is pending: it is withdrawn quietly, and there is nothing to stop or confirm."""
        if release.needs_confirm and release.termination == "PREEMPTED_BY_SCHEDULER":
            self._undo(held, "preempted while it waited")
            return
        self._forget(held)
        if release.needs_confirm:
            self._outbox.append(release.amended(release.time, False))
            self._engine.confirm(held.key)

    def _forget(self, held: _Withheld) -> None:
        held.is_over, self._engine_is_done = True, False
        if self._withheld.get(held.key) is held:
            del self._withheld[held.key]

    def _undo(self, held: _Withheld, reason: str) -> None:
        self._forget(held)
        self._engine.refuse(held.key, reason)

    # Running the hooks

    def _decide(self) -> None:
        """Take each allocation as far as it can go, in the order booked."""
        self._inbox.extend(self._engine.take_output())
        while self._due or self._sort_next():
            if self._due:
                self._pursue(self._due[0])
                self._due.popleft()
                self._engine_is_done = False

    def _pursue(self, held: _Withheld) -> None:
        # The release of one that is no longer running is further down the output.
        if held.is_over or (ask := self._engine.find(held.key)).state != "running":
            return
        node = self._engine.node(held.node)
        try:
            while held.steps and (held.steps[0][0] == "permit" or not held.undecided) and held.refusal is None:
                self._take_step(held, ask, node)
        except PluginError as fault:
            self._undo(held, f"{fault.plugin}.{fault.hook} failed")
            raise
        is_approved = not held.undecided and not held.steps
        if held.refusal is not None:
            self._undo(held, held.refusal)
        elif is_approved:
            self._forget(held)
            self._outbox.append(held.decision.amended(self._engine.now(), False))
            self._engine.lend(lambda: run_all(partial(it.call, "post_bind", ask, node) for it in held.parties))

    def _take_step(self, held: _Withheld, ask: Ask, node: Node) -> None:
        hook, party = held.steps[0]
        if hook == "permit":
            # Before the call, since the plugin may answer from a thread that it starts there.
            held.undecided.add(party.stage.context)
        reply = self._engine.lend(partial(party.call, hook, ask, node))
        held.steps.popleft()
        if isinstance(reply, Wait):
            until = round(self._engine.now() + reply.seconds, _CLOCK_DIGITS)
            held.waits.append(_Waiting(until, next(self._serials), held, party, reply.reason))
            heapq.heappush(self._timeouts, held.waits[-1])
            return
        held.undecided.discard(party.stage.context)
        if isinstance(reply, str):
            held.refusal = reply
        elif hook == "bind" and reply is None:
            held.steps = deque(step for step in held.steps if step[0] != "bind")

    # Timeouts

    def _next_timeout(self) -> _Waiting | None:
        while self._timeouts and not self._timeouts[0].is_open:
            heapq.heappop(self._timeouts)
        return self._timeouts[0] if self._timeouts else None

    def _steps_to(self, end: float) -> Iterator[Callable[[], None]]:
        """Stop at each timeout, so that one long step of the clock does what many short ones do."""
        while (wait := self._next_timeout()) and wait.until <= end:
            yield partial(self._engine.advance, max(0.0, wait.until - self._engine.now()))
            yield self.collect
            if wait.is_open:
                reason = wait.held.refusal or f"{wait.party.stage.name} gave no permit in time"
                yield partial(self._undo, wait.held, reason)
        yield partial(self._engine.advance, max(0.0, end - self._engine.now()))
