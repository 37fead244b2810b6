"""examples/job_runner.py, with real processes on the real clock."""

import asyncio
import os
import subprocess
import sys

import pytest

from examples import job_runner

# Notes its process id, then waits until a file appears.
WAITER = """
import os, pathlib, sys, time
folder = pathlib.Path(sys.argv[1])
(folder / f"{os.getpid()}.pid").touch()
while not (folder / "go").exists():
    time.sleep(0.01)
"""


def alive(folder):
    def is_alive(pid):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return False
        return True

    return sum(is_alive(int(path.stem)) for path in folder.glob("*.pid"))


async def started(folder, count):
    while len(list(folder.glob("*.pid"))) < count:
        await asyncio.sleep(0.01)


def run(test):
    async def main():
        runner = job_runner.JobRunner()
        async with asyncio.timeout(60), runner.driver, asyncio.TaskGroup() as jobs:

            def start(team, name, *command):
                return jobs.create_task(runner.run(team, name, [sys.executable, "-c", *map(str, command)]))

            await test(runner, start)
        runner.scheduler.audit()
        assert (runner.scheduler.queue("root").allocated, runner.scheduler.pending()) == ({}, [])

    asyncio.run(main())


def test_production_preempts_research_whose_job_runs_again(tmp_path, capsys):
    async def test(runner, start):
        trials = [start("research", f"trial-{number}", WAITER, tmp_path) for number in range(4)]
        await started(tmp_path, 4)
        report = start("production", "report", WAITER, tmp_path)
        await started(tmp_path, 5)
        assert alive(tmp_path) == 4
        (tmp_path / "go").touch()
        assert await asyncio.gather(report, *trials) == [0] * 5

    run(test)
    assert (len(list(tmp_path.glob("*.pid"))), alive(tmp_path)) == (6, 0)
    assert capsys.readouterr().out.splitlines()[4:7] == [
        "research/trial-3#1 must stop: preempted for production/report#1",
        "research/trial-3#1 stopped",
        "production/report#1 started",
    ]


def test_a_team_is_held_to_its_max_and_cancelling_ends_its_processes(tmp_path):
    async def test(runner, start):
        jobs = [start("production", f"report-{number}", WAITER, tmp_path) for number in range(4)]
        await started(tmp_path, 3)
        [blocker] = await runner.driver.call(runner.scheduler.why_pending, "production/report-3#1")
        assert blocker.name == "root.production"
        for job in jobs:
            job.cancel()

    run(test)
    assert alive(tmp_path) == 0


def test_a_job_that_fails_frees_its_slot(tmp_path):
    async def test(runner, start):
        assert await start("research", "fails", "raise SystemExit(3)") == 3
        with pytest.raises(FileNotFoundError):
            await runner.run("research", "missing", [str(tmp_path / "missing")])
        with pytest.raises(ValueError, match="'sales' is unknown"):
            await runner.run("sales", "pitch", [sys.executable])

    run(test)


def test_it_runs_as_a_script():
    done = subprocess.run([sys.executable, job_runner.__file__], capture_output=True, text=True, timeout=60, check=True)
    assert done.stdout.count("exited with 0") == 5
    assert done.stderr == ""
