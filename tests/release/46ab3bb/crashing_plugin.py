"""Gives `moorage check` a problem to report."""

from moorage import Plugin


class Crashing(Plugin):
    def filter(self, ask, node):
        raise RuntimeError("always")
