"""A cluster scheduler with policies in Python."""

from moorage._core import App, Ask, Blocker, Decision, Device, Event, Gpu, Node, Queue, Resources, Verdict, __version__
from moorage.errors import (
    AuditError,
    CallbackError,
    ConfigError,
    ConfigWarning,
    DuplicateError,
    InputError,
    MoorageError,
    NotFoundError,
    PluginError,
    PluginLoadError,
    QuantityError,
    ReentryError,
)
from moorage.framework.manager import ResourceManager
from moorage.framework.plugin import SKIP, Context, Plugin, Wait
from moorage.scheduler import Scheduler

__all__ = [
    "SKIP",
    "App",
    "Ask",
    "AuditError",
    "Blocker",
    "CallbackError",
    "ConfigError",
    "ConfigWarning",
    "Context",
    "Decision",
    "Device",
    "DuplicateError",
    "Event",
    "Gpu",
    "InputError",
    "MoorageError",
    "Node",
    "NotFoundError",
    "Plugin",
    "PluginError",
    "PluginLoadError",
    "QuantityError",
    "Queue",
    "ReentryError",
    "ResourceManager",
    "Resources",
    "Scheduler",
    "Verdict",
    "Wait",
    "__version__",
]
