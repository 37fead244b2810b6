"""Proxies for the views, which record the names that a plugin reads and the values that it compares them with."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from moorage._core import App, Ask, Cycle, Device, Job, Node, Resources
from moorage.framework.compile import Hook
from moorage.framework.plugin import Context, Plugin
from moorage.testing.check.spy import Spy

LabelKey = tuple[str, str]
"""A field of the vocabulary, and a key within it."""

_LABELS = ("attributes", "tags")
_NAMES = {"model": "devices", "user": "users", "key": "ask", "app": "app", "id": "node", "role": "role"}


@dataclass
class LabelUse:
    """What a plugin does with the text of one label or name."""

    expected: dict[str, None] = field(default_factory=dict)
    """The strings that the text is compared with, in the order seen."""
    number: type | None = None
    is_looked_up: bool = False
    is_split: bool = False
    is_paired: bool = False
    """Whether the text is compared with another label or name."""


class AccessLog:
    def __init__(self) -> None:
        self.uses: dict[LabelKey, LabelUse] = {}
        self.resources: dict[str, None] = {}
        self.reads_devices = False
        self.recent: list[tuple[LabelKey, str]] = []
        """The labels that the latest call of a hook has read."""

    def use(self, *place: str) -> LabelUse:
        return self.uses.setdefault((place[0], place[1]), LabelUse())

    def proxy(self, value: Any, name: str = "") -> Any:
        if isinstance(value, Ask | Node | Device | App):
            self.reads_devices |= isinstance(value, Device)
            return _View(value, self)
        if isinstance(value, Cycle):
            return _Cycle(value, self)
        if isinstance(value, Resources):
            return _Amounts(value, self)
        if name in _LABELS:
            return _Labels(value, name, self)
        if name == "role" and value is None:
            self.use(name, "")
        if name in _NAMES and value is not None:
            return _Text.of(value, self.use(_NAMES[name], ""))
        if type(value) in (list, tuple):
            return type(value)(map(self.proxy, value))
        return type(value)(self.proxy(value.nodes)) if type(value).__name__ == "Columns" else value


class TracingSpy(Spy):
    """Passes proxies to the hooks. A proxy is not a perfect imitation, so a fault in such a run is not reported."""

    def __init__(self, accesses: AccessLog, plugins: Sequence[Plugin]) -> None:
        self._accesses = accesses
        super().__init__(plugins)

    def instrument(self, plugin: Plugin, hooks: dict[str, Hook]) -> tuple[dict[str, Hook], Callable[..., Context]]:
        return super().instrument(plugin, hooks)[0], partial(_TracingContext, self._accesses)

    def _call(self, plugin: str, hook: str, arguments: Sequence[Any], state: dict[str, Any]) -> Any:
        self._accesses.recent.clear()
        return super()._call(plugin, hook, self._accesses.proxy(arguments), state)


class _TracingContext(Context):
    def __init__(self, accesses: AccessLog, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._accesses = accesses

    def nodes(self) -> Any:
        return self._accesses.proxy(super().nodes())

    def changes(self, cursor: int) -> Any:
        return self._accesses.proxy(super().changes(cursor))

    def waiting(self) -> Any:
        return self._accesses.proxy(super().waiting())


def _unwrap(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_unwrap, value))
    if type(value) is dict:
        return {_unwrap(key): _unwrap(each) for key, each in value.items()}
    return value.__wrapped__ if issubclass(type(value), _View) else value


class _View:
    """A proxy for a view. `Kernel`, which needs the real view, finds it in `__wrapped__`."""

    def __init__(self, real: Any, accesses: AccessLog) -> None:
        self.__wrapped__, self._accesses = real, accesses

    def __getattr__(self, name: str) -> Any:
        if callable(value := getattr(self.__wrapped__, name)):
            return lambda *arguments: value(*map(_unwrap, arguments))
        return self._accesses.proxy(value, "app" if name == "id" and isinstance(self.__wrapped__, App) else name)

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == _unwrap(other))

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


class _Cycle(_View):
    """A plan's cycle, with one proxy for each job, so that `is` tells jobs apart as it does in the real one."""

    def __init__(self, real: Cycle, accesses: AccessLog) -> None:
        super().__init__(real, accesses)
        self._jobs: dict[Job, _View] = {}

    def __getattr__(self, name: str) -> Any:
        if not callable(value := getattr(self.__wrapped__, name)):
            return value
        if name in ("pending", "running"):
            return lambda: [self._jobs.setdefault(job, _View(job, self._accesses)) for job in value()]
        return lambda *arguments, **named: self._accesses.proxy(value(*_unwrap(arguments), **_unwrap(named)))


