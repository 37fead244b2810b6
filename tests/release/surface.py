"""Lists the public surface of the installed moorage, one fact a line.

`python -m tests.release.surface FOLDER`, run with a released build, writes that release's listings into the folder.
"""

import asyncio
import dis
import inspect
import io
import json
import socket
import sys
from contextlib import chdir, redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import aiohttp
import typer

from moorage import Scheduler
from moorage.cli.main import COMMANDS, main
from moorage.kube.live.monitoring import Monitor

MODULES = [
    *("moorage", "moorage.compare", "moorage.config", "moorage.driver", "moorage.errors", "moorage.extras"),
    *("moorage.kube", "moorage.kube.plugins", "moorage.plugins", "moorage.plugins.hooks", "moorage.report"),
    *("moorage.scenario", "moorage.scheduler", "moorage.sim", "moorage.testing", "moorage.testing.strategies"),
]
OPERATORS = {
    f"__{name}__" for name in ["add", "sub", "getitem", "contains", "iter", "len", "bool", "call", "aenter", "aexit"]
}
# Rules that only Hypothesis calls, and that the manual does not name.
UNLISTED = {
    f"moorage.testing.SchedulerMachine.{name}"
    for name in ("start", "submit", "change_nodes", "churn", "wait", "upheaval")
}
# JSON objects whose keys are data, such as the names of queues. Their keys are listed as `*`.
KEYED_BY_DATA = (".queues", ".users", ".queue_use", ".queue_use.*", ".rejections", "reasons", "_by_arrived_percent")
TRACE = "--nodes nodes.csv --workload workload.csv --config configuration.yaml"
JSON_COMMANDS = [
    f"simulate {TRACE}",
    f"simulate {TRACE} --fill 100",
    "simulate -f cluster.yaml",
    f"compare {TRACE} --policy best-fit,fgd --seeds 2 --workers 1",
    f"compare {TRACE} --policy best-fit,fgd --seeds 2 --workers 1 --fill 100",
    "replay scenario.yaml",
    "replay recording.jsonl",
    "explain -f cluster.yaml",
    "explain -f cluster.yaml --pod default/fits",
    "explain -f cluster.yaml --pod default/too-large",
    "explain -f cluster.yaml --pod default/preempts",
    "validate configuration.yaml",
    "check best-fit --cases 1",
    "check crashing_plugin.py --cases 5 --save {scratch}/failure.yaml",
]


class Default:
    def __repr__(self):
        return "..."


def signature(thing):
    """The parameters without types or default values, or nothing if `thing` has no signature."""
    try:
        parameters = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return ""
    bare = [
        it.replace(annotation=it.empty, default=it.empty if it.default is it.empty else Default()) for it in parameters
    ]
    return str(inspect.Signature([it for it in bare if it.name != "self"]))


def is_ours(cls):
    return cls.__module__.partition(".")[0] == "moorage"


def members(cls):
    """The public methods and attributes that `cls` itself defines, including those that `__init__` assigns."""
    code = getattr(vars(cls).get("__init__"), "__code__", None)
    assigned = [it.argval for it in dis.get_instructions(code) if it.opname == "STORE_ATTR"] if code else []
    names = {*vars(cls), *inspect.get_annotations(cls), *assigned}
    return {name for name in names if not name.startswith("_") or name in OPERATORS}


def exported(module):
    if hasattr(module, "__all__"):
        return sorted(module.__all__)
    classes = inspect.getmembers(module, inspect.isclass)
    return [name for name, cls in classes if cls.__module__ == module.__name__ and not name.startswith("_")]


