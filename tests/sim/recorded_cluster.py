"""The live driver's session and recorder on a virtual clock, beside plain stand-ins for the rest of a cluster."""

import heapq
import json
from datetime import UTC, datetime
from itertools import count
from random import Random

from moorage.config import load_config
from moorage.kube.api.objects import decode
from moorage.kube.live.recorder import Recorder
from moorage.kube.recording.session import ClusterOptions, ClusterSession
from tests.kube.build import pod
from tests.kube.build_workloads import owned_by

START = 1_800_000_000.0
LATENCY, GRACE = 0.05, 3.0


class RecordedCluster:
    """Plan events with `at`, and then `run`. Times are from the start, and every change takes `LATENCY` to be seen."""

    def __init__(self, path, objects, config=None, seed=0, steps=None, **recording):
        self.path, self.now = path, 0.0
        self.decisions = []
        """The time, kind, key and node of each."""
        self.pods, self._lives = {}, {}
        self._events, self._serial, self._random = [], count(), Random(seed)
        self._recorder = Recorder(path, **recording)
        self._objects, self._steps = list(objects), steps
        self.restart(config)

    def restart(self, config):
        listed = self._session.cluster.store.everything() if hasattr(self, "_session") else map(decode, self._objects)
        options = ClusterOptions(config and load_config(config), (), "moorage")
        self._recorder.begin(options, config and json.dumps(config))
        self._session = ClusterSession(options, list(listed), START + self.now, _fail, self._recorder.write).loaded()

    def at(self, time, action, *arguments, **options):
        heapq.heappush(self._events, (time, next(self._serial), lambda: action(*arguments, **options)))

    def apply(self, document):
        self._session.apply(decode(document))

    def delete(self, document):
        self._session.delete(decode(document))

    def create(self, name, seconds=None, owner=None, then=None, **fields):
        """A pod that runs for `seconds`, after which `then` is called. With an `owner` it is replaced if evicted."""
        serial = next(self._serial)
        metadata = {"uid": f"u{serial}", "creationTimestamp": self._stamp(), **fields.get("metadata", {})}
        metadata |= owned_by(*owner) if owner else {}
        self.pods[name] = pod(name, **{"schedulerName": "moorage", **fields, "metadata": metadata})
        again = owner and (lambda: self.create(f"{name}-r", seconds, owner, then, **fields))
        self._lives[name] = seconds, again, then
        self.apply(self.pods[name])
        if fields.get("on"):
            self._run(name)

    def remove(self, name):
        """As its user would."""
        if name in self.pods and self.pods[name]["spec"]["nodeName"]:
            self._terminate(name)
        elif name in self.pods:
            self.delete(self.pods.pop(name))

    def evict(self, name, reason):
        if name in self.pods and not self.pods[name]["spec"]["nodeName"]:
            self._soon(self.evict, name, reason)
        elif self._is_running(name):
            self.change(name, "status", conditions=[{"type": "DisruptionTarget", "reason": reason}])
            self._terminate(name)
            if again := self._lives[name][1]:
                self._soon(again)

    def drain(self, node):
        self.apply(node | {"spec": {**node["spec"], "unschedulable": True}})
        for name, each in self.pods.items():
            if each["spec"]["nodeName"] == node["metadata"]["name"]:
                self.at(self.now + 1, self.evict, name, "EvictionByEvictionAPI")

    def run(self, until):
        self.at(until, lambda: None)
        while self.now < until:
            decisions, is_paused = self._session.schedule(START + self.now, steps=self._steps)
            self._carry_out(decisions)
            if decisions and not is_paused:
                continue
            deadline = START + self.now + 0.06 if is_paused else self._session.next_deadline
            self.now = round(min(self._events[0][0], until if deadline is None else deadline - START + 0.001), 3)
            while self._events and self._events[0][0] <= self.now + 0.0005:
                heapq.heappop(self._events)[2]()
        self._recorder.write("stop", START + self.now)
        self._recorder.close()
        return self.path

    def _carry_out(self, decisions):
        """As in the binder, a victim whose Binding has not been sent goes back to pending."""
        self.decisions += [(round(self.now, 3), each.kind, each.key, each.node) for each in decisions]
        placed = {each.key: each.node for each in decisions if each.kind == "allocation"}
        for key in (each.key for each in decisions if each.kind == "release"):
            if placed.pop(key, None):
                self._session.refuse(key, "preempted")
            else:
                self._soon(self.evict, key.partition("/")[2], "PreemptionByScheduler")
        for key, node in placed.items():
            self._soon(self._bind, key.partition("/")[2], node)

    def _soon(self, action, *arguments):
        self.at(self.now + LATENCY * (1 + self._random.random()), action, *arguments)

    def _stamp(self):
        return datetime.fromtimestamp(int(START + self.now), UTC).isoformat()

    def change(self, name, part, **fields):
        self.pods[name] = self.pods[name] | {part: self.pods[name][part] | fields}
        self.apply(self.pods[name])

    def _is_running(self, name):
        own = self.pods.get(name)
        return own and "deletionTimestamp" not in own["metadata"] and own["status"].get("phase") == "Running"

    def _bind(self, name, node):
        if name in self.pods:
            self.change(name, "spec", nodeName=node)
            self._run(name)

    def _run(self, name):
        self.change(name, "status", phase="Running", startTime=self._stamp())
        if (seconds := self._lives[name][0]) is not None:
            self.at(self.now + seconds, self._succeed, name)

    def _succeed(self, name):
        if self._is_running(name):
            self.change(name, "status", phase="Succeeded")
            if then := self._lives[name][2]:
                self._soon(then)

    def _terminate(self, name):
        if "deletionTimestamp" not in self.pods[name]["metadata"]:
            self.change(name, "metadata", deletionTimestamp=self._stamp())
            self.at(self.now + GRACE, lambda: self.delete(self.pods.pop(name)))


def _fail(_key, error):
    raise error