class _Amounts(_View):
    def __getitem__(self, name: str) -> Any:
        return self.__wrapped__[self._record(name)]

    def __contains__(self, name: str) -> bool:
        return self._record(name) in self.__wrapped__

    def get(self, name: str, default: Any = None) -> Any:
        return self.__wrapped__.get(self._record(name), default)

    def _record(self, name: str) -> str:
        self._accesses.resources[str(name)] = None
        return name

    def __iter__(self) -> Iterator[str]:
        yield from self.__wrapped__

    def __len__(self) -> int:
        return len(self.__wrapped__)

    def __add__(self, other: Any) -> Any:
        return self._accesses.proxy(self.__wrapped__ + _unwrap(other))

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self._accesses.proxy(self.__wrapped__ - _unwrap(other))

    def __rsub__(self, other: Any) -> Any:
        return self._accesses.proxy(other - self.__wrapped__)


class _Labels(Mapping[str, str]):
    def __init__(self, real: Mapping[str, str], kind: str, accesses: AccessLog) -> None:
        self._labels, self._kind, self._accesses = real, kind, accesses

    def __getitem__(self, key: str) -> str:
        place = self._kind, str.__str__(key)
        use, value = self._accesses.use(*place), self._labels[place[1]]
        self._accesses.recent.append((place, value))
        return _Text.of(value, use)

    def get(self, key: str, default: Any = None) -> Any:
        if isinstance(default, str) and default and not isinstance(default, _Text):
            self._accesses.use(self._kind, str.__str__(key)).expected[default] = None
        return super().get(key, default)

    def __iter__(self) -> Iterator[str]:
        """The strings that keys are compared with are recorded under the empty key."""
        self._accesses.use(self._kind, "")
        return (_Text.of(key, self._accesses.use(self._kind, "")) for key in self._labels)

    def __len__(self) -> int:
        return len(self._labels)


class _Text(str):
    _use: LabelUse

    @classmethod
    def of(cls, text: str, use: LabelUse) -> _Text:
        made = cls(text)
        made._use = use
        return made

    def _expect(self, other: object, pattern: str = "{}") -> None:
        for each in other if isinstance(other, tuple) else (other,):
            if isinstance(each, _Text):
                self._use.is_paired = True
            elif isinstance(each, str) and each and each.isprintable():
                self._use.expected[pattern.format(each)] = None

    def __eq__(self, other: object) -> bool:
        self._expect(other)
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        self._expect(other)
        return super().__ne__(other)

    def __hash__(self) -> int:
        self._use.is_looked_up = True
        return super().__hash__()

    def __contains__(self, part: object) -> bool:
        self._expect(part)
        return super().__contains__(part)  # type: ignore[operator]

    def __int__(self) -> int:
        self._use.number = int
        return int(str.__str__(self))

    def __float__(self) -> float:
        self._use.number = self._use.number or float
        return float(str.__str__(self))

    def startswith(self, prefix: Any, *span: Any) -> bool:
        self._expect(prefix, "{}zone")
        return super().startswith(prefix, *span)

    def endswith(self, suffix: Any, *span: Any) -> bool:
        self._expect(suffix, "a{}")
        return super().endswith(suffix, *span)

    def isdigit(self) -> bool:
        self._use.number = int
        return super().isdigit()

    def lower(self) -> str:
        return self.of(super().lower(), self._use)

    def strip(self, chars: str | None = None) -> str:
        return self.of(super().strip(chars), self._use)

    def split(self, sep: str | None = None, maxsplit: Any = -1) -> list[str]:
        self._use.is_split = True
        if len(parts := super().split(sep, maxsplit)) == 1:
            self._expect(f"a{sep or ' '}b")
        return [self.of(part, self._use) for part in parts]
