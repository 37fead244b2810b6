"""Records the calls that the engine makes to plugins, and their answers."""

import inspect
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial, wraps
from typing import Any, NamedTuple

from moorage._core import App, Ask, Node
from moorage.framework.compile import Hook, compile_plugin, find_hooks
from moorage.framework.plugin import SKIP, Context, Plugin

HookName = tuple[str, str]
"""A plugin and one of its hooks."""

_VERDICTS = frozenset({"pre_filter", "filter", "filter_domain", "pre_score", "reserve", "permit", "pre_bind", "bind"})
# The engine calls these hooks once per subject, so the spy calls them again to compare the answers.
_ASKED_TWICE = frozenset({"sign", "sign_node", "choose_devices", "order_ask", "order_app", "order_victim"})
_LONGEST_UNDO_SECONDS = 0.02


class Answer(NamedTuple):
    plugin: str
    hook: str
    step: int
    is_probe: bool
    """Whether it answers a probe: an extra call between two steps, while nothing changes."""
    ask: Ask | None
    node: Node | None
    detail: str
    """The call's other subject, if any: a victim, an application or a domain."""
    value: Any
    signature: Hashable = None
    node_signature: Hashable = None
    is_static: bool = False
    invalidations: tuple[int, ...] = ()
    """How often the plugin has invalidated: everything, this node, and any one node."""


