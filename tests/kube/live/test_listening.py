"""The addresses of `--listen`."""

import asyncio
import socket

import aiohttp
import pytest

from benches.peers.control_plane import free_ports
from moorage.kube.live.monitoring import Monitor


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
def test_a_star_answers_the_probes_on_both_families(monkeypatch):
    look_up = socket.getaddrinfo

    def loopback_for_any(host, port, family=0, kind=0, proto=0, flags=0):
        """Without AI_PASSIVE, no host means each family's loopback address, so the test opens no port to others."""
        return look_up(host, port, family, kind, proto, flags & ~socket.AI_PASSIVE)

    async def probe(port):
        async with Monitor().serving(f"*:{port}"), aiohttp.ClientSession() as client:
            return [(await client.get(f"http://{host}:{port}/healthz")).status for host in ("127.0.0.1", "[::1]")]

    monkeypatch.setattr(socket, "getaddrinfo", loopback_for_any)
    assert asyncio.run(probe(*free_ports(1))) == [200, 200]
