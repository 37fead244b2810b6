import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from moorage import InputError, Plugin, sim
from moorage.compare import compare

CRASHING = """
    import os
    from moorage import Plugin

    class Crash(Plugin):
        def setup(self, context):
            if context.seed == 1:
                os._exit(9)
"""
COUNTING = """
    from pathlib import Path
    from moorage import Plugin
    from helper import SCORE

    class Counting(Plugin):
        def setup(self, context):
            with Path(__file__).with_name("started").open("a") as file:
                file.write(f"{context.seed} ")

        def score(self, ask, node):
            return SCORE
"""


def test_one_process_many_and_threads_agree(small, two_part_plugin):
    options = {"policies": ["random"], "plugins": [two_part_plugin], "fill": 130, "seeds": 3}
    alone = compare(*small, **options)
    assert not alone.failures
    assert compare(*small, **options, workers=2) == alone
    with ThreadPoolExecutor(3) as threads:
        assert compare(*small, **options, executor=threads) == alone


@pytest.mark.parametrize("named_by", ["file", "module", "configuration"])
def test_a_worker_needs_none_of_the_users_files(small, two_part_plugin, write, monkeypatch, tmp_path, named_by):
    folder = two_part_plugin.parent
    options = {
        "file": {"plugins": [f"{two_part_plugin}:Rotate"]},
        "module": {"plugins": ["rotate:Rotate"]},
        "configuration": {"configs": [write("mine/moorage.yaml", "profiles: [{name: default, plugins: [rotate.py]}]")]},
    }[named_by]
    monkeypatch.chdir(folder)
    expected = compare(*small, **options, fill=130, seeds=2)
    assert not expected.failures

    def remove_files(_done, _total):
        monkeypatch.chdir(tmp_path)
        shutil.rmtree(folder, ignore_errors=True)

    assert compare(*small, **options, fill=130, seeds=2, progress=remove_files) == expected


def test_each_run_gets_its_own_copy_of_an_instance(small):
    class Once(Plugin):
        used = False

        def setup(self, context):
            assert not self.used
            self.used = True

    assert not compare(*small, plugins=[Once()], fill=50, seeds=2).failures


def test_a_crash_costs_only_its_own_run(small, write):
    comparison = compare(*small, plugins=[write("crash.py", CRASHING)], fill=130, seeds=5, workers=2)
    assert [(run.seed, run.error[:23]) for run in comparison.failures] == [(1, "the worker process died")]
    assert {figure.value.runs for figure in comparison.summary} == {4}


@pytest.fixture
def resuming(small, write, tmp_path):
    """Runs a sweep that is kept in one folder. Returns the comparison, and the seeds that had to be run."""
    write("helper.py", "SCORE = 1")
    plugin = write("counting.py", COUNTING)

    def resuming(jobs=small[1], **options):
        started = write("started", "")
        options = {"fill": 130, "seeds": 4, "resume": tmp_path / "kept", **options}
        return compare(small[0], jobs, policies=["fgd"], plugins=[plugin], **options), started.read_text().split()

    return resuming


def test_an_interrupted_sweep_goes_on_where_it_stopped(resuming):
    def interrupt(done, _total):
        if done == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        resuming(progress=interrupt)
    resumed, started = resuming()
    assert started == ["2", "3"]
    assert resumed == resuming(resume=None)[0]
    assert resuming(seeds=5)[1] == ["4"]


def test_a_changed_input_is_run_again(resuming, write, small):
    every = resuming()[1]
    assert resuming()[1] == []
    assert resuming(fill=120)[1] == every
    assert resuming(configs=[{"reservations": "none"}])[1] == every
    first = small[1][0]
    assert resuming([sim.Job(first.name, first.resources + {"cpu": "1m"}, first.gpu), *small[1][1:]])[1] == every
    write("helper.py", "SCORE = 20")
    assert resuming()[1] == every


def test_a_damaged_run_is_made_again(resuming, tmp_path):
    whole, every = resuming()
    for path in (tmp_path / "kept").iterdir():
        path.write_bytes(path.read_bytes()[:100])
    assert resuming() == (whole, every)


def test_a_run_of_a_newer_format_is_refused_and_kept(resuming, tmp_path):
    resuming(seeds=1)
    kept = next((tmp_path / "kept").iterdir())
    kept.write_text(newer := '{"version": 2, "outcome": []}')
    with pytest.raises(InputError, match="this moorage reads version 1, not 2"):
        resuming(seeds=1)
    assert kept.read_text() == newer


def test_resuming_refuses_a_plugin_that_is_an_object(small, tmp_path):
    with pytest.raises(InputError, match="give plugins as files"):
        compare(*small, plugins=[Plugin()], resume=tmp_path)
