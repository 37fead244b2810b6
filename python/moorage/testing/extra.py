"""What to say when the extra `testing` is not installed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (package := (error.name or "").partition(".")[0]) not in ("hypothesis", "sortedcontainers"):
            raise
        raise ModuleNotFoundError(f"this needs {package}: pip install 'moorage[testing]'", name=package) from None
