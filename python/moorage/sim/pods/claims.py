"""Keeps a recording's changes to claims and groups in step with pods that run at other times than they did."""

from collections.abc import Iterator, Mapping

from moorage.kube.api.index import Index
from moorage.kube.api.kinds import Pod
from moorage.kube.api.objects import KubeObject
from moorage.kube.batch.pod_groups import GROUP_KINDS
from moorage.kube.cluster.cluster import Cluster
from moorage.kube.recording.history import Deletion
from moorage.kube.storage.dra.kinds import ResourceClaim
from moorage.kube.storage.volumes.kinds import PersistentVolume, VolumeClaim
from moorage.kube.storage.volumes.mounts import claim_names
from moorage.sim.pods.work import Run

_Claim = tuple[type[KubeObject], str]


class Dependants:
    """The pods that a simulated scheduler places, by the claims that they name."""

    def __init__(self, runs: Mapping[str, Run]) -> None:
        self._runs = runs
        self._by_claim: Index[_Claim, str, None] = Index()

    def add(self, pod: Pod) -> None:
        for claim in _claims_of(pod):
            self._by_claim.add(claim, pod.key, None)

    def holding_back(self, change: KubeObject | Deletion, cluster: Cluster) -> Run | None:
        """A pod that still needs what this change takes away: a claim, its volume or devices, or its group."""
        found = change.of if isinstance(change, Deletion) else change
        is_taken = found is not change or found.metadata.deletion_timestamp is not None
        if isinstance(found, ResourceClaim):
            is_taken = is_taken or found.status.allocation is None
        if not is_taken or cluster.store.get(type(found), found.name, found.namespace) is None:
            return None
        if isinstance(found, GROUP_KINDS):
            named = cluster.memberships.pods_naming((type(found), found.namespace, found.name))
            return self._unfinished(pod.key for pod in named)
        if isinstance(found, PersistentVolume) and found.spec.claim_ref:
            return self._user_of((VolumeClaim, found.spec.claim_ref.key))
        return self._user_of((type(found), found.key))

    def is_decided_here(self, new: KubeObject | Deletion, cluster: Cluster) -> bool:
        """Whether a change only gives a claim the devices that the real scheduler chose for a simulated pod."""
        if not isinstance(new, ResourceClaim) or new.status.allocation is None:
            return False
        old = cluster.store.get(ResourceClaim, new.name, new.namespace)
        return old is not None and old.status.allocation is None and (ResourceClaim, new.key) in self._by_claim

    def _user_of(self, claim: _Claim) -> Run | None:
        return self._unfinished(iter(self._by_claim.get(claim, ())))

    def _unfinished(self, keys: Iterator[str]) -> Run | None:
        runs = filter(None, map(self._runs.get, keys))
        return next((run for run in runs if run.stopped is None and not (run.is_fixed or run.is_ending)), None)


def _claims_of(pod: Pod) -> Iterator[_Claim]:
    for name, _ in claim_names(pod):
        yield VolumeClaim, f"{pod.namespace}/{name}"
    for each in (*pod.spec.resource_claims, *pod.status.resource_claim_statuses):
        if each.resource_claim_name:
            yield ResourceClaim, f"{pod.namespace}/{each.resource_claim_name}"
