"""What LimitRanges and ResourceQuotas do to a new pod."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from moorage._core import Resources
from moorage.config.amounts import describe
from moorage.errors import InputError
from moorage.kube.api.kinds import Pod
from moorage.kube.api.quota_kinds import Limit, LimitRange, ResourceQuota, Scope
from moorage.kube.api.specs import Container, Requirements
from moorage.kube.api.store import Store

_ALSO_REQUESTS = {"pods": "pods", "count/pods": "pods"} | {it: it for it in ("cpu", "memory", "ephemeral-storage")}
_REQUIRED = ("cpu", "memory")


@dataclass(slots=True)
class _Account:
    """One entry of a quota, which counts the requests or the limits of one resource."""

    quota: ResourceQuota
    entry: str
    is_of_limits: bool
    resource: str
    left: Resources

    def charge(self, pod: Pod) -> Resources:
        if not _is_in_scope(pod, self.quota):
            return Resources()
        amounts = _limits_of(pod) if self.is_of_limits else pod.demand.resources
        return Resources({self.resource: amounts[self.resource]})


class Quotas:
    """A namespace's use is counted from the pods in the store when it first gets a new one."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._accounts: dict[str, list[_Account]] = {}

    def with_defaults(self, pod: Pod) -> Pod:
        spec = pod.spec
        for _, limit in self._container_limits(pod.namespace):
            containers, init = (
                [_defaulted(it, limit) for it in part] for part in (spec.containers, spec.init_containers)
            )
            spec = replace(spec, containers=tuple(containers), init_containers=tuple(init))
        return pod if spec is pod.spec else Pod(pod.metadata, spec, pod.status)

    def admit(self, pod: Pod) -> str | None:
        """Charge a pod that has its defaults and is not in the store, or return why it would not be created."""
        if pod.namespace not in self._accounts:
            self._accounts[pod.namespace] = list(self._open_accounts(pod.namespace))
        accounts = self._accounts[pod.namespace]
        if reason := next(self._out_of_range(pod), None) or next(_over_quota(pod, accounts), None):
            return f"the API server would not create it: {reason}"
        for account in accounts:
            account.left -= account.charge(pod)
        return None

    def recount(self, namespace: str) -> None:
        self._accounts.pop(namespace, None)

    def _container_limits(self, namespace: str) -> Iterator[tuple[str, Limit]]:
        ranges = self._store.all(LimitRange, namespace)
        return ((each.key, limit) for each in ranges for limit in each.spec.limits if limit.type == "Container")

    def _out_of_range(self, pod: Pod) -> Iterator[str]:
        for key, limit in self._container_limits(pod.namespace):
            for container in (*pod.spec.init_containers, *pod.spec.containers):
                requests, limits = _requests_of(container), container.resources.limits
                for name in (it for it in limit.max if max(requests[it], limits[it]) > limit.max[it]):
                    yield f"LimitRange {key} allows a container at most {describe(Resources({name: limit.max[name]}))}"
                for name in (it for it in limit.min if requests[it] < limit.min[it]):
                    yield f"LimitRange {key} wants a container to have {describe(Resources({name: limit.min[name]}))}"

    def _open_accounts(self, namespace: str) -> Iterator[_Account]:
        for quota in self._store.all(ResourceQuota, namespace):
            for entry, amount in quota.spec.hard.items():
                kind, _, resource = entry.partition(".")
                if not (resource := _ALSO_REQUESTS.get(entry, resource if kind in ("requests", "limits") else "")):
                    continue
                try:
                    account = _Account(quota, entry, kind == "limits", resource, Resources({resource: amount}))
                except InputError as error:
                    raise InputError(f"ResourceQuota {quota.key}: {entry}: {error.message}") from None
                for pod in self._store.all(Pod, namespace):
                    account.left -= Resources() if pod.finished else account.charge(pod)
                yield account


def _over_quota(pod: Pod, accounts: list[_Account]) -> Iterator[str]:
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    for each in (account for account in accounts if _is_in_scope(pod, account.quota)):
        stated = (it.resources.limits if each.is_of_limits else _requests_of(it) for it in containers)
        has_own = each.resource in pod.spec.resources.requests or each.resource in pod.spec.resources.limits
        if each.resource in _REQUIRED and not (has_own or all(each.resource in amounts for amounts in stated)):
            yield f"ResourceQuota {each.quota.key} needs every container to state {each.entry}"
        elif each.charge(pod)[each.resource] > max(each.left[each.resource], 0):
            yield f"it would pass {each.entry} {each.quota.spec.hard[each.entry]} in ResourceQuota {each.quota.key}"


def _defaulted(container: Container, limit: Limit) -> Container:
    """A default limit falls back on the maximum, and a default request on the default limit and then the minimum."""
    default_limits = dict(limit.max.items()) | dict(limit.default.items())
    requests = dict(limit.min.items()) | default_limits | dict(limit.default_request.items())
    requests |= dict(_requests_of(container).items())
    limits = default_limits | dict(container.resources.limits.items())
    return replace(container, resources=Requirements(Resources(requests), Resources(limits)))


def _requests_of(container: Container) -> Resources:
    return Resources(dict(container.resources.limits.items()) | dict(container.resources.requests.items()))


def _limits_of(pod: Pod) -> Resources:
    running = (*pod.spec.containers, *(each for each in pod.spec.init_containers if each.is_sidecar))
    total = sum((each.resources.limits for each in running), Resources())
    parts = [total, *(each.resources.limits for each in pod.spec.init_containers), pod.spec.resources.limits]
    return Resources({name: max(each[name] for each in parts) for part in parts for name in part})


def _is_in_scope(pod: Pod, quota: ResourceQuota) -> bool:
    """A quota with a scope that is not known here covers no pod."""
    scopes = (*map(Scope, quota.spec.scopes), *quota.spec.scope_selector.match_expressions)
    return all(_has_scope(pod, scope) for scope in scopes)


def _has_scope(pod: Pod, scope: Scope) -> bool:
    name, has_deadline = pod.spec.priority_class_name, pod.spec.active_deadline_seconds is not None
    if scope.scope_name == "PriorityClass":
        is_named = name in scope.values
        return {"In": is_named, "NotIn": not is_named, "Exists": bool(name)}.get(scope.operator, not name)
    is_best_effort = not any(resource in pod.demand.resources for resource in _REQUIRED)
    scopes = ("Terminating" if has_deadline else "NotTerminating", "BestEffort" if is_best_effort else "NotBestEffort")
    return scope.scope_name in scopes
