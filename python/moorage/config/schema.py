"""A JSON Schema of moorage's own file and of YuniKorn's queues.yaml, for editors.

The model holds what a file resolves to. The classes here hold how it is written, and are never instantiated.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal, get_type_hints

import msgspec
from msgspec import Meta, Struct

from moorage.config import model, names
from moorage.config.plugin_names import BUILT_IN

_OPTIONAL: Any = msgspec.UNSET
_IGNORED = Meta(description="YuniKorn's. moorage does not act on it.")


def json_schema() -> dict[str, Any]:
    """The schema checks keys and types. Rules that relate values are left to `moorage validate`."""
    definitions = msgspec.json.schema(Configuration)["$defs"]
    top = definitions.pop(Configuration.__name__)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **top, "$defs": definitions}


def _is(description: str) -> Meta:
    return Meta(description=description)


def _as_in(owner: type, field: str, description: str) -> Meta:
    """Restrict a key to the values of a `Literal` field of the model."""
    return Meta(description=description, extra_json_schema=msgspec.json.schema(get_type_hints(owner)[field]))


Number = Annotated[float, Meta(ge=0)]
Count = Annotated[int, Meta(ge=0)]
Flag = bool | Literal["yes", "no", "on", "off"]
Enabled = Literal["enabled", "disabled"]
Duration = Annotated[str, Meta(pattern=r"^(0|\+?([0-9.]+(ns|us|ms|s|m|h))+)$")]
Timeout = Annotated[str, Meta(pattern=r"^(never|0|\+?([0-9.]+(ns|us|ms|s|m|h))+)$")]
Policy = Annotated[str, _as_in(model.Config, "preemption", "A preemption policy.")]
Amounts = dict[str, Number | str]
QueueName = Annotated[str, Meta(pattern=f"^{names.QUEUE.pattern}$")] | int
Spec = Annotated[str, Meta(examples=[*BUILT_IN, "policy.py:Class", "module:Class"])]


class _Closed(Struct, forbid_unknown_fields=True):
    pass


class Quotas(_Closed):
    guaranteed: Annotated[Amounts, _is("Its fair share, which preemption defends.")] = _OPTIONAL
    max: Annotated[Amounts, _is("The most that it may use. A resource that is left out is unlimited.")] = _OPTIONAL
    deserved: Annotated[Amounts, _is("With `shares: weighted`, a fixed share in place of one by weight.")] = _OPTIONAL


class Properties(_Closed, rename=lambda name: name.replace("_", ".")):
    application_sort_policy: Annotated[Literal["fifo", "fair", "drf"], _is("Orders a leaf's applications.")] = _OPTIONAL
    application_sort_priority: Annotated[Enabled, _is("Whether priority comes first in the order.")] = _OPTIONAL
    priority_offset: Annotated[int | str, _is("Added to the queue's priority.")] = _OPTIONAL
    priority_policy: Annotated[Literal["default", "fence"], _is("`fence`: only its offset counts.")] = _OPTIONAL
    preemption_policy: Annotated[
        str, _as_in(model.QueueSettings, "preemption", "`fence`: it takes no victims outside. `disabled`: gives none.")
    ] = _OPTIONAL
    preemption_delay: Annotated[Duration, _is("How long an ask waits before it may preempt.")] = _OPTIONAL
    preemption_within: Annotated[Enabled | bool, _is("Whether lower priorities in the leaf are evicted.")] = _OPTIONAL
    preemption_optout: Annotated[Enabled | bool, _is("Whether pods that opt out keep borrowed room.")] = _OPTIONAL
    preemption_minruntime: Annotated[Duration, _is("How long its work runs before it may be evicted.")] = _OPTIONAL
    application_unschedasks_backoff: Annotated[int | str, _IGNORED] = _OPTIONAL
    application_unschedasks_backoff_delay: Annotated[str, _IGNORED] = _OPTIONAL
    quota_preemption_delay: Annotated[str, _IGNORED] = _OPTIONAL


class Limit(_Closed):
    limit: Annotated[str, _is("A description.")] = _OPTIONAL
    users: Annotated[list[str], _is("Each has this limit. `*` is each other user.")] = _OPTIONAL
    groups: Annotated[list[str], _is("Each has this limit. All other groups share `*`.")] = _OPTIONAL
    maxresources: Annotated[Amounts, _is("The most that each may use, at and below the queue.")] = _OPTIONAL
    maxapplications: Annotated[Count, _is("How many applications each may run.")] = _OPTIONAL


class Template(_Closed):
    resources: Annotated[Quotas, _is("Each holds amounts, such as {cpu: 8, memory: 32Gi}.")] = _OPTIONAL
    maxapplications: Annotated[Count, _is("How many applications may run at or below it.")] = _OPTIONAL
    properties: Annotated[Properties, _is("Order, priority and preemption.")] = _OPTIONAL
    weight: Annotated[Number, _is("With `shares: weighted`, its share against its siblings.")] = _OPTIONAL


class Queue(Template, kw_only=True):
    name: Annotated[QueueName, _is("Case is ignored.")]
    queues: Annotated[list[Queue], _is("Its children.")] = _OPTIONAL
    parent: Annotated[Flag, _is("Makes it a parent even without children.")] = _OPTIONAL
    limits: Annotated[list[Limit], _is("Caps for users and groups.")] = _OPTIONAL
    submitacl: Annotated[str, _is("Who may submit: `user,user group,group`, or `*`.")] = _OPTIONAL
    adminacl: Annotated[str, _is("Admits as `submitacl` does.")] = _OPTIONAL
    childtemplate: Annotated[Template, _is("The settings of the leaves that are created below it.")] = _OPTIONAL


class Filter(_Closed):
    type: Literal["allow", "deny"] = _OPTIONAL
    users: Annotated[list[str], _is("Names, or one regular expression.")] = _OPTIONAL
    groups: Annotated[list[str], _is("Names, or one regular expression.")] = _OPTIONAL


class Rule(_Closed):
    name: Annotated[str, _as_in(model.PlacementRule, "name", "Where the queue's name comes from.")]
    value: Annotated[str | int, _is("The tag's name, or the fixed queue.")] = _OPTIONAL
    create: Annotated[Flag, _is("Whether a missing queue is created.")] = _OPTIONAL
    filter: Annotated[Filter, _is("Whom the rule is for, or is not for.")] = _OPTIONAL
    parent: Annotated[Rule, _is("A rule that gives the queue's parent.")] = _OPTIONAL


class NodeOrder(_Closed):
    type: Annotated[Literal["fair", "binpacking"], _is("Least used first, or most used first.")] = _OPTIONAL
    resourceweights: Annotated[dict[str, Number], _is("How much each resource counts in a node's usage.")] = _OPTIONAL


class Preemption(_Closed):
    enabled: Flag = _OPTIONAL
    quotapreemptionenabled: Annotated[Flag, _IGNORED] = _OPTIONAL


class Resolver(_Closed):
    type: str = _OPTIONAL


class Partition(_Closed):
    queues: Annotated[list[Queue], _is("Root, or root's children.")]
    name: str = _OPTIONAL
    placementrules: Annotated[list[Rule], _is("They run in order until one gives a leaf.")] = _OPTIONAL
    limits: Annotated[list[Limit], _is("Root's caps for users and groups.")] = _OPTIONAL
    nodesortpolicy: Annotated[NodeOrder, _is("How ties between nodes are settled.")] = _OPTIONAL
    preemption: Preemption = _OPTIONAL
    usergroupresolver: Annotated[Resolver, _IGNORED] = _OPTIONAL


class Plugin(_Closed):
    use: Spec
    weight: Annotated[Number, _is("Multiplies its scores.")] = _OPTIONAL
    args: Annotated[dict[str, Any], _is("Its constructor's keyword arguments.")] = _OPTIONAL


class Profile(_Closed):
    name: str = _OPTIONAL
    plugins: list[Spec | Plugin] = _OPTIONAL


class Configuration(_Closed):
    """moorage's own file, or YuniKorn's queues.yaml."""

    version: Annotated[Literal[1], _is("The format's version.")] = _OPTIONAL
    dialect: Annotated[Literal["moorage", "yunikorn", "kubernetes", "gpu-cluster"], _is("Whose defaults apply.")] = (
        _OPTIONAL
    )
    plugins: Annotated[list[Spec | Plugin], _is("The plugins of the only profile.")] = _OPTIONAL
    profiles: Annotated[list[Profile], _is("In place of `plugins`. The first is the default.")] = _OPTIONAL
    queues: Annotated[list[Queue], _is("Root's children.")] = _OPTIONAL
    partitions: Annotated[list[Partition], _is("In place of `queues`: sets of nodes, each with a tree.")] = _OPTIONAL
    checksum: Annotated[str, _IGNORED] = _OPTIONAL
    node_order: Annotated[str, _as_in(model.PartitionConfig, "node_order", "Settles ties between nodes.")] = _OPTIONAL
    resource_weights: Annotated[dict[str, Number], _is("How much each resource counts in a node's usage.")] = _OPTIONAL
    ask_order: Annotated[Literal["application", "priority"], _is("How a leaf's asks are served.")] = _OPTIONAL
    reservations: Annotated[str, _as_in(model.Config, "reservations", "For an old ask that fits nowhere.")] = _OPTIONAL
    hold_after: Annotated[Number | Duration, _is("Seconds that an ask waits before room is held for it.")] = _OPTIONAL
    hold_share: Annotated[Number, _is("The fraction of the nodes that extra holds may fill.")] = _OPTIONAL
    extra_holds_after: Annotated[
        Number | Duration, _is("Seconds that the head waits before extra holds may fill hold_share.")
    ] = _OPTIONAL
    idle_timeout: Annotated[Number | Timeout, _is("Seconds until an idle application ends, or `never`.")] = _OPTIONAL
    empty_asks: Annotated[str, _as_in(model.Config, "empty_asks", "What becomes of an ask for nothing.")] = _OPTIONAL
    cluster_quota: Annotated[Flag, _is("Whether root's max is the capacity of all nodes.")] = _OPTIONAL
    preemption: Annotated[Policy | list[Policy], _is("Who may evict whom. [reclaim, priority] is both.")] = _OPTIONAL
    strict_budgets: Annotated[Flag, _is("Whether a spent disruption budget forbids an eviction.")] = _OPTIONAL
    release_timeout: Annotated[Number | Timeout, _is("Seconds that asks wait for overdue leaving work.")] = _OPTIONAL
    shares: Annotated[str, _as_in(model.Config, "shares", "How a queue's share is measured.")] = _OPTIONAL
    keep_guarantees: Annotated[Flag, _is("Whether an idle guarantee is kept from other queues.")] = _OPTIONAL
    topology: Annotated[list[str], _is("The node attributes that make the network's tree, widest first.")] = _OPTIONAL
    layouts: Annotated[str, _as_in(model.Config, "layouts", "Which domain a gang with a topology takes.")] = _OPTIONAL
    half_life: Annotated[Number | Duration, _is("Seconds in which a queue's past use fades by half.")] = _OPTIONAL
