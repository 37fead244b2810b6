"""What is compared: the variants, their names, and the checks that they pass before anything runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from moorage.config import ConfigSource, load_config
from moorage.errors import DuplicateError, InputError, NotFoundError, suggestion
from moorage.loader.specs import PluginSource

DEFAULT_POLICIES = ("best-fit", "fgd")


@dataclass(frozen=True)
class Variant:
    """One way to schedule. All fields except the name are arguments of `moorage.sim.simulate`."""

    name: str
    policy: str | None = None
    plugins: Sequence[PluginSource] = ()
    config: ConfigSource | None = None


def cross(policies: Sequence[str], plugins: Sequence[PluginSource], configs: Sequence[ConfigSource]) -> list[Variant]:
    """Each policy and each plugin under each configuration. A name says only what tells its variant apart."""
    by_policy = [Variant(policy, policy) for policy in policies]
    by_policy += [Variant(name, plugins=[plugin]) for name, plugin in zip(_names(plugins), plugins, strict=True)]
    if not configs:
        return by_policy
    # Each configuration is read only once, because it may come from a pipe.
    settings = [Variant(name, config=load_config(each)) for name, each in zip(_names(configs), configs, strict=True)]
    if not by_policy:
        return settings
    if len(settings) == 1:
        return [replace(variant, config=settings[0].config) for variant in by_policy]
    return [
        replace(variant, name=each.name if len(by_policy) == 1 else f"{each.name} + {variant.name}", config=each.config)
        for each in settings
        for variant in by_policy
    ]


def baseline_first(variants: Sequence[Variant], baseline: str | None) -> list[Variant]:
    """Check the variants' names, and move the one named `baseline` to the front."""
    for variant in variants:
        if not isinstance(variant, Variant) or not isinstance(variant.name, str):
            raise InputError(f"expected a Variant with a name, but found {variant!r}")
    names = Counter(variant.name for variant in variants)
    for name, count in names.items():
        if count > 1:
            raise DuplicateError(f"{name!r} is compared twice")
    if baseline is None:
        return list(variants)
    # A variant is named after its file without the folder, but the user may type the whole path.
    wanted = baseline if baseline in names else Path(baseline).name
    if wanted not in names:
        raise NotFoundError(f"the baseline {baseline!r} is none of {', '.join(names)}{suggestion(baseline, names)}")
    return sorted(variants, key=lambda variant: variant.name != wanted)


def _names(sources: Sequence[PluginSource | ConfigSource]) -> list[str]:
    """A name for each source: the short name if unique, or else a file's path or an object's position in the list."""
    short = [_short_name(source) for source in sources]
    return [
        name if short.count(name) == 1 else str(source) if _is_path(source) else f"{name} {place}"
        for place, (name, source) in enumerate(zip(short, sources, strict=True), start=1)
    ]


def _short_name(source: PluginSource | ConfigSource) -> str:
    if _is_path(source):
        return Path(str(source)).name
    return source.__name__ if isinstance(source, type) else str(getattr(source, "name", "configuration"))


def _is_path(source: object) -> bool:
    return isinstance(source, PathLike) or (isinstance(source, str) and "\n" not in source)
