"""Report a hook that calls `sys.exit` during a command or a simulation."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from moorage.errors import PluginError
from moorage.framework.plugin import Plugin


@contextmanager
def reporting_exit() -> Iterator[None]:
    """Turn a hook's `sys.exit` into a fault. It would otherwise end the program with no result and no message."""
    try:
        yield
    except SystemExit as error:
        frames = list(traceback.walk_tb(error.__traceback__))
        hook = next((frame for frame, _ in frames if isinstance(frame.f_locals.get("self"), Plugin)), None)
        if hook is None:
            raise
        name, (last, line) = hook.f_locals["self"].name, frames[-1]
        place = f"{last.f_code.co_filename}:{line}"
        fault = PluginError(
            f"{name}.{hook.f_code.co_name} called sys.exit({error.code!r}) at {place}, which stopped the run"
        )
        fault.plugin, fault.hook = name, hook.f_code.co_name
        raise fault from error
