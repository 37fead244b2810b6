"""The log of `moorage kube`: one JSON object a line, on standard error."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Literal

_encode = json.JSONEncoder(default=str).encode


def log(level: Literal["info", "warning", "error"], message: str, **fields: object) -> None:
    """`message` is constant; whatever comes from the cluster goes in `fields`. Empty ones are left out."""
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    given = {name: value for name, value in fields.items() if value not in (None, "", ())}
    sys.stderr.write(_encode({"time": time, "level": level, "message": message, **given}) + "\n")


class LibraryHandler(logging.Handler):
    """Turns what the event loop and the HTTP library report, such as a broken connection, into lines of this log."""

    def emit(self, record: logging.LogRecord) -> None:
        log("warning", "a library reports a problem", library=record.name, error=self.format(record))
