"""Judges another scheduler's decisions, each on the cluster as it was just before."""

import math
from collections.abc import Hashable, Iterator
from typing import Literal

from msgspec import Struct

from moorage._util.text import some
from moorage.kube.api.kinds import Pod
from moorage.kube.cluster.cluster import Cluster
from moorage.kube.diagnosis.explanation import equivalence_key, explain_one
from moorage.kube.diagnosis.nominated import nominated_pods

PATIENCE_SECONDS = 10.0
"""How long the other scheduler has to place a pod before that counts as a decision to leave it waiting."""
MAX_PREEMPTORS = 20
_NAMES_SHOWN = 5

Verdict = Literal["same", "other_node", "would_wait", "would_start", "would_preempt", "would_spare", "skipped"]


class Judgement(Struct, frozen=True):
    """`node` is where the other scheduler has the pod, and `ours` where moorage would."""

    time: float
    verdict: Verdict
    pod: str
    node: str | None = None
    ours: str | None = None
    reason: str = ""

    @property
    def differs(self) -> bool:
        return self.verdict not in ("same", "skipped")


class Shadow:
    """It only asks the engine and never runs a cycle, so one difference does not lead to others."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._waiting: dict[str, tuple[Pod, float]] = {}
        """The unbound pods, and since when."""
        self._reported: set[str] = set()

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def note(self, pod: Pod, *, exists: bool = True) -> None:
        """Call this for each change to a pod."""
        if exists and not (pod.spec.node_name or pod.finished or pod.terminating) and self._cluster.profile_of(pod):
            known = self._waiting.get(pod.key)
            is_new = known is None or known[0].spec.scheduling_gates
            self._waiting[pod.key] = pod, known[1] if known and not is_new else self._cluster.scheduler.now
        else:
            self._waiting.pop(pod.key, None)
            self._reported.discard(pod.key)

    def shows_decision(self, new: Pod) -> bool:
        """Whether this change, which the cluster has yet to get, binds or preempts a pod."""
        old = self._cluster.store.get(Pod, new.name, new.namespace)
        if old is None or old.metadata.uid != new.metadata.uid or self._cluster.profile_of(new) is None:
            return False
        return bool(new.spec.node_name) and (new.key in self._waiting or (new.is_preempted and not old.is_preempted))

    def judge(self, new: Pod) -> Judgement:
        node = new.spec.node_name
        return self._binding(self._waiting[new.key][0], node) if new.key in self._waiting else self._eviction(new)

    def review(self) -> Iterator[Judgement]:
        """The pods that are left waiting although moorage would start them. Of replicas, one is reported at a time."""
        cluster, now = self._cluster, self._cluster.scheduler.now
        nominated = nominated_pods(cluster, [pod for pod, _ in self._waiting.values()])
        for pod in self._oldest_of_each_class():
            is_due = now - self._waiting[pod.key][1] >= PATIENCE_SECONDS and pod.key not in self._reported
            if not is_due or pod.status.nominated_node_name:
                continue
            found = explain_one(cluster, pod, nominated)
            if found.node:
                self._reported.add(pod.key)
                yield Judgement(now, "would_start", pod.key, None, found.node, "it has room, and is left waiting")
            elif found.preemption and found.preemption.victims:
                self._reported.add(pod.key)
                reason = f"it would evict {some(found.preemption.victims, _NAMES_SHOWN)}"
                yield Judgement(now, "would_preempt", pod.key, None, found.preemption.node, reason)

    def _oldest_of_each_class(self) -> list[Pod]:
        first: dict[Hashable, Pod] = {}
        for pod, _ in self._waiting.values():
            first.setdefault(equivalence_key(pod), pod)
        return [pod for pod in first.values() if not self._cluster.gated_reason(pod.key)]

    def _binding(self, pod: Pod, node: str) -> Judgement:
        """A node with the best score is the same decision, as kube-scheduler settles ties at random."""
        scheduler, key = self._cluster.scheduler, pod.key
        if gated := self._cluster.gated_reason(key):
            return Judgement(scheduler.now, "would_wait", key, node, None, gated)
        if blockers := [each for each in scheduler.why_pending(key) if each.kind != "plan"]:
            return Judgement(scheduler.now, "would_wait", key, node, None, "; ".join(map(str, blockers)))
        scores = scheduler.scores(key)
        best = next(iter(scores), None)
        if best is None or node not in scores:
            reason = "; ".join(explain_one(self._cluster, pod, ()).reasons.get(node, ["the node is not known yet"]))
            return Judgement(scheduler.now, "other_node" if best else "would_wait", key, node, best, reason)
        ours, theirs = (sum(scores[each].values()) for each in (best, node))
        if node in (best, pod.status.nominated_node_name) or (scores[best] and math.isclose(ours, theirs)):
            return Judgement(scheduler.now, "same", key, node, node)
        gaps = {plugin: score - scores[node][plugin] for plugin, score in scores[best].items()}
        cause = f"it scores {ours:g} against {theirs:g}, mostly by {max(gaps, key=gaps.__getitem__)}" if gaps else ""
        return Judgement(scheduler.now, "other_node", key, node, best, cause or "it comes first in the node order")

    def _eviction(self, victim: Pod) -> Judgement:
        scheduler, node = self._cluster.scheduler, victim.spec.node_name
        preemptors = sorted(self._oldest_of_each_class(), key=lambda pod: -scheduler.find(pod.key).priority)
        plans = list(filter(None, (scheduler.plan_preemption(pod.key) for pod in preemptors[:MAX_PREEMPTORS])))
        if any(victim.key in victims for _, victims in plans):
            return Judgement(scheduler.now, "same", victim.key, node, node)
        instead = next((sorted(victims) for _, victims in plans if victims), None)
        reason = f"it would evict {some(instead, _NAMES_SHOWN)} instead" if instead else "it would evict nothing"
        return Judgement(scheduler.now, "would_spare", victim.key, node, node, reason)
