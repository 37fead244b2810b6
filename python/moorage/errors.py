"""Everything moorage raises on purpose."""

from __future__ import annotations

from collections.abc import Iterable
from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from moorage._core import Decision


class MoorageError(Exception):
    """The base of all of moorage's errors."""


class InputError(MoorageError, ValueError):
    """A value, file or call that cannot be used. Nothing was changed."""

    def __init__(self, message: str, *, file: str | PathLike[str] | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.file = file
        self.line = line

    def __str__(self) -> str:
        place = ", ".join(str(part) for part in (self.file, self.line and f"line {self.line}") if part)
        return f"{place}: {self.message}" if place else self.message


class QuantityError(InputError):
    """Not a Kubernetes quantity, or one that is negative or too large."""


class DuplicateError(InputError):
    """A node id or a key that is already in use."""


class NotFoundError(InputError, LookupError):
    """A node, queue, profile or key that the scheduler does not know."""


class ConfigError(InputError):
    """A configuration that breaks a rule."""


class PluginError(MoorageError):
    """A hook raised, or gave an answer that it may not. The original is `__cause__`.

    `decisions` holds what `schedule()` would have returned up to the fault.
    """

    plugin: str | None = None
    hook: str | None = None
    ask: str | None = None
    node: str | None = None
    decisions: list[Decision]

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        self.decisions = []


class PluginLoadError(InputError, PluginError):
    """A plugin that cannot be found, built or understood."""


class CallbackError(MoorageError):
    """A resource manager's callback raised. The original is `__cause__`; every other callback still ran."""


class ReentryError(MoorageError, RuntimeError):
    """The scheduler was changed from inside a hook, or used from two threads at once."""


class AuditError(MoorageError):
    """A total or an index differs from what the allocations add up to. This is a bug in moorage."""


class ConfigWarning(UserWarning):
    """A valid setting that moorage does not act on."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt `word`: "did you mean" and the nearest known word, or nothing."""
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(known), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


def plugin_fault(plugin: str, hook: str, ask: str | None, node: str | None, cause: BaseException) -> PluginError:
    """Describe what went wrong in one call of a hook."""
    subject = " on ".join(f"{kind} {name!r}" for kind, name in (("ask", ask), ("node", node)) if name is not None)
    error = PluginError(f"{plugin}.{hook} failed{subject and ' for ' + subject}: {type(cause).__name__}: {cause}")
    error.plugin, error.hook, error.ask, error.node = plugin, hook, ask, node
    error.__cause__ = cause
    return error
