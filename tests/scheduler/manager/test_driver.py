"""The scheduler on the real clock. Tests wait for what should happen, and never for how long it takes."""

import asyncio
import threading

import pytest

from moorage import CallbackError, DuplicateError, InputError, Plugin, PluginError, ResourceManager
from moorage.driver import Driver
from tests.scheduler.manager.helpers import ONE, cluster

NEVER = 3600


class Inbox(ResourceManager):
    def __init__(self):
        self.decisions = asyncio.Queue()
        self.threads = set()

    def on_allocation(self, decision):
        self.threads.add(threading.get_ident())
        self.decisions.put_nowait(decision)

    on_release = on_allocation

    async def keys(self, count):
        return [(await self.decisions.get()).key for _ in range(count)]


def drive(test, manager=None, interval=NEVER, driver_options=None, **options):
    """Run `test(driver, scheduler, manager)` inside a driver."""
    manager = manager or Inbox()
    scheduler = cluster(manager=manager, **options)

    async def main():
        async with asyncio.timeout(60), Driver(scheduler, interval=interval, **driver_options or {}) as driver:
            return await test(driver, scheduler, manager)

    result = asyncio.run(main())
    scheduler.audit()
    return result


def test_threads_feed_it_and_callbacks_stay_in_the_loops_thread():
    async def test(driver, scheduler, manager):
        def feed(name):
            futures = [driver.submit(scheduler.ask, f"{name}{number}", "a", ONE) for number in range(200)]
            return [future.result() for future in futures]

        await asyncio.gather(*(asyncio.to_thread(feed, name) for name in "wxyz"))
        return await manager.keys(800), manager.threads

    keys, threads = drive(test, cpus=[800])
    for name in "wxyz":
        assert [key for key in keys if key[0] == name] == [f"{name}{number}" for number in range(200)]
    assert threads == {threading.get_ident()}


def test_results_and_errors_reach_whoever_submitted():
    async def test(driver, scheduler, manager):
        with pytest.raises(DuplicateError):
            await driver.call(scheduler.add_node, "n1", ONE)
        with pytest.raises(InputError):
            await asyncio.to_thread(lambda: driver.submit(scheduler.ask, "k", "a", {"cpu": "lots"}).result())
        await driver.call(scheduler.ask, "k", "a", ONE)
        return await manager.keys(1), (await driver.call(scheduler.node, "n1")).allocated

    assert drive(test) == (["k"], ONE)


def test_timers_fire_unprompted_and_never_early():
    async def test(driver, scheduler, manager):
        started = asyncio.get_running_loop().time()
        await driver.call(scheduler.add_app, "gang", "root.a", placeholder_ask={"cpu": 2}, placeholder_timeout=0.05)
        await driver.call(scheduler.ask, "held", "gang", ONE, task_group="g", placeholder=True)
        held, released = await manager.decisions.get(), await manager.decisions.get()
        return released.termination, released.time - held.time, asyncio.get_running_loop().time() - started

    termination, on_its_clock, really = drive(test)
    assert (termination, on_its_clock) == ("TIMEOUT", pytest.approx(0.05))
    assert really > 0.049


def test_what_a_callback_changes_is_scheduled():
    class Relay(Inbox):
        def on_allocation(self, decision):
            super().on_allocation(decision)
            self.scheduler.release("a", decision.key)

    async def test(driver, scheduler, manager):
        await driver.call(scheduler.ask_many, ["k1", "k2"], app="a", resources=ONE)
        return await manager.keys(4)

    assert drive(test, Relay(), cpus=[1]) == ["k1", "k1", "k2", "k2"]


def test_a_predicate_that_changes_its_mind_is_asked_again():
    class Gate(Inbox):
        closed = "closed"

        def predicate(self, ask, node):
            return self.closed

    async def test(driver, scheduler, manager):
        await driver.call(scheduler.ask, "k", "a", ONE)
        assert manager.decisions.empty()
        manager.closed = None
        return await manager.keys(1)

    assert drive(test, Gate(), interval=0.01) == ["k"]


class Allergic(Plugin):
    def filter(self, ask, node):
        if ask.key == "fault":
            raise KeyError("zone")


class Flaky(Inbox):
    def on_allocation(self, decision):
        super().on_allocation(decision)
        if decision.key == "raises":
            raise OSError("disk full")


