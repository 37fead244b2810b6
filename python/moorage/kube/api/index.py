"""A dictionary of dictionaries that keeps no empty ones."""

from typing import TypeVar

_Term = TypeVar("_Term")
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Index(dict[_Term, dict[_Key, _Value]]):
    """Entries filed under terms, in the order in which they were added."""

    __slots__ = ()

    def add(self, term: _Term, key: _Key, value: _Value) -> None:
        if (entries := self.get(term)) is None:
            self[term] = {key: value}
        else:
            entries[key] = value

    def discard(self, term: _Term, key: _Key) -> None:
        if (entries := self.get(term)) is not None:
            entries.pop(key, None)
            if not entries:
                del self[term]

    def under(self, term: _Term) -> list[_Value]:
        return list(entries.values()) if (entries := self.get(term)) else []
