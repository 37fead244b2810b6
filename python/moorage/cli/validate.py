"""`moorage validate`: check a configuration, and draw its queues."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from moorage import ConfigWarning, InputError, Scheduler
from moorage._util.text import counted
from moorage.cli.options import SkipUnknownPlugins
from moorage.config import Config, load_config
from moorage.config.amounts import describe
from moorage.config.model import Acl, Limit, PartitionConfig, PlacementRule, QueueConfig, QueueSettings, RuleFilter
from moorage.config.skipping import skipped_note

if TYPE_CHECKING:
    from rich.tree import Tree

JSON_VERSION = 1


def _print_schema(wanted: bool) -> None:
    if wanted:
        from moorage.config.schema import json_schema

        print(json.dumps(json_schema(), indent=2))
        raise typer.Exit


def validate(
    config: Annotated[
        Path,
        typer.Argument(
            metavar="CONFIG",
            help="moorage's own file, YuniKorn's queues.yaml, a KubeSchedulerConfiguration or "
            "volcano-scheduler.conf. The last three may be in their ConfigMap or Helm values.",
        ),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the resolved configuration as JSON.")] = False,
    schema: Annotated[
        bool,
        typer.Option(
            "--schema", callback=_print_schema, is_eager=True, help="Only print the JSON Schema, for an editor."
        ),
    ] = False,
    skip_unknown_plugins: SkipUnknownPlugins = False,
) -> None:
    """Check a configuration, load its plugins and draw its queues."""
    loaded, notes = _check(config, skip_unknown_plugins)
    for note in notes:
        warnings.warn(note, ConfigWarning, stacklevel=1)
    if as_json:
        resolved = msgspec.to_builtins(loaded, enc_hook=dict, order="deterministic")
        print(json.dumps({"version": JSON_VERSION, "valid": True, "warnings": notes, **resolved}, indent=2))
    else:
        _draw(config, loaded, len(notes))


def _check(path: Path, skip_unknown_plugins: bool) -> tuple[Config, list[str]]:
    from moorage.config.queues.guarantees import undefended_guarantees
    from moorage.config.source import IncompatibleWarning

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConfigWarning)
        config = load_config(path, skip_unknown_plugins=skip_unknown_plugins)
    for warning in caught:
        if isinstance(warning.message, IncompatibleWarning):
            raise warning.message.args[0]
    try:
        Scheduler(config)
    except InputError as error:
        error.file = error.file or path
        raise
    undefended = (f"{path}: {note}" for note in undefended_guarantees(config))
    return config, [*(str(warning.message) for warning in caught), *skipped_note(config), *undefended]


def _draw(path: Path, config: Config, warned: int) -> None:
    from moorage._util.terminal import plain_console

    console = plain_console()
    for partition in config.partitions:
        console.print(f"partition {partition.name}", style="bold")
        console.print(f"  {_node_order(partition)}")
        console.print(f"  placement: {'; then '.join(map(_rule, partition.rules))}")
        console.print(_tree(partition.root, None), "")
    for profile in config.profiles:
        if uses := [str(it.use) + ("" if it.weight is None else f" (weight {it.weight:g})") for it in profile.plugins]:
            console.print(f"profile {profile.name}: {', '.join(uses)}", soft_wrap=True)
    policy = "reclaim and priority" if config.priority_across else config.preemption
    idle = "never" if config.idle_timeout is None else f"{config.idle_timeout:g} s"
    console.print(
        f"dialect {config.dialect}: preemption {policy}, reservations {config.reservations}, "
        f"idle_timeout {idle}, empty_asks {config.empty_asks}, cluster_quota {str(config.cluster_quota).lower()}",
        soft_wrap=True,
    )
    console.print(_sharing(config), soft_wrap=True)
    ending = f", with {counted(warned, 'warning')}" if warned else ""
    console.print(f"{path} is valid{ending}", style="yellow" if warned else "green", soft_wrap=True)


def _sharing(config: Config) -> str:
    words = [f"shares {config.shares}"]
    if config.keep_guarantees:
        words.append("idle guarantees are kept")
    if config.half_life is not None:
        words.append(f"half_life {config.half_life:g} s")
    if config.reservations == "hold":
        words.append(f"hold_after {config.hold_after:g} s, hold_share {config.hold_share:g}")
    return ", ".join(words)


def _tree(queue: QueueConfig, parent: QueueConfig | None) -> Tree:
    from rich.text import Text
    from rich.tree import Tree

    label = Text.assemble((queue.path, "bold"), "" if queue.leaf or queue.children else " (parent)")
    for fact in _facts(queue, parent):
        label.append(f"\n  {fact}", "dim")
    tree = Tree(label)
    tree.children.extend(_tree(child, queue) for child in queue.children)
    return tree


def _facts(queue: QueueConfig, parent: QueueConfig | None) -> Iterator[str]:
    yield from _settings(queue.settings)
    if parent is None or queue.acl != parent.acl:
        yield f"submit: {_acl(queue.acl)}"
    yield from map(_limit, queue.limits)
    if queue.template != (parent.template if parent else QueueSettings()):
        yield f"created leaves: {'; '.join(_settings(queue.template)) or 'defaults'}"


def _settings(settings: QueueSettings) -> Iterator[str]:
    """Describe the settings that differ from the defaults."""
    defaults = QueueSettings()
    words = {
        "guaranteed": f"guaranteed: {describe(settings.guaranteed)}",
        "deserved": f"deserved: {describe(settings.deserved)}",
        "weight": f"weight: {settings.weight:g}",
        "max": f"max: {describe(settings.max)}",
        "max_applications": f"max applications: {settings.max_applications}",
        "sort": f"order: {settings.sort}",
        "sort_by_priority": "priority comes second",
        "priority_offset": f"priority offset: {settings.priority_offset:+}",
        "priority_fence": "priority fence",
        "preemption": f"preemption: {settings.preemption}",
        "preemption_delay": f"preemption delay: {settings.preemption_delay:g} s",
        "preempt_within": "preempts by priority within itself",
        "reclaimable": "not reclaimable",
        "allows_opt_out": "pods that opt out keep borrowed room",
        "min_runtime": f"minimum runtime: {settings.min_runtime:g} s",
    }
    return (text for name, text in words.items() if getattr(settings, name) != getattr(defaults, name))


def _principals(who: Acl | Limit | RuleFilter) -> str:
    return " and ".join(
        f"{kind} matching {members}" if isinstance(members, str) else f"{kind} {', '.join(sorted(members))}"
        for kind, members in (("users", who.users), ("groups", who.groups))
        if members
    )


def _acl(acl: Acl) -> str:
    return "everyone" if acl.everyone else _principals(acl) or "nobody"


def _limit(limit: Limit) -> str:
    caps = (describe(limit.max_resources), f"{limit.max_applications} applications" if limit.max_applications else "")
    return f"limit for {_principals(limit)}: {', '.join(filter(None, caps))}"


def _rule(rule: PlacementRule) -> str:
    words = [rule.name, rule.value, "(create)" if rule.create else ""]
    if rule.filter:
        words += ["except for" if rule.filter.deny else "for", _principals(rule.filter) or "nobody"]
    if rule.parent:
        words += ["under", _rule(rule.parent)]
    return " ".join(filter(None, words))


def _node_order(partition: PartitionConfig) -> str:
    weights = ", ".join(f"{name} {weight:g}" for name, weight in partition.resource_weights)
    return f"node order: {partition.node_order} (weights {weights}){'' if partition.preempt else '; preemption off'}"