async def ask_for_trouble(driver, scheduler, manager):
    await driver.call(scheduler.ask_many, ["before", "fault", "raises"], app="a", resources=ONE)
    keys = await manager.keys(2)
    await driver.call(scheduler.ask, "later", "a", ONE)
    return keys + await manager.keys(1)


def test_a_fault_or_a_raising_callback_is_reported_and_does_not_stop_it():
    errors = []
    keys = drive(ask_for_trouble, Flaky(), plugins=[Allergic()], driver_options={"on_error": errors.append})
    assert keys == ["before", "raises", "later"]
    assert [type(error) for error in errors[:2]] == [PluginError, CallbackError]


def test_errors_are_logged_by_default(caplog):
    drive(ask_for_trouble, Flaky(), plugins=[Allergic()])
    assert "Allergic.filter failed for ask 'fault'" in caplog.text
    assert "OSError: disk full" in caplog.text


def test_an_error_handler_that_raises_does_not_stop_it():
    options = {"on_error": lambda error: 1 / 0}
    assert drive(ask_for_trouble, Flaky(), plugins=[Allergic()], driver_options=options)[-1] == "later"


def test_leaving_runs_what_was_submitted_and_not_what_was_cancelled():
    async def test(driver, scheduler, manager):
        assert driver.submit(scheduler.ask, "cancelled", "a", ONE).cancel()
        return driver, scheduler, driver.submit(scheduler.ask, "k", "a", ONE)

    driver, scheduler, future = drive(test)
    assert future.result(timeout=0) is None
    assert [each.key for each in scheduler.node("n1").allocations] == ["k"]
    with pytest.raises(RuntimeError, match="not running"):
        driver.submit(scheduler.nodes)


def test_no_thread_is_left_waiting_by_a_shutdown():
    futures, feeding = [], threading.Event()

    def feed(driver, scheduler):
        with pytest.raises(RuntimeError, match="not running"):  # noqa: PT012
            while True:
                futures.append(driver.submit(scheduler.nodes))
                futures[-1].result(timeout=30)
                feeding.set()

    async def main():
        scheduler = cluster()
        async with Driver(scheduler) as driver:
            feeders = asyncio.gather(*(asyncio.to_thread(feed, driver, scheduler) for _ in range(2)))
            await asyncio.to_thread(feeding.wait, 30)
        await feeders

    asyncio.run(main())
    assert futures
    assert all(future.done() for future in futures)


def test_the_clock_goes_on_from_where_it_stood_and_stops_with_the_driver():
    async def main():
        scheduler = cluster()
        scheduler.advance(1000)
        async with Driver(scheduler, interval=0.001):
            await asyncio.sleep(0.02)
        stopped = scheduler.now
        await asyncio.sleep(0.02)
        return stopped, scheduler.now

    stopped, later = asyncio.run(main())
    assert 1000.019 < stopped == later


@pytest.mark.parametrize("interval", [0, -1, float("nan"), float("inf")])
def test_a_bad_interval(interval):
    with pytest.raises(InputError, match="interval"):
        Driver(cluster(), interval=interval)


def test_an_async_function_is_refused_as_it_would_never_run():
    async def never(*_arguments):
        pass

    async def test(driver, scheduler, manager):
        with pytest.raises(InputError, match="is async"):
            await driver.call(never)
        with pytest.raises(InputError, match="on_error is async"):
            Driver(scheduler, on_error=never)

    drive(test)


def test_a_search_that_finds_nothing_does_not_hang_its_caller():
    async def test(driver, scheduler, manager):
        with pytest.raises(RuntimeError, match="StopIteration"):
            await driver.call(lambda: next(iter(scheduler.pending())))

    drive(test)


def test_slices_let_the_loop_run_and_leaving_finishes_the_cycle():
    async def test(driver, scheduler, manager):
        driver.submit(scheduler.ask_many, [f"k{number}" for number in range(50)], app="a", resources={"cpu": "1m"})
        await manager.keys(1)
        return manager, len(await driver.call(scheduler.pending))

    manager, pending = drive(test, driver_options={"slice_steps": 2})
    assert 0 < pending < 50
    assert manager.decisions.qsize() == 49


def test_a_bad_slice_is_named():
    with pytest.raises(InputError, match="slice_steps must be"):
        Driver(cluster(), slice_steps=0)
