"""The hooks that a plugin may define, one protocol each."""

from moorage.framework.hooks import *  # noqa: F403
