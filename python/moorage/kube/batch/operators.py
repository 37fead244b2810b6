"""What the labels of Spark's, Ray's and Kubeflow's pods say about their gang, and their PodGroups do not."""

from moorage.kube.api.batch_kinds import CoschedulingGroup, KubeGroup, VolcanoGroup
from moorage.kube.api.kinds import Pod
from moorage.kube.api.store import Store
from moorage.kube.batch.pod_groups import PodGroupInfo

_RAY_NODE, _RAY_WORKER = "ray.io/node-type", "worker pod"
_JOB_ROLE, _OPERATOR = "training.kubeflow.org/job-role", "training.kubeflow.org/operator-name"
_HEAD, _MASTER = (_RAY_NODE, "head"), (_JOB_ROLE, "master")
_LEADERS = (("spark-role", "driver"), _HEAD, _MASTER, (_JOB_ROLE, "launcher"))
"""The label of the one pod without which the rest of a job cannot run."""
_LEADER_OF_OWNER = {"RayCluster": _HEAD, "RayJob": _HEAD, "TFJob": _MASTER, "XGBoostJob": _MASTER}
_MAY_LACK_LEADER = ("PaddleJob", "MPIJob")
"""A collective PaddleJob has no master, and the MPI operator may create a launcher only once the workers are ready."""
_AWAITS_MASTER = "init-pytorch"
"""The workers of a PyTorchJob have this init container only if the job has a Master."""
_STEP = "jobset.sigs.k8s.io/replicatedjob-name"
_INITIALIZERS = ("dataset-initializer", "model-initializer")
_LAUNCHER = "launcher"
_MPI_VOLUME = "mpi-ssh-auth"
"""Kubeflow Trainer gives this volume to the pods of an MPI job, and to no others."""


def with_operator_roles(pod: Pod, info: PodGroupInfo, store: Store) -> PodGroupInfo:
    """A PodGroup that has roles of its own keeps them."""
    gang, labels = info.app.gang, pod.metadata.labels
    kind = info.defined_by and info.defined_by[0]
    if node_type := labels.get(_RAY_NODE):
        # When a cluster shrinks, KubeRay lowers the minimum only in Volcano's PodGroup.
        info = info._replace(is_replaced=True, caps_minimum=node_type == "head" and kind is not VolcanoGroup)
    if gang is None or gang.roles or kind not in (VolcanoGroup, CoschedulingGroup, KubeGroup):
        return info
    step = labels.get(_STEP)
    # Trainer counts every step in `minMember`, although JobSet creates a step only after the one that it depends on.
    if step in _INITIALIZERS:
        return info._replace(starts_alone=True)
    if step and gang.min_members > 1 and any(each.name == _MPI_VOLUME for each in pod.spec.volumes):
        gang = gang._replace(roles=((_LAUNCHER, 1),), late_roles=(_LAUNCHER,))
        return info._replace(app=info.app._replace(gang=gang), role=_LAUNCHER if step == _LAUNCHER else None)
    own = next((each for each in _LEADERS if labels.get(each[0]) == each[1]), None)
    owner = _owner_kind(info, store)
    awaited = _awaited_leader(pod, owner)
    if (leader := own or awaited) is None:
        return info._replace(may_get_leader=owner in _MAY_LACK_LEADER)
    # Otherwise it could be evicted as a spare member, or come to find that its workers have taken all the room.
    name = f"{leader[1]} pod"  # No name of a task or a worker group has a space.
    roles, role = [(name, 1)], name if own else info.role
    if awaited == _HEAD and gang.min_members > 1:
        # A RayJob's submitter is in the PodGroup too, but `minMember` leaves it out.
        roles.append((_RAY_WORKER, gang.min_members - 1))
        role = _RAY_WORKER if node_type == "worker" else role
    return info._replace(app=info.app._replace(gang=gang._replace(roles=tuple(roles))), role=role)


def _owner_kind(info: PodGroupInfo, store: Store) -> str:
    """The kind of the job, if its operator has made the PodGroup for all of its pods."""
    assert info.defined_by is not None
    kind, namespace, name = info.defined_by
    group = store.get(kind, name, namespace)
    owners = group.metadata.owner_references if group else ()
    # Volcano's controller gives the same owner to the PodGroups that it makes, which may lack the leader.
    return next((each.kind for each in owners if name in (each.name, f"ray-{each.name}-pg")), "")


def _awaited_leader(pod: Pod, owner: str) -> tuple[str, str] | None:
    """The leader that is sure to join the pod's PodGroup."""
    if owner == "PyTorchJob" and any(each.name == _AWAITS_MASTER for each in pod.spec.init_containers):
        return _MASTER
    # The training operator, unlike the MPI operator, always creates the launcher straight after the workers.
    if owner == "MPIJob" and pod.metadata.labels.get(_OPERATOR) == "mpijob-controller":
        return _MASTER
    return _LEADER_OF_OWNER.get(owner)
