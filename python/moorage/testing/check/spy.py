"""Listening to what the engine asks of plugins, and what they answer."""

from __future__ import annotations

import inspect
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial, wraps
from typing import Any, NamedTuple

from moorage._core import App, Ask, Node
from moorage.framework.compile import Hook, compile_stage, find_hooks
from moorage.framework.plugin import SKIP, Context, Plugin

HookName = tuple[str, str]
"""A plugin and one of its hooks."""

_VERDICTS = frozenset({"pre_filter", "filter", "filter_domain", "pre_score", "reserve", "permit", "pre_bind", "bind"})
# The engine asks these once, so the spy asks again.
_ASKED_TWICE = frozenset({"sign", "sign_node", "choose_devices", "order_ask", "order_app", "order_victim"})
_LONGEST_REHEARSAL_SECONDS = 0.02


class Answer(NamedTuple):
    plugin: str
    hook: str
    step: int
    is_look: bool
    """Given between two steps, while nothing changes."""
    ask: Ask | None
    node: Node | None
    detail: str
    """What else it is about: a victim, an application or a domain."""
    value: Any
    signature: Hashable = None
    node_signature: Hashable = None
    is_static: bool = False
    epochs: tuple[int, ...] = ()
    """How often the plugin has invalidated: everything, this node, and any one node."""


class Spy:
    """Replaces the hooks of these instances with ones that take notes."""

    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self.answers: list[Answer] = []
        self.second_thoughts: list[tuple[Answer, Answer]] = []
        """Pairs of answers to one question, asked twice in a row."""
        self.last_question: tuple[Any, ...] = ()
        self.calls: Counter[HookName] = Counter()
        self.seconds: defaultdict[HookName, float] = defaultdict(float)
        self.reached: set[HookName] = set()
        self.hooks: dict[HookName, Hook] = {}
        self.step, self.is_look, self.is_counting = 0, False, True
        self._is_inside = False
        self._invalidations: Counter[tuple[str, str | None]] = Counter()
        self._static: set[str] = set()
        for plugin in plugins:
            self._listen_to(plugin)

    def rehearse(self, ask: Ask, node: Node, times: int) -> None:
        """Call `reserve` and `unreserve` in turn. A small leak shows only once it has added up."""
        for plugin in (plugin for plugin, hook in self.hooks if hook == "reserve"):
            reserve, unreserve = self.hooks[plugin, "reserve"], self.hooks.get((plugin, "unreserve"))
            takes_state = any("state" in inspect.signature(hook).parameters for hook in (reserve, unreserve) if hook)
            if takes_state or self._signature(plugin, "sign", ask) is SKIP:
                continue
            deadline, replies = time.process_time() + _LONGEST_REHEARSAL_SECONDS, []
            for _ in range(times):
                replies.append(reserve(ask, node))
                if replies[-1] is None and unreserve:
                    unreserve(ask, node)
                if replies[-1] is not None or time.process_time() > deadline:
                    break
            for reply in (replies[0], replies[-1]):
                self.answers += self._notes(plugin, "reserve", (ask, node), reply)

    def _listen_to(self, plugin: Plugin) -> None:
        while any(name == plugin.name for name, _ in self.hooks):
            plugin.name += "'"
        defined = find_hooks(plugin)
        stage = compile_stage(plugin, defined, None)
        if stage.static:
            self._static.add(plugin.name)
        for name in (name for name in defined if name in stage.hooks):
            self.hooks[plugin.name, name] = defined[name]
            vars(plugin)[name] = wraps(defined[name])(partial(self._intercept, plugin, name))

    def _intercept(self, plugin: Plugin, name: str, *arguments: Any, **state: Any) -> Any:
        hook = self.hooks[plugin.name, name]
        self.reached.add((plugin.name, name))
        if self._is_inside:
            return hook(*arguments, **state)
        if name == "setup":
            self._watch_context(plugin.name, arguments[0])
        self._is_inside, self.last_question = True, arguments
        try:
            start = time.perf_counter()
            reply = self._call(plugin, hook, arguments, state)
            if self.is_counting and not self.is_look:
                self.seconds[plugin.name, name] += time.perf_counter() - start
                self.calls[plugin.name, name] += 1
            # What the engine will refuse anyway need not be understood.
            with suppress(TypeError, ValueError, AttributeError):
                self.answers += (answers := list(self._notes(plugin.name, name, arguments, reply)))
                if name in _ASKED_TWICE and not state:
                    again = self._notes(plugin.name, name, arguments, self._call(plugin, hook, arguments, state))
                    self.second_thoughts += zip(answers, again, strict=True)
            return reply
        except SystemExit as error:
            raise RuntimeError("it ends the process") from error
        finally:
            self._is_inside = False

    def _call(self, plugin: Plugin, hook: Hook, arguments: Sequence[Any], state: dict[str, Any]) -> Any:
        return hook(*arguments, **state)

    def _watch_context(self, plugin: str, context: Context) -> None:
        def invalidate(node: str | None = None, *, real: Callable[[str | None], None] = context.invalidate) -> None:
            real(node)
            self._invalidations.update([(plugin, node), *[(plugin, "")] * (node is not None)])

        vars(context)["invalidate"] = invalidate

    def _notes(self, plugin: str, hook: str, arguments: Sequence[Any], reply: Any) -> Iterator[Answer]:
        if hook in ("setup", "unreserve", "post_bind"):
            return
        ask = arguments[0] if isinstance(arguments[0], Ask) else None
        if hook == "score_batch":
            replies = [(node, float(score)) for node, score in zip(arguments[1].nodes, reply, strict=True)]
        else:
            replies = [(arguments[-1] if isinstance(arguments[-1], Node) else None, _gist(hook, arguments, reply))]
        for node, value in replies:
            answer = Answer(plugin, hook, self.step, self.is_look, ask, node, _detail(hook, arguments), value)
            yield self._with_promises(answer) if self.is_look else answer

    def _with_promises(self, answer: Answer) -> Answer:
        plugin, node = answer.plugin, answer.node
        return answer._replace(
            signature=self._signature(plugin, "sign", answer.ask),
            node_signature=self._signature(plugin, "sign_node", node),
            is_static=plugin in self._static,
            epochs=tuple(self._invalidations[plugin, scope] for scope in (None, node and node.id, "")),
        )

    def _signature(self, plugin: str, hook: str, subject: Ask | Node | None) -> Hashable:
        """A fault here is left for the engine to find."""
        if subject is None or (plugin, hook) not in self.hooks:
            return None
        try:
            hash(signature := self.hooks[plugin, hook](subject))
        except Exception:
            return None
        return signature if isinstance(signature, Hashable) else None


class Unsigner(Spy):
    """Withdraws every promise that `sign` makes."""

    def _call(self, plugin: Plugin, hook: Hook, arguments: Sequence[Any], state: dict[str, Any]) -> Any:
        reply = hook(*arguments, **state)
        return None if hook is self.hooks.get((plugin.name, "sign")) and reply is not SKIP else reply


def _gist(hook: str, arguments: Sequence[Any], reply: Any) -> Any:
    """The part of a reply that a decision rests on. The wording of a refusal is not."""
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
