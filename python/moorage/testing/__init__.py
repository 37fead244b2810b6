"""Test a policy: builders for one hook, golden traces, and, with the extra `testing`, property tests."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from moorage.testing.builders import make_ask, make_context, make_node
from moorage.testing.vocabulary import Vocabulary

if TYPE_CHECKING:
    from moorage.testing.check import Report, check_plugin
    from moorage.testing.machine import SchedulerMachine

__all__ = [
    "Report",
    "SchedulerMachine",
    "Vocabulary",
    "check_plugin",
    "make_ask",
    "make_context",
    "make_node",
]

# Imported on first use, so that this package loads without the extra that the state machine needs.
_LAZY = {"SchedulerMachine": "machine", "Report": "check", "check_plugin": "check"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "SchedulerMachine":
        # Importing `strategies` raises an error that names the extra if it is missing.
        import_module(f"{__name__}.strategies")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
