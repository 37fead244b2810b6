"""Equal preemptors share nodes' costs and failed plans. They must still choose a full scan's victims."""

from contextlib import suppress
from random import Random

import pytest

from moorage import NotFoundError, Scheduler


def queues(min_runtime):
    guarantees = {"a": {"cpu": 60}, "b": {"cpu": 28, "memory": 40}, "c": {}}
    properties = {"preemption.minruntime": f"{min_runtime}s"}
    return [{"name": it, "resources": {"guaranteed": guarantees[it]}, "properties": properties} for it in "abc"]


def play(config, seed, full_scan):
    """Most nodes stay as they are from one preemptor to the next, while budgets, gangs and queues' usage change."""
    rng, log, live = Random(seed), [], []
    scheduler = Scheduler({"queues": queues(rng.choice((0, 0, 150))), **config}, full_scan=full_scan)
    scheduler.add_nodes({"id": f"n{number}", "capacity": {"cpu": 16, "memory": 32}} for number in range(10))
    for number in range(110):
        is_filler, app = number < 50, f"j{number}"
        members = 2 if is_filler and rng.random() < 0.15 else 1
        scheduler.add_app(app, f"root.{rng.choice('bcc' if is_filler else 'aab')}", gang=2 if members > 1 else None)
        scheduler.ask_many(
            [f"{app}-{member}" for member in range(members)],
            app=app,
            resources={"cpu": rng.choice((2, 3, 6) if is_filler else (4, 4, 9)), "memory": 4},
            priority=rng.randrange(3) if is_filler else rng.choice((2, 5)),
            budgets=rng.sample("xyz", rng.randrange(2)),
            allow_preempt_self=True,
            allow_preempt_other=not is_filler,
        )
        live.append(app)
        if is_filler:
            log += scheduler.schedule()
            continue
        match rng.randrange(6):
            case 0 | 1:
                scheduler.set_budget(rng.choice("xyz"), rng.choice((None, 0, 0, 1, 2)))
            case 2:
                scheduler.remove_app(live.pop(rng.randrange(len(live))))
            case 3:
                with suppress(NotFoundError):  # It may have been evicted.
                    scheduler.update_ask(f"{rng.choice(live)}-0", priority=rng.randrange(6))
        scheduler.advance(rng.choice((0, 0, 31)))
        log += scheduler.schedule()
        scheduler.confirm()
        log += scheduler.schedule()
        scheduler.confirm()
    scheduler.audit()
    return log


@pytest.mark.parametrize("config", [{}, {"preemption": "priority"}, {"shares": "weighted"}], ids=str)
def test_a_series_of_preemptors_evicts_as_a_full_scan_does(config):
    evictions = 0
    for seed in range(12):
        decisions = play(config, seed, False)
        assert decisions == play(config, seed, True), f"seed {seed}"
        evictions += sum(getattr(each, "preemptor", None) is not None for each in decisions)
    assert evictions > 100
