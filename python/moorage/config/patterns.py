"""Regular expressions in placement filters. RE2 has Go's syntax, and matches in linear time."""

from collections.abc import Callable
from functools import lru_cache

MAX_PATTERNS = 1000
_MAX_BYTES = 1 << 19


@lru_cache(maxsize=MAX_PATTERNS)
def searcher(pattern: str) -> Callable[[str], bool]:
    """A test of whether `pattern` occurs anywhere in a name. Raises ValueError with the reason if it is invalid."""
    import re2

    options = re2.Options()
    options.max_mem, options.log_errors = _MAX_BYTES, False
    try:
        search = re2.compile(pattern, options).search
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None
    return lambda name: search(name.encode(errors="replace")) is not None
