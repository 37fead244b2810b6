import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from moorage import InputError
from moorage.compare import compare, dispatch
from tests.cli.in_process import moorage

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


class Cluster:
    """A scheduler and its workers, each a process of its own. Tests share those that are still alive."""

    def __init__(self, folders, eventually):
        self._folders, self._eventually = folders, eventually
        self.scheduler, self.workers = None, []

    def ensure(self, workers):
        if self.scheduler is None or self.scheduler.poll() is not None:
            self.stop()
            self._folder = self._folders.mktemp("dask")
            self.scheduler = self._start("scheduler", "--port", "0")
        self.workers = [each for each in self.workers if each.poll() is None]
        registered = self._registered() + max(0, workers - len(self.workers))
        while len(self.workers) < workers:
            self.workers.append(self._start("worker", "--no-nanny", "--nthreads", "1", "--local-directory", "."))
        self._eventually(lambda: self._registered() >= registered)
        self.address = json.loads((self._folder / "scheduler.json").read_text())["address"]

    def stop(self):
        for process in filter(None, [self.scheduler, *self.workers]):
            process.kill()
            process.wait()

    def _registered(self):
        return (self._folder / "log").read_text().count("Registered to")

    def _start(self, *arguments):
        line = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", "scheduler.json", *LOOPBACK]
        environment = os.environ | {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False"}
        with (self._folder / "log").open("a") as log:
            return subprocess.Popen(line, cwd=self._folder, env=environment, stdout=log, stderr=log)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, eventually):
    cluster = Cluster(tmp_path_factory, eventually)
    yield cluster
    cluster.stop()


@pytest.fixture
def held(write, tmp_path):
    """A plugin whose runs from seed 2 on wait until the file `go` exists."""
    return write("mine/held.py", HELD.format(signals=str(tmp_path)))


def test_a_sweep_outlives_a_killed_worker_and_agrees_with_one_process(
    cluster, small, held, two_part_plugin, tmp_path, eventually
):
    cluster.ensure(workers=2)
    options = {"plugins": [held, two_part_plugin], "fill": 130, "seeds": 4}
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
    options += ["--resume", tmp_path / "kept", "--json"]
    cluster.ensure(workers=1)
    assert moorage("compare", *options, "--seeds", "2", "--dask", cluster.address).returncode == 0
    with ThreadPoolExecutor(1) as background:
        sweep = background.submit(command, *options, "--seeds", "4", "--dask", cluster.address)
        try:
            eventually(lambda: any(tmp_path.glob("holding-*")))
        finally:
            cluster.scheduler.kill()
            cluster.scheduler.wait()
    assert sweep.result().returncode == 1
    assert [run["error"] is None for run in json.loads(sweep.result().stdout)["runs"]] == [True, True, False, False]
    (tmp_path / "go").touch()
    assert moorage("compare", *options, "--seeds", "4", "--workers", "1").returncode == 0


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
