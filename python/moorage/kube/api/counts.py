"""Reference counts in a plain dict."""

from typing import TypeVar

_Key = TypeVar("_Key")


def add_count(counts: dict[_Key, int], key: _Key, change: int) -> int:
    """Add to a count and return the new value. A key is removed when its count reaches 0."""
    counts[key] = total = counts.get(key, 0) + change
    if not total:
        del counts[key]
    return total
