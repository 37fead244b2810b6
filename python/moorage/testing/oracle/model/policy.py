"""Plugins as their documentation describes them: every hook is called every time, and no signature is trusted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from moorage._core import Node
from moorage.framework.compile import CompiledPlugin, Hook, compile_plugin, find_hooks
from moorage.framework.plugin import SKIP, Plugin, Request
from moorage.loader.specs import load_plugins
from moorage.testing.builders import FixedContext
from moorage.testing.oracle.model.entities import Application, ModelNode, Work
from moorage.testing.oracle.model.state import ModelState
from moorage.testing.oracle.model.views import NodeViews, app_view

ORDER_HOOKS = frozenset({"order_ask", "order_app", "order_victim"})
MODELLED_HOOKS = ORDER_HOOKS | {
    *("sign", "sign_node", "pre_filter", "filter", "pre_score", "score", "score_batch", "normalize_score"),
    *("domain", "filter_domain", "score_domains", "choose_devices", "reserve", "unreserve"),
}
POINTS_PER_SCORE = 1e9


class HookFault(Exception):
    """A hook raised, or returned an invalid value."""


class Policy:
    """The configuration's first profile, then the plugins that were passed in."""

    def __init__(self, model: ModelState, plugins: Sequence[Plugin], seed: int, workload: Sequence[Request]) -> None:
        self._model, self._views = model, NodeViews(model)
        self._reserved: dict[Work, list[tuple[CompiledPlugin, Node, dict[str, Any]]]] = {}
        entries = model.config.profiles[0].plugins
        configured = [(plugin, entry.weight) for entry in entries for plugin in load_plugins(entry.use, entry.args)]
        self._stages = []
        for plugin, weight in [*configured, *((plugin, None) for plugin in plugins)]:
            hooks = find_hooks(plugin)
            if setup := hooks.pop("setup", None):
                setup(FixedContext(self._views, seed, workload))
            self._stages.append(compile_plugin(plugin, hooks, weight))
        self.hooks = {name for stage in self._stages for name in stage.hooks}

    def rank_ask(self, work: Work) -> Any:
        return self._rank("order_ask", work.ask)

    def rank_app(self, app: Application, waiting: Sequence[Work], allocated: Sequence[Work]) -> Any:
        return self._rank("order_app", app_view(app, waiting, allocated)) if "order_app" in self.hooks else []

    def rank_victim(self, work: Work, victim: Work) -> Any:
        return self._rank("order_victim", work.ask, self._views.of_running(victim))

    def active_plugins(self, work: Work) -> list[CompiledPlugin]:
        with _faults():
            return [it for it in self._stages if "sign" not in it.hooks or it.hooks["sign"](work.ask) is not SKIP]

    def place(self, work: Work, with_room: Sequence[ModelNode]) -> tuple[ModelNode, tuple[int, ...]] | None:
        """The best of these nodes, which are given in tie-break order, and the devices to use there."""
        stages, nodes = self.active_plugins(work), {node: self._views.of(node) for node in with_room}
        for stage in stages:
            if stage.state is not None:
                stage.state.clear()
        with _faults():
            nodes = _filter(stages, work, nodes)
            scored = [] if work.ask.required_node or not nodes else stages
            points = [_points(stage, work, list(nodes.values())) for stage in scored]
            for node in sorted(nodes, key=lambda node: -sum(each.get(node.id, 0) for each in points)):
                devices = _choose_devices(stages, work, node, nodes[node])
                if self._reserve(work, nodes[node]):
                    return node, devices
        return None

    def recover(self, work: Work) -> None:
        """Call `reserve` for recovered work. A refusal does not stop the work; that plugin gets no `unreserve`."""
        for stage in (stage for stage in self._stages if stage.hooks.keys() & {"reserve", "unreserve"}):
            assert work.node
            ask, node = self._views.of_running(work), self._views.of(work.node)
            if "reserve" not in stage.hooks or stage.hooks["reserve"](ask, node) is None:
                self._reserved.setdefault(work, []).append((stage, node, {}))

    def unreserve_ended(self) -> None:
        while self._model.to_unreserve:
            self._unreserve(self._model.to_unreserve.pop(0))

    def _reserve(self, work: Work, node: Node) -> bool:
        accepted = False
        try:
            for stage in self._stages:
                if "reserve" in stage.hooks and stage.hooks["reserve"](work.ask, node) is not None:
                    return False
                self._reserved.setdefault(work, []).append((stage, node, dict(stage.state or {})))
            accepted = True
        finally:
            if not accepted:
                self._unreserve(work)
        return True

    def _unreserve(self, work: Work) -> None:
        for stage, node, state in reversed(self._reserved.pop(work, [])):
            if stage.state is not None:
                stage.state.clear()
                stage.state.update(state)
            if "unreserve" in stage.hooks:
                stage.hooks["unreserve"](work.ask, node)

    def _rank(self, hook: str, *arguments: object) -> Any:
        return [_comparable(stage.hooks[hook](*arguments)) for stage in self._stages if hook in stage.hooks]


