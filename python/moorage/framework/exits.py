"""Report a hook that calls `sys.exit` during a command or a simulation."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from moorage.errors import PluginError
from moorage.framework.hooks import HOOKS
from moorage.framework.plugin import Plugin


@contextmanager
def reporting_exit() -> Iterator[None]:
    """Turn a hook's `sys.exit` into a fault. It would otherwise end the program with no result and no message."""
    try:
        yield
    except SystemExit as error:
        frames = list(traceback.walk_tb(error.__traceback__))
        if (found := next((hook for frame, _ in frames for hook in _hooks_in(frame)), None)) is None:
            raise
        (plugin, hook), (last, line) = found, frames[-1]
        place = f"{last.f_code.co_filename}:{line}"
        fault = PluginError(f"{plugin}.{hook} called sys.exit({error.code!r}) at {place}, which stopped the run")
        fault.plugin, fault.hook = plugin, hook
        raise fault from error


def _hooks_in(frame: FrameType) -> Iterator[tuple[str, str]]:
    """The plugin and the hook that a frame runs. A static method or a lambda has no `self` to tell it by."""
    if isinstance(plugin := frame.f_locals.get("self"), Plugin):
        yield plugin.name, frame.f_code.co_name
    classes = Plugin.__subclasses__()
    for each in classes:
        classes += each.__subclasses__()
        for hook in HOOKS:
            if getattr(getattr(each, hook, None), "__code__", None) is frame.f_code:
                yield each.__name__, hook
