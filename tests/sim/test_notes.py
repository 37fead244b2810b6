"""Timers however distant, and what a run says about mechanisms, hooks and queues."""

import pytest

from moorage import Plugin, Wait
from moorage.sim.runners import timers

HOUR = 3600


def test_a_minimum_runtime_of_hours_is_waited_for(run):
    queues = [{"name": "default", "properties": {"preemption.minruntime": "2h"}}]
    rows = "name,cpu,arrival,duration,priority,allow_preempt_other\nlong,8,0,864000,0,\nurgent,8,10,60,9,true\n"
    result, starts = run(rows, config={"preemption": "priority", "queues": queues})
    assert starts == {"long": [0, 2 * HOUR + 60], "urgent": [2 * HOUR]}
    assert (result.mechanisms["preemptions"], result.notes) == (1, [])


def test_a_wait_of_hours_runs_out(run):
    class Slow(Plugin):
        asked = False

        def permit(self, ask, node):
            asked, self.asked = self.asked, True
            return None if asked else Wait(8 * HOUR)

    assert run("name,cpu,duration\na,1,10\n", plugins=[Slow])[1] == {"a": [8 * HOUR + 1]}  # after a backoff of 1 s


def test_a_plan_is_woken_after_a_month(run):
    class Patient(Plugin):
        exclusive = True

        def plan(self, cycle):
            if cycle.now < 720 * HOUR:
                cycle.wake_at(720 * HOUR)
            elif cycle.pending():
                cycle.start(cycle.pending()[0])

    assert run("name,cpu,duration\na,1,10\n", plugins=[Patient])[1] == {"a": [720 * HOUR]}


def test_timers_that_recur_for_ever_end_the_run_with_a_note(run, monkeypatch):
    class Idle(Plugin):
        exclusive = True

        def plan(self, cycle):
            cycle.wake_at(cycle.now + HOUR)

    monkeypatch.setattr(timers, "FIRINGS_AT_THE_END", 20)
    result, _ = run("name,cpu,duration\na,1,10\n", plugins=[Idle])
    assert (result.unplaced, result.seconds) == (1, 0)
    assert result.wait_reasons == {"It fits, but the plan has not started it": 1}
    assert "Timers kept firing" in result.notes[0]


def test_a_run_says_that_a_hold_overruled_the_order_of_a_plugin(run, command, write):
    # The gang gets a hold after a minute. "short" ends before the hold is needed, and "long" would not.
    rows = "name,cpu,members,arrival,duration\nfirst,4,1,0,1000\nwide,4,2,1,10\nlong,4,1,100,2000\nshort,4,1,200,10\n"
    result, starts = run(rows, policy="best-fit")
    assert (starts["short"], starts["wide/0"], starts["long"]) == ([200], [1000], [1010])
    assert result.mechanisms == {"holds": 2, "backfills": 1}  # "long" gets the second once the gang has started
    assert "2 holds, 1 backfill" in command("--nodes", "1 x cpu=8", "--workload", write(rows)).stdout
    assert run(rows, policy="easy")[0].mechanisms == {}


class Orders(Plugin):
    def order_ask(self, ask):
        return ask.duration


class Scores(Plugin):
    def score(self, ask, node):
        return 0


@pytest.mark.parametrize(
    ("plugin", "nodes", "note"),
    [
        (Orders, 2, "Orders.order_ask has no effect on the order of jobs"),
        (Scores, 1, "Scores.score has no effect here: there is only one node."),
        (Scores, 2, None),
    ],
)
def test_a_hook_that_can_have_no_effect_is_named(run, plugin, nodes, note):
    notes = run("name,cpu,duration\na,1,10\n", f"name,cpu,count\nn,8,{nodes}\n", plugins=[plugin])[0].notes
    assert [each[: len(note or "")] for each in notes] == ([note] if note else [])


def test_an_exclusive_plan_leaves_order_hooks_idle(run):
    class ByApp(Plugin):
        def order_app(self, app):
            return 0

    assert run("name,cpu,duration\na,1,10\n", plugins=[ByApp])[0].notes == []
    [note] = run("name,cpu,duration\na,1,10\n", plugins=[ByApp], policy="fcfs")[0].notes
    assert note.startswith("ByApp.order_app has no effect")


def test_queues_without_a_configuration_are_the_problem_of_the_run(run):
    rows = "name,cpu,queue,duration\na,1,ml,10\nb,1,default,10\n"
    assert "not configured ('ml'), so 1 job cannot run. Give --config" in run(rows)[0].problem
    assert run(rows, config={"queues": [{"name": "ml"}, {"name": "default"}]})[0].problem is None