@contextmanager
def _faults() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise HookFault from error


def _comparable(key: Any) -> Any:
    """Numbers go before strings, and strings before tuples."""
    if isinstance(key, tuple | list):
        return 2, [_comparable(part) for part in key]
    return int(isinstance(key, str)), key


def _filter(stages: Sequence[CompiledPlugin], work: Work, nodes: dict[ModelNode, Node]) -> dict[ModelNode, Node]:
    filters = []
    for stage in stages:
        verdict = stage.hooks["pre_filter"](work.ask) if "pre_filter" in stage.hooks else None
        if isinstance(verdict, str):
            return {}
        if verdict is None:
            filters.append(stage.hooks)

    def admits(hooks: Mapping[str, Hook], node: Node) -> bool:
        if "filter" in hooks and hooks["filter"](work.ask, node) is not None:
            return False
        return "filter_domain" not in hooks or hooks["filter_domain"](work.ask, hooks["domain"](work.ask, node)) is None

    return {node: view for node, view in nodes.items() if all(admits(hooks, view) for hooks in filters)}


def _points(stage: CompiledPlugin, work: Work, nodes: Sequence[Node]) -> dict[str, int]:
    hooks, ask = stage.hooks, work.ask
    score = hooks.get("score") or (stage.kernel and stage.kernel.score)
    if not score and not hooks.keys() & {"score_batch", "score_domains"}:
        return {}
    if "pre_score" in hooks and hooks["pre_score"](ask, *[nodes] * stage.pre_score_sees_nodes) is SKIP:
        return {}
    if "score_domains" in hooks:
        domains = [hooks["domain"](ask, node) for node in nodes]
        if (by_domain := hooks["score_domains"](ask, dict(Counter(domains)))) is SKIP:
            return {}
        raw = [by_domain[domain] for domain in domains]
    else:
        raw = [score(ask, node) for node in nodes] if score else hooks["score_batch"](ask, nodes)
    scores = {node.id: float(value) for node, value in zip(nodes, raw, strict=True)}
    if "normalize_score" in hooks:
        scores = hooks["normalize_score"](ask, scores) or scores
    elif stage.normalize:
        highest = max(scores.values())
        scores = {name: 100 * value // highest if highest else 0 for name, value in scores.items()}
        scores = {name: 100 - value for name, value in scores.items()} if stage.normalize == "reverse" else scores
    if not all(0 <= value <= 100 for value in scores.values()):
        raise ValueError("a score is out of range")
    return {name: int(value * (stage.weight * POINTS_PER_SCORE) + 0.5) for name, value in scores.items()}


def _choose_devices(stages: Sequence[CompiledPlugin], work: Work, node: ModelNode, view: Node) -> tuple[int, ...]:
    for stage in stages if work.ask.gpu else ():
        choose = stage.hooks.get("choose_devices") or (stage.kernel and stage.kernel.choose_devices)
        if choose and (chosen := choose(work.ask, view)) is not None:
            return tuple(sorted(chosen))
    return node.default_devices(work.ask.gpu)
