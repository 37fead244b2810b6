"""The HTTP server: health, readiness, Prometheus metrics, the ledger and the live page."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from moorage.errors import InputError
from moorage.kube.live.logs import log
from moorage.kube.live.page import LivePage
from moorage.kube.live.threads import SchedulingThread
from moorage.scheduler import Scheduler

LOOPBACK = "127.0.0.1"
HANG_SECONDS = 10.0
QUEUE_METRICS_SECONDS = 1.0

_LOOPBACKS = (LOOPBACK, "::1")
_LOCAL_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)


class Monitor:
    """The pages may be served from any thread. They read the scheduler in the scheduling thread."""

    def __init__(self, *, is_page_public: bool = False) -> None:
        self.page = LivePage()
        self._is_page_public = is_page_public
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.binds = Counter("moorage_binds", "Binds, by how they ended.", ["result"], registry=registry)
        self.evictions = Counter("moorage_evictions", "Pods deleted to make room.", registry=registry)
        self.faults = Counter("moorage_faults", "Unreadable objects and faults of plugins.", registry=registry)
        self.reloads = Counter("moorage_reloads", "Changes of the configuration.", ["result"], registry=registry)
        self.requests = Counter("moorage_api_requests", "Code 0 is no answer.", ["method", "code"], registry=registry)
        self.shadow = Counter("moorage_shadow_decisions", "Judged by a shadow.", ["verdict"], registry=registry)
        self.leader = Gauge("moorage_leader", "1 while this replica schedules.", registry=registry)
        self.pending = Gauge("moorage_pending_pods", "Pods of this scheduler without a node.", registry=registry)
        self.cycle = Histogram("moorage_cycle_seconds", "One slice of a cycle.", buckets=_SECONDS, registry=registry)
        self.bind = Histogram("moorage_bind_seconds", "From decision to bind.", buckets=_SECONDS, registry=registry)
        self._queues = Gauge(
            "moorage_queue_resources", "In cores and base units.", ["queue", "state", "resource"], registry=registry
        )
        self.why_not_ready: Callable[[], str | None] = lambda: "starting"
        """Why this replica is not ready, if it is not."""
        self.scheduler: Scheduler | None = None
        self._scheduling: SchedulingThread

    @asynccontextmanager
    async def serving(self, address: str, scheduling: SchedulingThread | None = None) -> AsyncIterator[None]:
        """`address` is `HOST:PORT`, or a port on loopback. By default this thread is the scheduling thread."""
        self._scheduling = scheduling or SchedulingThread()
        host, _, port = address.rpartition(":")
        if not port.isdecimal() or int(port) > 65535:
            raise InputError(f"--listen takes PORT or HOST:PORT, not {address!r}")
        app = web.Application()
        pages = {
            "/": self._page,
            "/healthz": self._health,
            "/readyz": self._readiness,
            "/metrics": self._metrics,
            "/ledger": self._ledger,
        }
        app.add_routes(web.get(path, page) for path, page in pages.items())
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            try:
                # With no host there is a socket for IPv4 and one for IPv6, as far as the machine has them.
                await web.TCPSite(runner, None if host == "*" else host.strip("[]") or LOOPBACK, int(port)).start()
            except (OSError, UnicodeError) as error:
                raise InputError(f"cannot listen on {address!r}: {error}") from None
            log("info", "listening", host=runner.addresses[0][0], port=runner.addresses[0][1])
            yield
        finally:
            await runner.cleanup()

    async def _health(self, _request: web.Request) -> web.Response:
        return _verdict(await self._why_unhealthy())

    async def _readiness(self, _request: web.Request) -> web.Response:
        return _verdict(await self._why_unhealthy() or self.why_not_ready())

    async def _why_unhealthy(self) -> str | None:
        is_alive = await self._scheduling.makes_progress(HANG_SECONDS)
        return None if is_alive else f"scheduling has made no progress for {HANG_SECONDS:g} s"

    async def _metrics(self, _request: web.Request) -> web.Response:
        """During a long attempt, the queues keep their last figures."""
        with suppress(TimeoutError):
            amounts = await asyncio.wait_for(self._scheduling.call(self._read_queues), QUEUE_METRICS_SECONDS)
            self._queues.clear()
            for labels, amount in amounts.items():
                self._queues.labels(*labels).set(amount)
        return web.Response(body=generate_latest(self.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    def _read_queues(self) -> dict[tuple[str, str, str], float]:
        return {
            (queue.path, state, resource): amount
            for queue in (self.scheduler.queues() if self.scheduler else ())
            for state in ("allocated", "pending", "guaranteed", "max")
            for resource, amount in getattr(queue, state).items()
        }

    async def _page(self, request: web.Request) -> web.Response:
        # A web site can make its own name resolve to loopback, and then read the page through a visitor's browser.
        is_local = request.remote in _LOOPBACKS and _LOCAL_HOST.fullmatch(request.host)
        if not (is_local or self._is_page_public):
            raise web.HTTPForbidden(text="without --public-page, the page is served on localhost only\n")
        return await self.page.serve(request, self._scheduling)

    async def _ledger(self, request: web.Request) -> web.Response:
        """Each node's free room and pods, as the engine has them. Loopback only, because it names every pod."""
        if request.remote not in _LOOPBACKS:
            raise web.HTTPForbidden(text="the ledger is served on loopback only\n")
        if (nodes := await self._scheduling.call(self._read_nodes)) is None:
            raise web.HTTPServiceUnavailable(text="this replica is not scheduling\n")
        return web.json_response({"version": 1, "nodes": nodes})

    def _read_nodes(self) -> dict[str, object] | None:
        if self.scheduler is None:
            return None
        self.scheduler.audit()
        return {
            node.id: {
                "free": dict(node.free.items()),
                "pods": {ask.key: {"state": ask.state, "devices": ask.devices} for ask in node.allocations},
            }
            for node in self.scheduler.nodes()
        }


def _verdict(problem: str | None) -> web.Response:
    return web.Response(text=f"{problem or 'ok'}\n", status=503 if problem else 200)
