from collections import Counter
from random import Random

import pytest

from moorage import Gpu, InputError, Plugin, Resources
from moorage.sim import Job, Machine, generate_nodes, generate_workload, simulate
from moorage.sim.model import demand_milli
from moorage.sim.runners.fill import draw_jobs

CORE = Resources({"cpu": 1})


def _demand(jobs):
    return sum(demand_milli(job.gpu) for job in jobs)


def test_a_short_list_is_shuffled_whole_and_then_topped_up():
    workload = generate_workload(jobs=50)
    target = 3 * _demand(workload)
    jobs = draw_jobs(workload, target, Random(1))
    assert jobs[:50] != workload
    assert Counter(job.name for job in jobs[:50]) == Counter(job.name for job in workload)
    assert len({job.name for job in jobs}) == len(jobs)
    assert target - 1000 < _demand(jobs) < target + 8000


def test_topping_up_compares_the_share_of_one_device():
    workload = [Job("eight", CORE, Gpu(8, 1.0))]
    assert len(draw_jobs(workload, 8999, Random(0))) == 1
    assert len(draw_jobs(workload, 9000, Random(0))) == 2


def test_a_long_list_is_thinned_until_it_is_within_the_target():
    workload = [Job(f"job-{number}", CORE, Gpu(1, 0.5)) for number in range(100)]
    assert len(draw_jobs(workload, 10_200, Random(0))) == 20


def test_a_job_that_does_not_fit_is_dropped_for_good(run):
    result, starts = run("name,cpu,gpu,arrival,duration\na,1,0.6,5,1\n", fill=150)
    assert (result.submitted, result.placed, result.unplaced, result.never_fit) == (5, 2, 3, 0)
    assert list(starts.values()) == [[0], [0]]
    assert result.gpu_allocation_percent == 60
    assert result.fragmentation_percent == 40
    assert result.utilisation_percent == {"cpu": 25}
    assert result.allocation_by_arrived_percent == {30: 30, 60: 60, 90: 60, 120: 60, 150: 60}


def test_ties_go_to_one_random_order_of_the_nodes():
    class Spy(Plugin):
        def reserve(self, ask, node):
            chosen.append(node.id)

    machines = [Machine(f"node-{number}", Resources({"cpu": 8}), 2) for number in range(10)]
    orders = set()
    for seed in range(3):
        chosen = []
        simulate(machines, [Job("a", CORE, Gpu(1, 1.0))], fill=100, seed=seed, plugins=[Spy()])
        assert len(chosen) == 20
        assert chosen[::2] == chosen[1::2]
        orders.add(tuple(chosen))
    assert len(orders) == 3


def test_plugins_see_the_original_list():
    class Spy(Plugin):
        def setup(self, context):
            self.expected = list(context.workload)

    spy, workload = Spy(), generate_workload(jobs=20)
    assert simulate(generate_nodes(), workload, fill=50, plugins=[spy]).submitted > 20
    assert spy.expected == workload


@pytest.mark.parametrize(
    ("nodes", "workload", "fill", "words"),
    [
        ("name,cpu\nn,1\n", "name,gpu\na,1\n", 100, "no node has one"),
        ("name,gpu\nn,1\n", "name,cpu\na,1\n", 100, "no job asks for one"),
        ("name,gpu\nn,1\n", "name,gpu\na,1\n", float("nan"), "fill is nan"),
        ("name,gpu\nn,1\n", "name,gpu\na,1\n", 0, "fill is 0"),
        ("name,gpu\n" + "".join(f"n{n},64\n" for n in range(99)), "name,gpu\na,0.001\n", 100, "the limit is"),
    ],
    ids=["no GPUs", "no demand", "nan", "zero", "too many"],
)
def test_a_fill_that_cannot_be_reached_is_refused(run, nodes, workload, fill, words):
    with pytest.raises(InputError, match=words):
        run(workload, nodes, fill=fill)
