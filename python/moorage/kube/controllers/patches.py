"""Merges one part of a manifest into another."""

from collections.abc import Mapping
from typing import Any


def merged(base: Any, patch: Any) -> Any:
    """As in a strategic merge patch, mappings merge by key and lists of named items by name. The rest is replaced."""
    if isinstance(base, Mapping) and isinstance(patch, Mapping):
        return {**base, **{key: merged(base.get(key), each) for key, each in patch.items()}}
    if isinstance(base, list) and isinstance(patch, list) and all(isinstance(it, Mapping) for it in (*base, *patch)):
        old, new = ({str(each.get("name") or ""): each for each in items} for items in (base, patch))
        if "" not in old and "" not in new:
            return list(merged(old, new).values())
    return patch
