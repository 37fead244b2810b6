"""Read and write a throwaway etcd through its JSON gateway, which is far faster than through an API server."""

import http.client
import json
import time
from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

_PUTS_A_TRANSACTION = 128
"""The default of etcd's `--max-txn-ops`."""
_ENTRIES_A_PAGE = 500
"""Few enough for gRPC's default limit of 4 MiB a message."""


class Entry(NamedTuple):
    key: bytes
    value: bytes


def _text(data: bytes) -> str:
    return b64encode(data).decode()


class Etcd:
    """A client that waits up to `timeout` seconds for the server to listen."""

    def __init__(self, host: str, port: int, timeout: float) -> None:
        self._host, self._port, self._timeout = host, port, timeout

    def put_all(self, entries: Iterable[Entry]) -> None:
        puts = ({"requestPut": {"key": _text(key), "value": _text(value)}} for key, value in entries)
        while batch := list(islice(puts, _PUTS_A_TRANSACTION)):
            self._post("/v3/kv/txn", {"success": batch})

    def under(self, prefix: str) -> list[Entry]:
        """The entries whose keys start with `prefix`."""
        start, end = prefix.encode(), _text(prefix.encode() + b"\xff")
        entries: list[Entry] = []
        while True:
            page = self._post("/v3/kv/range", {"key": _text(start), "range_end": end, "limit": _ENTRIES_A_PAGE})
            entries += (Entry(b64decode(each["key"]), b64decode(each["value"])) for each in page.get("kvs", ()))
            if not page.get("more"):
                return entries
            start = entries[-1].key + b"\0"

    def _post(self, path: str, body: dict[str, Any]) -> Any:
        deadline = time.monotonic() + self._timeout
        with closing(http.client.HTTPConnection(self._host, self._port, timeout=self._timeout)) as connection:
            while connection.sock is None:
                try:
                    connection.connect()
                except ConnectionRefusedError:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.05)
            connection.request("POST", path, json.dumps(body).encode())
            response = connection.getresponse()
            if response.status != http.client.OK:
                raise RuntimeError(f"etcd answered {path} with HTTP {response.status}: {response.read().decode()}")
            return json.load(response)
