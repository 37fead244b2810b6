"""A job runner for two teams that share four slots on this machine.

Research borrows all four. When a job of production's arrives, one of research's is stopped and run again later.

    python examples/job_runner.py
"""

from __future__ import annotations

import asyncio
import itertools
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from moorage import Decision, ResourceManager, Scheduler
from moorage.driver import Driver

SLOTS = 4
GRACE_SECONDS = 5
TEAMS = {
    "production": {"guaranteed": {"slots": 2}, "max": {"slots": 3}},
    "research": {"guaranteed": {"slots": 2}},
}
CONFIG = {
    "preemption": "yunikorn",
    "queues": [
        {"name": team, "resources": quota, "properties": {"preemption.delay": "500ms"}} for team, quota in TEAMS.items()
    ],
}


class Lease:
    """One ask for a slot, as the coroutine that runs the job sees it."""

    def __init__(self) -> None:
        self.granted: asyncio.Future[None] = asyncio.Future()
        self.revoked: asyncio.Future[None] = asyncio.Future()


class JobRunner(ResourceManager):
    """Runs commands when the scheduler allows, inside `async with runner.driver`."""

    def __init__(self) -> None:
        self._leases: dict[str | None, Lease] = {}
        self.scheduler = Scheduler(CONFIG, manager=self)
        self.scheduler.add_node("localhost", {"slots": SLOTS})
        for team in TEAMS:
            self.scheduler.add_app(team, queue=f"root.{team}", user=team)
        self.driver = Driver(self.scheduler)

    def on_allocation(self, decision: Decision) -> None:
        if (lease := self._leases.get(decision.key)) and not lease.granted.done():
            lease.granted.set_result(None)

    def on_ask_rejected(self, decision: Decision) -> None:
        if (lease := self._leases.get(decision.key)) and not lease.granted.done():
            lease.granted.set_exception(ValueError(decision.reason))

    def on_release(self, decision: Decision) -> None:
        if decision.needs_confirm and (lease := self._leases.get(decision.key)):
            print(f"{decision.key} must stop: {decision.reason}")
            lease.revoked.set_result(None)

    async def run(self, team: str, name: str, command: Sequence[str]) -> int:
        """Run a command to its end, from the start again whenever it is preempted. Returns its exit status."""
        attempts = itertools.count(1)
        while (status := await self._attempt(team, f"{team}/{name}#{next(attempts)}", command)) is None:
            pass
        return status

    async def _attempt(self, team: str, key: str, command: Sequence[str]) -> int | None:
        if key in self._leases:
            raise ValueError(f"{key} is already queued or running")
        lease = self._leases[key] = Lease()
        try:
            await self.driver.call(
                self.scheduler.ask, key, team, {"slots": 1}, allow_preempt_self=True, allow_preempt_other=True
            )
            await lease.granted
            return await self._execute(key, command, lease.revoked)
        finally:
            del self._leases[key]
            # Only now that the process is gone may its slot go to another job.
            if lease.revoked.done():
                await self.driver.call(self.scheduler.confirm, key)
            else:
                await self.driver.call(self.scheduler.release, team, key)

    async def _execute(self, key: str, command: Sequence[str], revoked: asyncio.Future[None]) -> int | None:
        process = await asyncio.create_subprocess_exec(*command)
        print(f"{key} started")
        exited: asyncio.Future[Any] = asyncio.ensure_future(process.wait())
        try:
            await asyncio.wait([exited, revoked], return_when=asyncio.FIRST_COMPLETED)
            status = process.returncode
        finally:
            for stop in (process.terminate, process.kill):
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        stop()
                    await asyncio.wait([exited], timeout=GRACE_SECONDS)
        print(f"{key} stopped" if status is None else f"{key} exited with {status}")
        return status


async def main() -> None:
    def work(seconds: float) -> list[str]:
        return [sys.executable, "-c", f"import time; time.sleep({seconds})"]

    runner = JobRunner()
    async with runner.driver, asyncio.TaskGroup() as jobs:
        for number in range(SLOTS):
            jobs.create_task(runner.run("research", f"trial-{number}", work(2)))
        await asyncio.sleep(0.2)
        jobs.create_task(runner.run("production", "report", work(0.2)))


if __name__ == "__main__":
    asyncio.run(main())
