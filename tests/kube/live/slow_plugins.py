"""Plugins whose work lasts for as long as a test needs. A test copies this file, and ends the work with `hurry`."""

import time
from pathlib import Path

from moorage import Plugin
from moorage.kube import KubePlugin, Pod
from moorage.kube.live.logs import log

CALLS = 40
HURRY = Path(__file__).with_name("hurry")


class Dawdler(Plugin):
    """After the first `skipped` calls, each takes a second until the file `HURRY` exists."""

    skipped = 0
    calls = 0

    def dawdle(self, *_arguments):
        self.calls += 1
        if self.calls > self.skipped and not HURRY.exists():
            log("info", "dawdling")
            for _ in range(20):
                time.sleep(0 if HURRY.exists() else 0.05)


class SlowPreFilter(Dawdler):
    def pre_filter(self, ask):
        self.dawdle()


class SlowPermit(Dawdler):
    def permit(self, ask, node):
        self.dawdle()


class SlowLoad(Dawdler, KubePlugin):
    def setup(self, context):
        self.store.watch(Pod, self.dawdle)


class SlowExplanation(Dawdler):
    """For one pod and `CALLS` nodes: quick in the cycle, and slow when the pod's condition is computed."""

    skipped = CALLS

    def filter(self, ask, node):
        self.dawdle()
        return "no"


class Hangs(Plugin):
    def pre_filter(self, ask):
        time.sleep(3600)
