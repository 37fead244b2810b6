"""The built-in plans start every job when a plain simulator does."""

import ast
import inspect

import pytest

import moorage
from benches.peers import plain_simulator as plain
from moorage.loader.specs import find_plugins
from moorage.sim import simulate
from tests.plan.logs import SIZE, generated_log, run, times

BASELINES = ("fcfs", "sjf", "easy", "srtf", "tiresias")


@pytest.mark.parametrize("nodes", [f"1 x cpu={SIZE}", f"{SIZE} x cpu=1"])
@pytest.mark.parametrize("policy", ["fcfs", "sjf", "easy"])
def test_every_start_is_the_plain_simulators(policy, nodes):
    for seed in range(4):
        log = generated_log(seed)
        plain.POLICIES[policy](log, SIZE)
        assert times(run(log, nodes, policy=policy, full_scan=seed == 0)) == times(log), seed


@pytest.mark.parametrize("nodes", [f"1 x cpu=1 gpu={SIZE}", f"{SIZE} x cpu=1 gpu=1"])
@pytest.mark.parametrize(("policy", "arguments"), [("srtf", {}), ("tiresias", {"gpu_hours": 0.11})])
def test_every_start_and_end_under_preemption_is_the_plain_simulators(policy, arguments, nodes):
    for seed in range(4):
        log = generated_log(seed)
        plain.POLICIES[policy](log, SIZE, *arguments.values())
        assert sum(job.evictions for job in log) > 5
        assert times(run(log, nodes, policy=policy, arguments=arguments, on_evict="resume")) == times(log), seed


def test_srtf_evicts_no_more_than_it_must_from_a_pool():
    for seed in range(4):
        plain.srtf(log := generated_log(seed), SIZE)
        jobs = run(log, f"1 x cpu={SIZE}", policy="srtf", on_evict="resume")
        assert [job.evictions for job in jobs] == [job.evictions for job in log], seed


def test_an_swf_file_gives_the_plain_simulators_figures(tmp_path):
    rows = (
        f"{n} {it.arrival} 0 {it.duration} {it.size} -1 -1 {it.size} {it.estimate}"
        for n, it in enumerate(generated_log(9))
    )
    (path := tmp_path / "log.swf").write_text("".join(f"{row} -1 1 1 1 -1 1 1 -1 -1\n" for row in rows))
    jobs, expected = list(simulate(f"{SIZE} x cpu=1", path, policy="easy").jobs), plain.simulate(path, SIZE, "easy")
    assert sum(job.wait for job in jobs) / len(jobs) == pytest.approx(expected["mean_wait"])
    assert sum(job.bounded_slowdown for job in jobs) / len(jobs) == pytest.approx(expected["mean_bounded_slowdown"])


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_is_short_and_uses_only_the_public_api(name):
    [plugin] = find_plugins(name)
    source = inspect.getsource(inspect.getmodule(plugin))
    assert len(source.splitlines()) < 40
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("moorage"):
            assert {each.name for each in node.names} <= {*moorage.__all__, *moorage.plugins.__all__}
        if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            assert ast.unparse(node.value) == "self"


def test_easy_does_not_evict_a_gang_that_replaces_a_lost_member():
    scheduler = moorage.Scheduler(plugins=["easy"])
    scheduler.add_node("n", {"cpu": 6})
    scheduler.add_app("app"), scheduler.add_app("gang", gang=2)
    scheduler.ask("running", "app", {"cpu": 2}, node="n", duration=10)
    scheduler.ask("head", "app", {"cpu": 5})
    scheduler.ask("survivor", "gang", {"cpu": 1}, node="n", duration=100)
    scheduler.advance(1)
    scheduler.ask("replacement", "gang", {"cpu": 1}, duration=100)
    assert [(each.kind, each.key) for each in scheduler.schedule()] == [("allocation", "replacement")]
