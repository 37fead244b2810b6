"""Which proxy leads to the API server, by the rules of Go and so of kubectl, and connections through SOCKS."""

import asyncio
import os
import ssl
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from moorage.errors import InputError
from moorage.extras import require

_SOCKS = ("socks5", "socks5h")
_SOCKS_PORT = 1080


def proxy_for(server: str, proxy_url: str) -> str | None:
    """The kubeconfig's `proxy-url`, or else $HTTPS_PROXY unless the server is on loopback or in $NO_PROXY."""
    source, proxy = "proxy-url", proxy_url
    if not proxy:
        source, proxy, address = "$HTTPS_PROXY", _variable("HTTPS_PROXY"), urlsplit(server)
        if not proxy or _is_reached_directly(address.hostname or "", address.port or 443):
            return None
        proxy = proxy if "://" in proxy else f"http://{proxy}"
    # No message quotes the address, which may hold a password.
    with suppress(ValueError):
        if (url := URL(proxy)).scheme in ("http", "https", *_SOCKS) and url.host:
            if url.scheme in _SOCKS:
                require("kube", "a SOCKS proxy", "python_socks")
            return proxy
    raise InputError(f"{source} must be an http://, https:// or socks5:// address")


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _is_reached_directly(host: str, port: int) -> bool:
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    return any(_covers(entry.strip(), host, port) for entry in _variable("NO_PROXY").lower().split(","))


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether an entry of $NO_PROXY covers a server. The standard library's rule lacks networks such as 10.0.0.0/8."""
    if entry == "*":
        return True
    address = _address(host)
    with suppress(ValueError):
        network = ip_network(entry, strict=False)
        return address is not None and address in network
    try:
        parts = urlsplit(f"//{entry}")
        if not (name := parts.hostname) or parts.port not in (None, port):
            return False
    except ValueError:
        return False
    if address is not None:
        return address == _address(name)
    name = name.removeprefix("*") if name.startswith("*.") else name
    return host.endswith(name) if name.startswith(".") else host == name or host.endswith(f".{name}")


def _address(host: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return ip_address(host)
    return None


class SocksError(aiohttp.ClientError):
    """A SOCKS proxy cannot be reached, or refuses."""


class Connector(aiohttp.TCPConnector):
    """Adds SOCKS to aiohttp's proxies. The connector of aiohttp-socks would ignore `tls-server-name`."""

    async def _create_connection(self, req: aiohttp.ClientRequest, traces: Any, timeout: Any) -> ResponseHandler:
        if (url := req.proxy) is None or url.scheme not in _SOCKS:
            return await super()._create_connection(req, traces, timeout)
        from python_socks import ProxyConnectionError, ProxyError, ProxyType
        from python_socks.async_.asyncio import Proxy

        host = req.url.raw_host or ""
        proxy = Proxy(ProxyType.SOCKS5, url.raw_host or "", url.port or _SOCKS_PORT, url.user, url.password, rdns=True)
        try:
            tunnel = await proxy.connect(host, req.url.port or 0)
        except (ProxyError, ProxyConnectionError) as cause:
            raise SocksError(str(cause)) from None
        tls = req.ssl if req.is_ssl() and isinstance(req.ssl, ssl.SSLContext) else None
        try:
            _, protocol = await asyncio.get_running_loop().create_connection(
                self._factory, sock=tunnel, ssl=tls, server_hostname=(req.server_hostname or host) if tls else None
            )
        except ssl.SSLCertVerificationError as cause:
            raise aiohttp.ClientConnectorCertificateError(req.connection_key, cause) from None
        return protocol
