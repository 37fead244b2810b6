"""Sends a small request on one of aiohttp's pooled connections, without `ClientSession.request`.

Building that call's request and response objects takes more CPU time than deciding a pod. aiohttp still connects,
tunnels through a proxy, verifies TLS, keeps the pool and parses the answer.
"""

import asyncio
from collections.abc import Callable, Mapping
from typing import NamedTuple

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from moorage.kube.live.credentials import Credentials


class Answer(NamedTuple):
    status: int
    reason: str | None
    headers: Mapping[str, str]
    body: bytes


class DirectSender:
    """Sends with one set of credentials. Headers are not escaped, so they must have been checked to be single lines."""

    def __init__(self, session: aiohttp.ClientSession, credentials: Credentials) -> None:
        assert session.connector is not None
        self._connector, self._timeout = session.connector, session.timeout
        url, proxy = URL(credentials.server), URL(credentials.proxy) if credentials.proxy else None
        # The connector reads only where to connect from this request.
        self._route = aiohttp.ClientRequest(
            "POST",
            url,
            loop=asyncio.get_running_loop(),
            ssl=credentials.tls,
            server_hostname=credentials.server_name,
            proxy=proxy,
        )
        # Plain HTTP has no tunnel, so a proxy needs the whole URL.
        self._root = (str(url) if proxy and url.scheme == "http" else url.raw_path).rstrip("/")
        headers = [("Host", self._route.headers["Host"]), *session.headers.items(), *credentials.headers]
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in headers)

    async def send(self, method: str, path: str, body: bytes, content_type: str, check: Callable[[], None]) -> Answer:
        """`path` is already quoted. `check` runs just before the first byte is written, and may raise."""
        head = (
            f"{method} {self._root}{path} HTTP/1.1\r\n{self._headers}"
            f"Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        connection = await self._connector.connect(self._route, [], self._timeout)
        try:
            protocol, transport = connection.protocol, connection.transport
            if protocol is None or transport is None or transport.is_closing():
                raise aiohttp.ServerDisconnectedError
            check()
            protocol.set_response_params()
            transport.write(head.encode() + body)
            message, payload = await protocol.read()
            while message.code < 200:  # An interim answer precedes the real one.
                message, payload = await protocol.read()
            answer = Answer(message.code, message.reason, message.headers, await payload.read())
            connection.release()
        except (HttpProcessingError, aiohttp.EofStream) as cause:
            raise aiohttp.ServerDisconnectedError from cause
        finally:
            connection.close()  # This does nothing once the connection is back in the pool.
        return answer
