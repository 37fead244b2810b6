"""The objects by which the API server changes or refuses a new pod before any scheduler sees it."""

from collections.abc import Mapping

from msgspec import field

from moorage._core import Resources
from moorage.kube.api.objects import NOTHING, KubeObject, Model, register


class Scope(Model, frozen=True):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Model, frozen=True):
    match_expressions: tuple[Scope, ...] = ()


class QuotaSpec(Model, frozen=True):
    hard: Mapping[str, str | int | float] = field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()


@register("", "ResourceQuota", namespaced=True, watched=False)
class ResourceQuota(KubeObject, frozen=True):
    spec: QuotaSpec = field(default_factory=QuotaSpec)


class Limit(Model, frozen=True):
    type: str = ""
    max: Resources = NOTHING
    min: Resources = NOTHING
    default: Resources = NOTHING
    default_request: Resources = NOTHING


class LimitSpec(Model, frozen=True):
    limits: tuple[Limit, ...] = ()


@register("", "LimitRange", namespaced=True, watched=False)
class LimitRange(KubeObject, frozen=True):
    spec: LimitSpec = LimitSpec()
