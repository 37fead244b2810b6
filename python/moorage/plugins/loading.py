"""From an instance, a class, a name, a file, a module or an entry point to plugins."""

from __future__ import annotations

import importlib
import importlib.util
import itertools
import os
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from moorage.config.model import KUBE_PREFIX
from moorage.errors import PluginLoadError, suggestion
from moorage.plugins import BalancedAllocation, BestFit, Fgd, LeastAllocated, MostAllocated
from moorage.plugins.base import Plugin

PluginSource = Plugin | type[Plugin] | str | os.PathLike[str]

ENTRY_POINTS = "moorage.plugins"
BUILT_IN: Mapping[str, type[Plugin]] = {
    "balanced-allocation": BalancedAllocation,
    "best-fit": BestFit,
    "fgd": Fgd,
    "least-allocated": LeastAllocated,
    "most-allocated": MostAllocated,
}

_module_numbers = itertools.count()


def load_plugins(source: PluginSource, arguments: Mapping[str, Any] | None = None) -> list[Plugin]:
    """The plugins that `source` stands for. A file without a class name stands for all that it defines."""
    if isinstance(source, Plugin):
        return [source]
    return [instantiate(each, arguments or {}) for each in find_plugins(source)]


def find_plugins(source: PluginSource) -> list[object]:
    """What `load_plugins` would instantiate."""
    return _resolve(os.fspath(source)) if isinstance(source, str | os.PathLike) else [source]


def _resolve(spec: str) -> list[object]:
    if spec in BUILT_IN:
        return [BUILT_IN[spec]]
    if spec.startswith(KUBE_PREFIX) and ".py" not in spec:
        from moorage.kube.profiles import find_without_pods

        return find_without_pods(spec.removeprefix(KUBE_PREFIX))
    place, _, name = (spec, "", "") if spec.endswith(".py") or ":" not in spec else spec.rpartition(":")
    if place.endswith(".py"):
        module = _run_file(Path(place))
    elif name:
        module = _import(place)
    else:
        return [_entry_point(spec)]
    defined = _plugins_defined_in(module)
    if not name and not defined:
        raise PluginLoadError("it defines no subclass of moorage.Plugin", file=place)
    if name and not hasattr(module, name):
        raise PluginLoadError(f"it has no {name!r}{suggestion(name, (each.__name__ for each in defined))}", file=place)
    return [getattr(module, name)] if name else list(defined)


def _plugins_defined_in(module: ModuleType) -> list[type[Plugin]]:
    """Without the private ones, and those that only serve as a base for others."""
    classes = dict.fromkeys(
        value
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Plugin) and value.__module__ == module.__name__
    )
    bases = {base for each in classes for base in each.__mro__[1:]}
    return [each for each in classes if each not in bases and not each.__name__.startswith("_")]


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise PluginLoadError("no such plugin file", file=path)
    # Each load gets a module of its own, so that two schedulers share no globals. Dataclasses need it registered.
    module = ModuleType(f"_moorage_plugin_{next(_module_numbers)}_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise _failure("the file does not load", error, str(path)) from error
    return module


def _import(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise _failure(f"module {name!r} does not load", error) from error


def _entry_point(name: str) -> object:
    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        known = [*BUILT_IN, *sorted(installed.names)]
        hint = suggestion(name, known) or f"; give FILE.py[:Class], module:Class or one of {', '.join(known)}"
        raise PluginLoadError(f"unknown plugin {name!r}{hint}")
    try:
        return installed[name].load()
    except Exception as error:
        raise _failure(f"the entry point {name!r} does not load", error) from error


def instantiate(found: object, arguments: Mapping[str, Any]) -> Plugin:
    if isinstance(found, Plugin) and not arguments:
        return found
    if not (isinstance(found, type) and issubclass(found, Plugin)):
        raise PluginLoadError(f"{found!r} is not a subclass of moorage.Plugin")
    try:
        return found(**arguments)
    except Exception as error:
        raise _failure(f"cannot create {found.__name__}", error, sys.modules[found.__module__].__file__) from error


def _failure(problem: str, cause: BaseException, file: str | None = None) -> PluginLoadError:
    """An error that points at the last line of `file` that ran."""
    frames = [frame for frame in traceback.extract_tb(cause.__traceback__) if frame.filename == file]
    line = frames[-1].lineno if frames else None
    if isinstance(cause, SyntaxError):
        return PluginLoadError(f"{problem}: SyntaxError: {cause.msg}", file=cause.filename or file, line=cause.lineno)
    return PluginLoadError(f"{problem}: {type(cause).__name__}: {cause}", file=file if line else None, line=line)