def python_api():
    paths = {f"{it.__name__}.{name}": getattr(it, name) for it in map(import_module, MODULES) for name in exported(it)}
    classes = {thing: path for path, thing in reversed(paths.items()) if inspect.isclass(thing)}
    for path, thing in paths.items():
        if not inspect.isclass(thing):
            yield path + signature(thing)
        elif classes[thing] != path:
            yield path
        else:
            yield path + ("" if getattr(thing, "_is_protocol", False) else signature(thing))
            names, covered = set(), set()
            for base in thing.__mro__:
                if base in covered:
                    continue
                if base is not thing and (base in classes or (base.__module__ == "builtins" and base is not object)):
                    yield f"{path} < {classes.get(base) or 'builtins.' + base.__name__}"
                    covered |= set(base.__mro__)
                elif is_ours(base):
                    names |= members(base)
            for name in sorted(names):
                member = getattr(thing, name, None)
                yield f"{path}.{name}{signature(member) if inspect.isroutine(member) else ''}"


def flags():
    for name in COMMANDS:
        with patch.object(typer.Typer, "__call__", autospec=True) as called:
            main([name])
        root = typer.main.get_command(called.call_args.args[0])
        for prefix, command in (("moorage", root), (f"moorage {name}", root.commands[name])):
            for position, parameter in enumerate(command.params, 1):
                if parameter.param_type_name == "argument":
                    yield f"{prefix} ARGUMENT{position}"
                    continue
                value = "" if parameter.is_flag else " VALUE"
                for flag in (*parameter.opts, *parameter.secondary_opts):
                    yield f"{prefix} {flag}{value}"
                    if parameter.multiple:
                        yield f"{prefix} {flag}{value} (repeated)"


def run(folder, command):
    """The standard output of a command that is run in `folder`."""
    with chdir(folder), TemporaryDirectory() as scratch, redirect_stdout(io.StringIO()) as output, suppress(SystemExit):
        main([word.format(scratch=scratch) for word in command.split()])
    return output.getvalue()


def key_paths(value, path=""):
    """Every key of a JSON document, as a path such as `.queues[].name`."""
    if isinstance(value, dict):
        paths = {key: f"{path}.{'*' if path.endswith(KEYED_BY_DATA) else key}" for key in value}
        return {found for key in value for found in (paths[key], *key_paths(value[key], paths[key]))}
    return {found for item in value for found in key_paths(item, f"{path}[]")} if isinstance(value, list) else set()


def json_keys(folder, command):
    return key_paths(json.loads(run(folder, f"{command} --json")))


def leaves(paths):
    """The paths that no longer path implies."""
    return sorted(path for path in paths if not any(it.startswith((f"{path}.", f"{path}[")) for it in paths))


async def endpoints():
    """The routes of `moorage kube --listen`, the keys of its ledger, and its metrics with their types and labels."""
    monitor = Monitor()
    monitor.scheduler = scheduler = Scheduler()
    scheduler.add_node("NODE", {"cpu": 1})
    scheduler.add_app("app")
    scheduler.ask("POD", "app", {"cpu": 1}, node="NODE")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    lines, pages = [], {}
    async with monitor.serving(address), aiohttp.ClientSession() as session:
        for route in ("/healthz", "/readyz", "/metrics", "/ledger"):
            async with session.get(f"http://{address}{route}") as response:
                lines.append(f"GET {route} {response.status}")
                pages[route] = await response.text()
    lines += [f"/ledger {path}" for path in sorted(key_paths(json.loads(pages["/ledger"])))]
    types = [line for line in pages["/metrics"].splitlines() if line.startswith("# TYPE moorage_")]
    lines += [line.replace("# TYPE", "metric") for line in types]
    metrics = monitor.registry._collector_to_names
    return lines + [f"label {it._name} {label}" for it in metrics for label in getattr(it, "_labelnames", ())]


def write_listings(folder):
    listings = {
        "python-api.txt": (line for line in python_api() if line.partition("(")[0] not in UNLISTED),
        "flags.txt": dict.fromkeys(flags()),
        "endpoints.txt": asyncio.run(endpoints()),
        "json-keys.txt": ("\n  ".join([command, *leaves(json_keys(folder, command))]) for command in JSON_COMMANDS),
    }
    for name, lines in listings.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    write_listings(Path(sys.argv[1]).resolve())
