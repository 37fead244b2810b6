"""A loopback proxy in front of the real API server, which fails in the ways that a test asks for."""

import asyncio
import ssl
import threading
from contextlib import suppress
from typing import NamedTuple

import aiohttp
from aiohttp import web

from benches.peers.control_plane import HOST

LOSE_ANSWER = "forward the request, then break the connection"
EXPIRE = {"resourceVersion": "1"}
"""One that the server has forgotten."""


class Seen(NamedTuple):
    method: str
    path: str
    query: dict
    body: bytes
    token: str

    @property
    def is_watch(self):
        return "watch" in self.query

    @property
    def binds(self):
        """The name of the pod, if this is a bind."""
        return self.path.split("/")[-2] if self.path.endswith("/binding") else None


class Proxy:
    """`rule(seen)` may block. It returns None, a status to answer with, changes to the query, or `LOSE_ANSWER`."""

    def __init__(self, plane):
        self.rule = lambda seen: None
        self.seen = []
        self._plane = plane
        self._watches = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)

    def __enter__(self):
        self._thread.start()
        self._call(self._start())
        return self

    def __exit__(self, *_error):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def drop_watches(self):
        self._loop.call_soon_threadsafe(lambda: [transport.abort() for transport in list(self._watches)])

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self):
        trusted = ssl.create_default_context(cafile=self._plane.ca_file)
        connector = aiohttp.TCPConnector(ssl=trusted, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        own = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        own.load_cert_chain(self._plane.ca_file, self._plane.ca_file.with_suffix(".key"))
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, HOST, 0, ssl_context=own).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"https://{HOST}:{self.port}"

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()
        await self._loop.shutdown_default_executor()
        await asyncio.sleep(0.05)  # TLS connections take a moment to close.

    async def _handle(self, request):
        token = request.headers["Authorization"].removeprefix("Bearer ")
        seen = Seen(request.method, request.path, dict(request.query), await request.read(), token)
        self.seen.append(seen)
        action = await asyncio.to_thread(self.rule, seen)
        if isinstance(action, int):
            headers = {"Retry-After": "1"} if action == 429 else {}
            return web.json_response({"kind": "Status", "message": "injected"}, status=action, headers=headers)
        query = seen.query | (action if isinstance(action, dict) else {})
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type", "Accept")}
        transport, response = request.transport, web.StreamResponse()
        with suppress(aiohttp.ClientError, ConnectionError):
            url = self._plane.url + request.rel_url.raw_path
            async with self._session.request(seen.method, url, params=query, data=seen.body, headers=headers) as answer:
                if action != LOSE_ANSWER:
                    await self._relay(request, answer, response, seen.is_watch)
                    return response
        if transport is not None:
            transport.abort()
        return response

    async def _relay(self, request, answer, response, is_watch):
        transport = request.transport
        self._watches |= {transport} if is_watch and transport else set()
        try:
            response.set_status(answer.status)
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
            await response.write_eof()
        finally:
            self._watches.discard(transport)
