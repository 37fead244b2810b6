import json
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from moorage import InputError
from moorage.compare import compare, dispatch

# Dask serves HTTP even without a dashboard, on every interface unless it is told otherwise.
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")

HELD = """
    import os, time
    from pathlib import Path
    from moorage import Plugin

    class Held(Plugin):
        def setup(self, context):
            signals = Path({signals!r})
            (signals / str(os.getpid())).touch()
            while context.seed >= 2 and not (signals / "go").exists():
                (signals / f"holding-{{os.getpid()}}").touch()
                time.sleep(0.05)
"""


@pytest.fixture
def cluster(tmp_path_factory, eventually):
    """A scheduler and two workers, each a process of its own."""
    folder, processes = tmp_path_factory.mktemp("dask"), []

    def start(*arguments):
        line = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", "scheduler.json", *LOOPBACK]
        processes.append(subprocess.Popen(line, cwd=folder, stdout=log, stderr=log))
        return processes[-1]

    with (folder / "log").open("w") as log:
        try:
            scheduler = start("scheduler", "--port", "0")
            workers = [start("worker", "--no-nanny", "--nthreads", "1", "--local-directory", ".") for _ in range(2)]
            eventually(lambda: (folder / "log").read_text().count("Registered to") == 2)
            address = json.loads((folder / "scheduler.json").read_text())["address"]
            yield SimpleNamespace(address=address, scheduler=scheduler, workers=workers)
        finally:
            for process in processes:
                process.kill()
                process.wait()


@pytest.fixture
def held(write, tmp_path):
    """A plugin whose runs from seed 2 on wait until the file `go` exists."""
    return write("mine/held.py", HELD.format(signals=str(tmp_path)))


def test_a_sweep_outlives_a_killed_worker_and_agrees_with_one_process(
    cluster, small, held, two_part_plugin, tmp_path, eventually
):
    options = {"plugins": [held, two_part_plugin], "fill": 130, "seeds": 6}
    (tmp_path / "go").touch()
    expected = compare(*small, **options)
    (tmp_path / "go").unlink()

    def remove_files(_done, _total):
        shutil.rmtree(held.parent, ignore_errors=True)

    with ThreadPoolExecutor(1) as background:
        sweep = background.submit(compare, *small, **options, dask=cluster.address, progress=remove_files)
        try:
            eventually(lambda: sweep.done() or all((tmp_path / f"holding-{it.pid}").exists() for it in cluster.workers))
            assert not sweep.done(), sweep.result()
            cluster.workers[0].kill()
            cluster.workers[0].wait()
        finally:
            (tmp_path / "go").touch()
        assert sweep.result() == expected
    assert not expected.failures


def test_the_command_keeps_its_runs_when_the_scheduler_is_lost(cluster, command, held, tmp_path, examples, eventually):
    options = ["--nodes", examples / "nodes.csv", "--workload", examples / "workload.csv", "--plugin", held]
    options += ["--resume", "kept", "--json"]
    assert command(*options, "--seeds", "2", "--dask", cluster.address).returncode == 0
    with ThreadPoolExecutor(1) as background:
        sweep = background.submit(command, *options, "--seeds", "4", "--dask", cluster.address)
        try:
            eventually(lambda: any(tmp_path.glob("holding-*")))
        finally:
            cluster.scheduler.kill()
    assert sweep.result().returncode == 1
    assert [run["error"] is None for run in json.loads(sweep.result().stdout)["runs"]] == [True, True, False, False]
    (tmp_path / "go").touch()
    assert command(*options, "--seeds", "4", "--workers", "1").returncode == 0


def test_a_scheduler_that_does_not_answer(small, monkeypatch):
    monkeypatch.setattr(dispatch, "CONNECT_SECONDS", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=r"cannot reach a Dask scheduler at 'tcp://127\.0\.0\.1"):
            compare(*small, dask=f"tcp://127.0.0.1:{closed.getsockname()[1]}")


def test_without_dask_the_message_names_the_extra(small, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match=r"moorage\[dask\]"):
        compare(*small, dask="unused")
