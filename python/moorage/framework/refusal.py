"""What an action of a plan returns when it is not done."""

from typing import Any, Self


class Refusal(int):
    """False, with the reason as data; `str()` gives it as a sentence. Like `False` itself, it is the integer 0."""

    _fields: tuple[str, str, str | None, float | None]

    def __new__(cls, cause: str, message: str, detail: str | None = None, until: float | None = None) -> Self:
        refusal = super().__new__(cls, 0)
        refusal._fields = cause, message, detail, until
        return refusal

    @property
    def cause(self) -> str:
        """What was in the way, such as `nodes`, `quota` or `min_runtime`."""
        return self._fields[0]

    @property
    def detail(self) -> str | None:
        """The ask, queue, partition or disruption budget that was in the way, or the reason that a hook gave."""
        return self._fields[2]

    @property
    def until(self) -> float | None:
        """When the backoff or minimum runtime that was in the way ends."""
        return self._fields[3]

    def __str__(self) -> str:
        return self._fields[1]

    def __repr__(self) -> str:
        return f"<Refusal {self.cause}: {self}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._fields
