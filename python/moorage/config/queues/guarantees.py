"""Finds the guarantees that no preemption will ever defend."""

from collections import defaultdict
from collections.abc import Iterator

from moorage.config.model import Config, PartitionConfig, QueueConfig

_MOST_NAMED = 5


def undefended_guarantees(config: Config) -> Iterator[str]:
    """A sentence for each cause, naming its queues."""
    if config.keep_guarantees:
        return
    paths_by_cause = defaultdict(list)
    for partition in config.partitions:
        for queue in partition.queues.values():
            is_guaranteed = queue is not partition.root and (queue.settings.guaranteed or queue.template.guaranteed)
            if is_guaranteed and (cause := _cause_in_policy(config, partition) or _cause(config, partition, queue)):
                paths_by_cause[cause].append(queue.path)
    for cause, paths in paths_by_cause.items():
        more = f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else ""
        yield f"nothing is ever evicted for the guarantee of {', '.join(paths[:_MOST_NAMED])}{more}: {cause}"


def _cause_in_policy(config: Config, partition: PartitionConfig) -> str | None:
    if config.volcano:
        return None if config.volcano.reclaims else "the actions lack reclaim"
    if config.preemption == "priority":
        return "`preemption: priority` ignores guarantees; write `preemption: [reclaim, priority]` for both"
    if config.preemption == "none":
        return "preemption is none"
    return None if partition.preempt else f"preemption is off in partition {partition.name}"


def _cause(config: Config, partition: PartitionConfig, queue: QueueConfig) -> str | None:
    if queue.settings.preemption == "fence" and queue.settings.guaranteed:
        return "a preemption fence keeps its asks from taking any room outside it"
    leaves_have_none = not any(it.template.guaranteed or (it.leaf and it.settings.guaranteed) for it in queue.walk())
    if config.preemption == "reclaim" and config.shares == "guarantee" and leaves_have_none:
        return "only a leaf reclaims, and no leaf below has a guarantee; give them one, or use `shares: weighted`"
    others = (it for it in partition.queues.values() if it.leaf and not f"{it.path}.".startswith(f"{queue.path}."))
    are_disabled = (it.settings.preemption == "disabled" or not it.settings.reclaimable for it in others)
    if next(are_disabled, False) and all(are_disabled) and not any(rule.create for rule in partition.rules):
        return "every other leaf has preemption disabled"
    return None
