"""Stand-ins for the views, which tell which names a plugin reads and what it expects of their values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from moorage._core import App, Ask, Device, Node, Resources
from moorage.framework.compile import Hook
from moorage.framework.kernel import KernelPlugin
from moorage.framework.plugin import Context, Plugin
from moorage.testing.check.spy import Spy

Place = tuple[str, str]
"""A field of the vocabulary, and a key within it."""

_LABELS = ("attributes", "tags")
_NAMES = {"model": "devices", "user": "users", "key": "ask", "app": "app", "id": "node", "role": "role"}


@dataclass
class Use:
    """What a plugin does with the text in one place."""

    expected: dict[str, None] = field(default_factory=dict)
    """What it is compared with, in the order seen."""
    number: type | None = None
    is_looked_up: bool = False
    is_split: bool = False
    is_paired: bool = False
    """It is compared with the text in another place."""


class Readings:
    def __init__(self) -> None:
        self.uses: dict[Place, Use] = {}
        self.resources: dict[str, None] = {}
        self.reads_devices = False
        self.recent: list[tuple[Place, str]] = []
        """The labels that the latest call of a hook has read."""

    def use(self, *place: str) -> Use:
        return self.uses.setdefault((place[0], place[1]), Use())

    def lens(self, value: Any, name: str = "") -> Any:
        if isinstance(value, Ask | Node | Device | App):
            self.reads_devices |= isinstance(value, Device)
            return _View(value, self)
        if isinstance(value, Resources):
            return _Amounts(value, self)
        if name in _LABELS:
            return _Labels(value, name, self)
        if name == "role" and value is None:
            self.use(name, "")
        if name in _NAMES and value is not None:
            return _Text.of(value, self.use(_NAMES[name], ""))
        if type(value) in (list, tuple):
            return type(value)(map(self.lens, value))
        return type(value)(self.lens(value.nodes)) if type(value).__name__ == "Columns" else value


class Reader(Spy):
    """Shows hooks the stand-ins. They are not perfect, so what goes wrong here is no evidence."""

    def __init__(self, readings: Readings, plugins: Sequence[Plugin]) -> None:
        self._readings = readings
        super().__init__(plugins)

    def _call(self, plugin: Plugin, hook: Hook, arguments: Sequence[Any], state: dict[str, Any]) -> Any:
        self._readings.recent.clear()
        if isinstance(context := arguments[0], Context):
            for name in ("nodes", "changes", "waiting"):
                vars(context)[name] = partial(self._through_lens, getattr(context, name))
        elif isinstance(plugin, KernelPlugin) and not isinstance(plugin.kernel, _View):
            vars(plugin)["kernel"] = _View(plugin.kernel, self._readings)
        return hook(*map(self._readings.lens, arguments), **state)

    def _through_lens(self, method: Callable[..., Any], *arguments: Any) -> Any:
        return self._readings.lens(method(*arguments))


def _real(value: Any) -> Any:
    return value._real if issubclass(type(value), _View) else value


class _View:
    def __init__(self, real: Any, readings: Readings) -> None:
        self._real, self._readings = real, readings

    def __getattr__(self, name: str) -> Any:
        if callable(value := getattr(self._real, name)):
            return lambda *arguments: value(*map(_real, arguments))
        return self._readings.lens(value, "app" if name == "id" and isinstance(self._real, App) else name)

    def __eq__(self, other: object) -> bool:
        return bool(self._real == _real(other))

    def __hash__(self) -> int:
        return hash(self._real)


class _Amounts(_View):
    def __getitem__(self, name: str) -> Any:
        return self._real[self._noted(name)]

    def __contains__(self, name: str) -> bool:
        return self._noted(name) in self._real

    def get(self, name: str, default: Any = None) -> Any:
        return self._real.get(self._noted(name), default)

    def _noted(self, name: str) -> str:
        self._readings.resources[str(name)] = None
        return name

    def __iter__(self) -> Iterator[str]:
        yield from self._real

    def __len__(self) -> int:
        return len(self._real)

    def __add__(self, other: Any) -> Any:
        return self._readings.lens(self._real + _real(other))

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self._readings.lens(self._real - _real(other))

    def __rsub__(self, other: Any) -> Any:
        return self._readings.lens(other - self._real)


class _Labels(Mapping[str, str]):
    def __init__(self, real: Mapping[str, str], kind: str, readings: Readings) -> None:
        self._labels, self._kind, self._readings = real, kind, readings

    def __getitem__(self, key: str) -> str:
        place = self._kind, str.__str__(key)
        use, value = self._readings.use(*place), self._labels[place[1]]
        self._readings.recent.append((place, value))
        return _Text.of(value, use)

    def get(self, key: str, default: Any = None) -> Any:
        if isinstance(default, str) and default and not isinstance(default, _Text):
            self._readings.use(self._kind, str.__str__(key)).expected[default] = None
        return super().get(key, default)

    def __iter__(self) -> Iterator[str]:
        """What keys are compared with is noted under the empty key."""
        self._readings.use(self._kind, "")
        return (_Text.of(key, self._readings.use(self._kind, "")) for key in self._labels)

    def __len__(self) -> int:
        return len(self._labels)


class _Text(str):
    _use: Use

    @classmethod
    def of(cls, text: str, use: Use) -> _Text:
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
