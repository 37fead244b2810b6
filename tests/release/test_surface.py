"""Programs and scripts written against release 46ab3bb keep working. Additions pass; never edit a listing to pass."""

import asyncio
import inspect
import re
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import pytest

from moorage import Scheduler, kube
from tests.release import surface

RELEASE = Path(__file__).with_name("46ab3bb")
P = inspect.Parameter


def listing(name):
    return (RELEASE / name).read_text().splitlines()


def breaks_a_call(old, new):
    """Whether some call that the parameter list `old` accepts is refused or read differently by `new`."""
    before, after = (inspect.signature(eval(f"lambda {text[1:-1]}: None")).parameters for text in (old, new))
    positional = [it for it in after.values() if it.kind <= P.POSITIONAL_OR_KEYWORD]
    kinds, matched = {it.kind for it in after.values()}, set()
    for index, was in enumerate(before.values()):
        if was.kind in (P.VAR_POSITIONAL, P.VAR_KEYWORD):
            if was.kind not in kinds:
                return True
            continue
        now = after.get(was.name) if was.kind == P.KEYWORD_ONLY else dict(enumerate(positional)).get(index)
        if now is None or (was.default is not P.empty and now.default is P.empty):
            return True
        if was.kind != P.POSITIONAL_ONLY and (now.name != was.name or now.kind == P.POSITIONAL_ONLY):
            return True
        matched.add(now.name)
    added = [it for it in after.values() if it.name not in matched]
    return any(it.default is P.empty and it.kind not in (P.VAR_POSITIONAL, P.VAR_KEYWORD) for it in added)


def resolve(path):
    """A module's name wins over a submodule of the same name, as in `from moorage.compare import compare`."""
    module = max((it for it in (*surface.MODULES, "builtins") if f"{path}.".startswith(f"{it}.")), key=len)
    return import_module(module) if module == path else resolve_name(f"{module}:{path.removeprefix(f'{module}.')}")


def still_holds(line):
    if " < " in line:
        return issubclass(*map(resolve, line.split(" < ")))
    path, parameters = re.fullmatch(r"([\w.]+)(.*)", line).groups()
    parent, _, name = path.rpartition(".")
    try:
        owner = resolve(parent)
    except AttributeError:
        return False
    if not hasattr(owner, name):
        bases = filter(surface.is_ours, getattr(owner, "__mro__", ()))
        return not parameters and any(name in surface.members(base) for base in bases)
    current = surface.signature(getattr(owner, name))
    return not parameters or (bool(current) and not breaks_a_call(parameters, current))


def test_python_names_and_parameters():
    assert [line for line in listing("python-api.txt") if not still_holds(line)] == []


@pytest.mark.parametrize(
    ("new", "breaks"),
    [
        ("(a, b=..., *, c=...)", False),
        ("(a=..., b=..., c=..., d=..., **more)", False),
        ("(b, a=..., *, c=...)", True),
        ("(a, b, *, c=...)", True),
        ("(a, *, b=..., c=...)", True),
        ("(a, /, b=..., *, c=...)", True),
        ("(a, b=...)", True),
        ("(a, b=..., *, c=..., d)", True),
    ],
)
def test_only_additions_to_parameters_are_compatible(new, breaks):
    assert breaks_a_call("(a, b=..., *, c=...)", new) == breaks


@pytest.mark.parametrize(
    "line",
    [
        "moorage.Absent",
        "moorage.Absent.name",
        "moorage.Scheduler.absent",
        "moorage.Scheduler.node(name)",
        "moorage.AuditError < moorage.InputError",
    ],
)
def test_a_missing_name_is_noticed(line):
    assert not still_holds(line)


@pytest.mark.parametrize("name", listing("plugins.txt"))
def test_built_in_plugins_load_by_name(name):
    config = {"profiles": [{"name": "default", "plugins": [name]}]}
    is_kube = name.startswith("kube-scheduler/")
    scheduler = kube.load_cluster(RELEASE / "cluster.yaml", config).scheduler if is_kube else Scheduler(config)
    assert scheduler.queues()


def test_commands_and_flags():
    assert set(listing("flags.txt")) - set(surface.flags()) == set()


@pytest.mark.parametrize(
    "block", re.split(r"\n(?=\S)", "\n".join(listing("json-keys.txt"))), ids=lambda block: block.partition("\n")[0]
)
def test_json_keys(block):
    command, *keys = block.split("\n  ")
    assert keys
    assert set(keys) - surface.json_keys(RELEASE, command) == set()


def test_routes_and_metrics():
    assert set(listing("endpoints.txt")) - set(asyncio.run(surface.endpoints())) == set()
