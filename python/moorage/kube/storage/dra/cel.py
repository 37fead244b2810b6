"""Evaluates CEL device selectors with cel-cpp, under limits on cost and CPU time."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from time import thread_time
from typing import TYPE_CHECKING, Any

from moorage.extras import require
from moorage.kube.storage.dra.cost import too_costly
from moorage.kube.storage.dra.kinds import Attribute, Device
from moorage.kube.storage.dra.values import FUNCTIONS, quantity, semver

if TYPE_CHECKING:
    from cel_expr_python.cel import Env

# An expression that passes `too_costly` may still be slow over many devices, so its total CPU time is limited.
_CPU_SECONDS = 2.0
_CPU_SECONDS_PER_DEVICE = 0.001

_MAX_CACHED_RESULTS = 4096
# A read of one named value of the device. A name before a bracket, or before a comment, may be a call on the whole map.
_NAMED_READ = re.compile(
    r"\bdevice\.(?:driver\b|allowMultipleAllocations\b|"
    r"""(attributes|capacity)\[(["'])([\w.-]+)\2\]\.(\w++)(?!\s*[(/]))"""
)
_INDEXED = re.compile(r"""\b(attributes|capacity)\s*\[\s*["']([^"']*)["']""")
_TESTED = re.compile(r"""["']([^"']*)["']\s*in\s+device\s*\.\s*(attributes|capacity)\b(?!\s*[\[.])""")
_NOISE = re.compile(r"^[A-Z_]+: (ERROR: <input>:\d+:\d+: )?| \(in container ''\)| \[[A-Z_]+\]$")


class Program:
    def __init__(self, expression: str) -> None:
        self._expression = _environment().compile(expression)
        if self._expression.return_type().name() not in ("BOOL", "DYN"):
            raise RuntimeError(f"it must give a bool, not {self._expression.return_type().name().lower()}")
        # In Kubernetes a domain that a device lacks reads as an empty map, and yet is not `in` it.
        tested = {(field, domain) for domain, field in _TESTED.findall(expression)}
        self._empty = set(_INDEXED.findall(expression)) - tested
        self._seconds_left = _CPU_SECONDS
        reads = _NAMED_READ.findall(expression)
        is_all_named = len(reads) == len(re.findall(r"\bdevice\b", expression))
        self._reads = [(it[0], f"{it[2]}/{it[3]}", it[3]) for it in reads if it[0]] if is_all_named else None
        self._results: dict[object, bool | str] = {}

    def run(self, device: Device) -> bool | str:
        """Devices that agree on all that the expression reads share a result, as a cluster's GPUs nearly all do."""
        if self._seconds_left < 0:
            return "it takes too long"
        start = thread_time()
        if (result := self._results.get(seen := self._seen_of(device))) is None:
            if len(self._results) >= _MAX_CACHED_RESULTS:
                self._results.clear()
            result = self._results[seen] = self._evaluate(device)
        self._seconds_left += _CPU_SECONDS_PER_DEVICE - (thread_time() - start)
        return result

    def _seen_of(self, device: Device) -> object:
        if self._reads is None:
            return device
        seen: list[object] = [device.id[0], device.is_shared]
        for field, *names in self._reads:
            seen += map((device.details.attributes if field == "attributes" else device.details.capacity).get, names)
        return tuple(seen)

    def _evaluate(self, device: Device) -> bool | str:
        from cel_expr_python.cel import Type

        details = device.details
        fields: dict[str, Any] = {"attributes": {}, "capacity": {}}
        values = [("attributes", name, _value(each)) for name, each in details.attributes.items()]
        values += [("capacity", name, quantity(str(each.value))) for name, each in details.capacity.items()]
        for field, name, value in values:
            domain, _, bare = name.rpartition("/")
            if value is not None:
                fields[field].setdefault(domain or device.id[0], {})[bare] = value
        for field, domain in self._empty:
            fields[field].setdefault(domain, {})
        fields |= {"driver": device.id[0], "allowMultipleAllocations": details.allow_multiple_allocations}
        try:
            result = self._expression.eval(data={"device": fields})
        except RuntimeError as error:
            return _error_message(error)
        if result.type() == Type.BOOL:
            return bool(result.value())
        return _error_message(result.value()) if result.type() == Type.ERROR else "it does not give a bool"


@lru_cache(maxsize=1024)
def compile_selector(expression: str) -> Program | str:
    """Compile a selector, or return the error message."""
    require("cel", "a device selector", "cel_expr_python")
    try:
        return too_costly(expression, _constant) or Program(expression)
    except (RuntimeError, TypeError) as error:
        return _error_message(error)


def matches(expression: str, device: Device) -> bool | str:
    """Whether a device matches a selector, or the error message."""
    program = compile_selector(expression)
    return program if isinstance(program, str) else program.run(device)


def _constant(literal: str) -> str:
    return str(_environment().compile(literal).eval().value())


def _value(attribute: Attribute) -> object:
    if attribute.version is not None:
        return semver(attribute.version)
    return next((each for each in (attribute.integer, attribute.flag, attribute.string) if each is not None), None)


def _error_message(error: object) -> str:
    return _NOISE.sub("", str(error).partition("\n")[0])[:200]


@cache
def _environment() -> Env:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

    def overload(name: str, parameters: str) -> cel.Overload:
        result, function, _ = FUNCTIONS[name]
        types = [cel.Type(each) for each in parameters.lstrip(".").split()]
        return cel.Overload(f"{name} {parameters}", cel.Type(result), types, parameters.startswith("."), function)

    return cel.NewEnv(
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        extensions=[ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()],
        functions=[cel.FunctionDecl(name, [overload(name, each) for each in FUNCTIONS[name][2]]) for name in FUNCTIONS],
    )
