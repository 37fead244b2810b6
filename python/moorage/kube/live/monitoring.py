"""Health, readiness and Prometheus metrics."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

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
from moorage.scheduler import Scheduler

LOOPBACK = "127.0.0.1"

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)


class Monitor:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.binds = Counter("moorage_binds", "Binds, by how they ended.", ["result"], registry=registry)
        self.evictions = Counter("moorage_evictions", "Pods deleted to make room.", registry=registry)
        self.faults = Counter("moorage_faults", "Unreadable objects and faults of plugins.", registry=registry)
        self.reloads = Counter("moorage_reloads", "Changes of the configuration.", ["result"], registry=registry)
        self.requests = Counter("moorage_api_requests", "Code 0 is no answer.", ["method", "code"], registry=registry)
        self.leader = Gauge("moorage_leader", "1 while this replica schedules.", registry=registry)
        self.pending = Gauge("moorage_pending_pods", "Pods of this scheduler without a node.", registry=registry)
        self.cycle = Histogram("moorage_cycle_seconds", "One round of deciding.", buckets=_SECONDS, registry=registry)
        self.bind = Histogram("moorage_bind_seconds", "From decision to bind.", buckets=_SECONDS, registry=registry)
        self._queues = Gauge(
            "moorage_queue_resources", "In cores and base units.", ["queue", "state", "resource"], registry=registry
        )
        self.why_not_ready: Callable[[], str | None] = lambda: "starting"
        """Why this replica is not ready, if it is not."""
        self.scheduler: Scheduler | None = None

    @asynccontextmanager
    async def serving(self, address: str) -> AsyncIterator[None]:
        """`address` is `HOST:PORT`, or a port on loopback."""
        host, _, port = address.rpartition(":")
        if not port.isdecimal() or int(port) > 65535:
            raise InputError(f"--listen takes PORT or HOST:PORT, not {address!r}")
        app = web.Application()
        pages = {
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
                await web.TCPSite(runner, host.strip("[]") or LOOPBACK, int(port)).start()
            except (OSError, UnicodeError) as error:
                raise InputError(f"cannot listen on {address!r}: {error}") from None
            log("info", "listening", host=runner.addresses[0][0], port=runner.addresses[0][1])
            yield
        finally:
            await runner.cleanup()

    async def _health(self, _request: web.Request) -> web.Response:
        """This handler shares a thread with the scheduler, so the probe times out if a plugin hangs."""
        return web.Response(text="ok\n")

    async def _readiness(self, _request: web.Request) -> web.Response:
        problem = self.why_not_ready()
        return web.Response(text=f"{problem or 'ok'}\n", status=503 if problem else 200)

    async def _metrics(self, _request: web.Request) -> web.Response:
        self._queues.clear()
        for queue in self.scheduler.queues() if self.scheduler else ():
            for state in ("allocated", "pending", "guaranteed", "max"):
                for resource, amount in getattr(queue, state).items():
                    self._queues.labels(queue.path, state, resource).set(amount)
        return web.Response(body=generate_latest(self.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _ledger(self, request: web.Request) -> web.Response:
        """Each node's free room and pods, as the engine has them. Loopback only, because it names every pod."""
        if request.remote not in (LOOPBACK, "::1"):
            raise web.HTTPForbidden(text="the ledger is served on loopback only\n")
        if self.scheduler is None:
            raise web.HTTPServiceUnavailable(text="this replica is not scheduling\n")
        self.scheduler.audit()
        nodes = {
            node.id: {
                "free": dict(node.free.items()),
                "pods": {ask.key: {"state": ask.state, "devices": ask.devices} for ask in node.allocations},
            }
            for node in self.scheduler.nodes()
        }
        return web.json_response({"version": 1, "nodes": nodes})
