"""A step is a call of the `Scheduler` method of its name, and its fields are that method's parameters."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from inspect import Parameter, signature
from types import NoneType, UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin, get_type_hints

import msgspec

from moorage.scenario.places import Keys, Places, expected, unknown
from moorage.scheduler import Scheduler

NAMES = (
    *("add_node", "update_node", "drain_node", "undrain_node", "remove_node", "occupy", "vacate"),
    *("add_app", "remove_app", "fail_app", "ask", "update_ask", "release", "confirm", "refuse", "terminate"),
    *("set_budget", "schedule", "advance", "reconfigure", "restart"),
    *("withdraw", "set_overhead"),
)
_FLAGS = {"yes": True, "on": True, "no": False, "off": False}


class Step(NamedTuple):
    """One call. Steps are numbered from 1."""

    number: int
    name: str
    fields: Mapping[str, Any]

    def __str__(self) -> str:
        return f"step {self.number} ({self.name})"


class _Field(NamedTuple):
    type: Any
    required: bool


def read_step(index: int, written: Any, places: Places) -> Step:
    """Check a step's name and the names of its fields. The scheduler validates the values when it runs."""
    keys: Keys = ("steps", index)
    written = {written: None} if isinstance(written, str) else written
    if not isinstance(written, Mapping) or len(written) != 1:
        shape = "one name with its fields indented below it, or as in add_app: {id: a}"
        raise places.error(f"step {index + 1}: {expected(shape, written)}", keys)
    [(name, given)] = written.items()
    if name not in NAMES:
        raise places.error(f"step {index + 1}: {unknown('step', name, NAMES)}", keys)

    values: dict[str, Any] = {}
    step, fields, keys = Step(index + 1, name, values), _fields_of(name), (*keys, name)
    if not isinstance(given, Mapping | None):
        shape = f"fields, as in {{{next(iter(fields))}: ...}}" if fields else "no fields"
        raise places.error(f"{step}: {expected(shape, given)}", keys)
    for field, value in (given or {}).items():
        if field not in fields:
            raise places.error(f"{step}: {unknown('field', field, fields)}", (*keys, field))
        if value is not None:
            values[field] = _coerce(value, fields[field].type, places, (*keys, field))
    if missing := [field for field in fields if fields[field].required and field not in values]:
        raise places.error(f"{step}: it needs {' and '.join(missing)}", keys)
    return step


@cache
def _fields_of(name: str) -> dict[str, _Field]:
    if name == "restart":
        return {}
    method = getattr(Scheduler, name)
    types = get_type_hints(method)
    fields: dict[str, _Field] = {}
    for parameter in list(signature(method).parameters.values())[1:]:
        if parameter.kind is Parameter.VAR_KEYWORD:
            [options] = get_args(types[parameter.name])
            fields |= {option: _Field(hint, False) for option, hint in get_type_hints(options).items()}
        else:
            fields[parameter.name] = _Field(types[parameter.name], parameter.default is Parameter.empty)
    return fields


def _coerce(value: Any, hint: Any, places: Places, keys: Keys) -> Any:
    """Convert a value from the type that YAML guessed to the parameter's type: the id 7 becomes text."""
    if get_origin(hint) in (Union, UnionType):
        choices = [each for each in get_args(hint) if each is not NoneType]
        hint = choices[0] if len(choices) == 1 else Any
    if hint is str and isinstance(value, int | float):
        return places.spelling(value, keys)
    if hint is bool and isinstance(value, str):
        return _FLAGS.get(value.lower(), value)
    if hint in (int, float) and isinstance(value, str | float):
        with suppress(msgspec.ValidationError, UnicodeEncodeError):
            return msgspec.convert(value, hint, strict=False)
    if get_origin(hint) is Sequence and isinstance(value, list):
        return [_coerce(item, get_args(hint)[0], places, (*keys, index)) for index, item in enumerate(value)]
    if get_origin(hint) is Mapping and isinstance(value, Mapping):
        return {key: _coerce(item, get_args(hint)[1], places, (*keys, key)) for key, item in value.items()}
    return value