class _CountingContext(Context):
    """Counts invalidations: of all nodes under None, and of one node under both its id and the empty string."""

    def __init__(self, counts: Counter[str | None], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._counts = counts

    def invalidate(self, node: str | None = None) -> None:
        super().invalidate(node)
        self._counts.update([None] if node is None else [node, ""])


class Spy:
    """The `PluginObserver` of a check: it wraps the plugins' hooks to record every call."""

    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self.answers: list[Answer] = []
        self.repeated_answers: list[tuple[Answer, Answer]] = []
        """Pairs of answers to one question, asked twice in a row."""
        self.last_arguments: tuple[Any, ...] = ()
        self.calls: Counter[HookName] = Counter()
        self.seconds: defaultdict[HookName, float] = defaultdict(float)
        self.reached: set[HookName] = set()
        self.hooks: dict[HookName, Hook] = {}
        self.step, self.is_probe, self.is_counting = 0, False, True
        self._invalidations: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
        self._static: set[str] = set()
        for plugin in plugins:
            self._register(plugin)

    @property
    def planners(self) -> list[str]:
        return [plugin for plugin, hook in self.hooks if hook == "plan"]

    def plans(self) -> list[Answer]:
        return [answer for answer in self.answers if answer.hook == "plan"]

    def reserve_and_undo(self, ask: Ask, node: Node, times: int) -> None:
        """Call `reserve` and `unreserve` in turn. A small leak shows only once it has added up."""
        for plugin in (plugin for plugin, hook in self.hooks if hook == "reserve"):
            reserve, unreserve = self.hooks[plugin, "reserve"], self.hooks.get((plugin, "unreserve"))
            takes_state = any("state" in inspect.signature(hook).parameters for hook in (reserve, unreserve) if hook)
            if takes_state or self._signature(plugin, "sign", ask) is SKIP:
                continue
            deadline, replies = time.process_time() + _LONGEST_UNDO_SECONDS, []
            for _ in range(times):
                replies.append(reserve(ask, node))
                if replies[-1] is None and unreserve:
                    unreserve(ask, node)
                if replies[-1] is not None or time.process_time() > deadline:
                    break
            for reply in (replies[0], replies[-1]):
                self.answers += self._to_answers(plugin, "reserve", (ask, node), reply)

    def instrument(self, plugin: Plugin, hooks: dict[str, Hook]) -> tuple[dict[str, Hook], Callable[..., Context]]:
        watched = (name for name in hooks if (plugin.name, name) in self.hooks)
        wrapped = {name: wraps(hooks[name])(partial(self._intercept, plugin.name, name)) for name in watched}
        return hooks | wrapped, partial(_CountingContext, self._invalidations[plugin.name])

    def _register(self, plugin: Plugin) -> None:
        while any(name == plugin.name for name, _ in self.hooks):
            plugin.name += "'"
        defined = find_hooks(plugin)
        compiled = compile_plugin(plugin, defined, None)
        if compiled.static:
            self._static.add(plugin.name)
        self.hooks |= {(plugin.name, name): hook for name, hook in defined.items() if name in compiled.hooks}

    def _intercept(self, plugin: str, name: str, *arguments: Any, **state: Any) -> Any:
        self.reached.add((plugin, name))
        self.last_arguments = arguments
        try:
            start = time.perf_counter()
            reply = self._call(plugin, name, arguments, state)
            if self.is_counting and not self.is_probe:
                self.seconds[plugin, name] += time.perf_counter() - start
                self.calls[plugin, name] += 1
            # Skip a malformed reply, which the engine is about to report as a fault.
            with suppress(TypeError, ValueError, AttributeError):
                self.answers += (answers := list(self._to_answers(plugin, name, arguments, reply)))
                if name in _ASKED_TWICE and not state:
                    again = self._to_answers(plugin, name, arguments, self._call(plugin, name, arguments, state))
                    self.repeated_answers += zip(answers, again, strict=True)
            return reply
        except SystemExit as error:
            raise RuntimeError("it ends the process") from error

    def _call(self, plugin: str, hook: str, arguments: Sequence[Any], state: dict[str, Any]) -> Any:
        return self.hooks[plugin, hook](*arguments, **state)

    def _to_answers(self, plugin: str, hook: str, arguments: Sequence[Any], reply: Any) -> Iterator[Answer]:
        if hook in ("setup", "unreserve", "post_bind"):
            return
        if hook == "plan":
            # A plan answers with its actions, which show in where it leaves the jobs.
            running = {job.key: list(job.nodes) for job in arguments[0].running()}
            yield Answer(plugin, hook, self.step, False, None, None, f"the cycle at {arguments[0].now:g} s", running)
            return
        ask = arguments[0] if isinstance(arguments[0], Ask) else None
        if hook == "score_batch":
            replies = [(node, float(score)) for node, score in zip(arguments[1].nodes, reply, strict=True)]
        else:
            replies = [
                (arguments[-1] if isinstance(arguments[-1], Node) else None, _comparable(hook, arguments, reply))
            ]
        detail = _detail(hook, arguments)
        for node, value in replies:
            promises = self._promises(plugin, ask, node) if self.is_probe else ()
            yield Answer(plugin, hook, self.step, self.is_probe, ask, node, detail, value, *promises)

    def _promises(self, plugin: str, ask: Ask | None, node: Node | None) -> tuple[Any, ...]:
        """The fields of an `Answer` from `signature` on."""
        counts = self._invalidations[plugin]
        signatures = self._signature(plugin, "sign", ask), self._signature(plugin, "sign_node", node)
        return *signatures, plugin in self._static, (counts[None], counts[node and node.id], counts[""])

    def _signature(self, plugin: str, hook: str, view: Ask | Node | None) -> Hashable:
        """The value of `sign` or `sign_node`. A fault gives None here, and is left for the engine to report."""
        if view is None or (plugin, hook) not in self.hooks:
            return None
        try:
            signature: Hashable = self.hooks[plugin, hook](view)
            hash(signature)
        except Exception:
            return None
        return signature


class NoSignatureSpy(Spy):
    """Makes `sign` return None, which turns caching off."""

    def _call(self, plugin: str, hook: str, arguments: Sequence[Any], state: dict[str, Any]) -> Any:
        reply = super()._call(plugin, hook, arguments, state)
        return None if hook == "sign" and reply is not SKIP else reply


def _comparable(hook: str, arguments: Sequence[Any], reply: Any) -> Any:
    """The part of a reply that affects the decision, which excludes the wording of a refusal."""
    if hook in _VERDICTS or reply is SKIP:
        return "a refusal" if isinstance(reply, str) else "SKIP" if reply is SKIP else reply and type(reply).__name__
    match hook:
        case "score":
            return float(reply)
        case "normalize_score":
            return {node: float(score) for node, score in (arguments[1] if reply is None else reply).items()}
        case "score_domains":
            return [float(reply[domain]) for domain in arguments[1] if domain in reply]
        case "choose_devices" if reply is not None:
            return sorted(map(int, reply)) if isinstance(reply, Sequence) else str(reply)
        case "post_filter" if reply is not None:
            return list(reply) if isinstance(reply, Sequence) else None
    return reply


def _detail(hook: str, arguments: Sequence[Any]) -> str:
    if hook == "order_victim":
        return f"victim {arguments[1].key}"
    if hook == "filter_domain":
        return f"domain {arguments[1]!r}"
    return f"application {arguments[0].id}" if isinstance(arguments[0], App) else ""
