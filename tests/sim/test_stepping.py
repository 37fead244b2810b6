import pytest

from moorage import InputError, Plugin, PluginError, Resources, sim

NODES = "1 x cpu=2"
SIZE = Resources({"cpu": 2})
JOBS = [sim.Job(name, SIZE, arrival=arrival, duration=10) for name, arrival in (("a", 5), ("b", 7), ("c", 8))]


def test_each_step_is_one_instant_and_the_result_is_that_of_a_whole_run():
    simulation, seen = sim.Simulation(NODES, JOBS, policy="fcfs"), []
    while simulation.step():
        seen.append((simulation.now, "".join(simulation.active), simulation.next_time))
    assert seen == [(5, "a", 7), (7, "ab", 8), (8, "abc", 15), (15, "bc", 25), (25, "c", 35), (35, "", None)]
    assert simulation.result() == sim.simulate(NODES, JOBS, policy="fcfs")


def test_a_run_that_is_ended_early_reports_up_to_then():
    simulation = sim.Simulation(NODES, JOBS, policy="fcfs")
    simulation.run(until=19)
    assert (simulation.now, simulation.scheduler.now, [ask.key for ask in simulation.scheduler.pending()]) == (
        19,
        19,
        ["c"],
    )
    with pytest.raises(InputError, match="expected a time from 19"):
        simulation.run(until=18)
    result = simulation.result()
    assert [(job.outcome, job.attained) for job in result.jobs] == [("completed", 10), ("running", 4), ("waiting", 0)]
    assert (result.seconds, result.utilisation_percent, simulation.step()) == (14, {"cpu": 100}, False)


def test_a_change_between_steps_takes_effect():
    simulation = sim.Simulation(NODES, JOBS)
    simulation.run(until=9)
    simulation.scheduler.update_ask("c", priority=1)
    simulation.schedule()
    simulation.run()
    assert [job.start for job in simulation.result().jobs] == [5, 25, 15]


def test_a_run_goes_on_after_a_plugins_fault_with_what_was_decided_before_it():
    class FailsOnce(Plugin):
        failed = False

        def filter(self, ask, node):
            if ask.key == "second" and not self.failed:
                self.failed = True
                raise ValueError

    jobs = [sim.Job(name, Resources({"cpu": 1}), duration=10) for name in ("first", "second")]
    simulation = sim.Simulation(NODES, jobs, plugins=[FailsOnce])
    with pytest.raises(PluginError):
        simulation.run()
    simulation.run()
    assert [job.end for job in simulation.result().jobs] == [10, 11]  # the second backs off for 1 s
