"""One run of a sweep: what is sent to a worker, what the worker does, and what it returns."""

from __future__ import annotations

import gzip
import pickle
import shutil
import sys
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, redirect_stdout
from io import BytesIO
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct
from msgspec.structs import replace

from moorage import __version__, sim
from moorage.compare.bundle import PluginBundle, pack, unpacked
from moorage.compare.variants import Variant
from moorage.config import Config, load_config
from moorage.errors import InputError, MoorageError
from moorage.framework.compile import find_hooks
from moorage.framework.plugin import Plugin
from moorage.loader.specs import PluginSource, load_plugins

# A run changes which modules are loaded and where output goes, so the threads of one worker take turns.
_ONE_AT_A_TIME = threading.Lock()


class Inputs(Struct, frozen=True):
    """What all runs share. Without `jobs`, each seed generates its own, for these `queues`."""

    machines: Sequence[sim.Machine]
    jobs: Sequence[sim.Job] | None
    queues: Sequence[str]

    def dump(self) -> bytes:
        return zlib.compress(pickle.dumps(self, pickle.HIGHEST_PROTOCOL), 1)


class Setup(Struct, frozen=True):
    """A variant with its files read in, so that a worker can run it without them."""

    policy: str | None
    plugins: list[PluginBundle]
    config: Config
    config_plugins: list[PluginBundle]
    """One for each plugin of each profile, in order."""


class Trial(Struct, frozen=True):
    """Everything that determines a run's outcome, apart from the shared `Inputs`."""

    setup: Setup
    fill: float | None
    compress: float
    seed: int
    keep_decisions: bool
    version: str = __version__


class Outcome(Struct, frozen=True):
    """A result or an error."""

    result: sim.Result | None = None
    decisions: bytes = b""
    """The decisions file, gzipped, if the trial asked for it."""
    error: str | None = None
    bad_input: bool = False


def prepare(variant: Variant) -> Setup:
    """Read a variant's files, and refuse now what would fail in every run."""
    config = load_config(variant.config)
    entries = [entry for profile in config.profiles for entry in profile.plugins]
    plugins = [variant.plugins] if isinstance(variant.plugins, str | PathLike) else variant.plugins
    setup = Setup(variant.policy, [pack(each) for each in plugins], config, [pack(each.use) for each in entries])
    arguments = [None] * len(setup.plugins) + [entry.args for entry in entries]
    for bundle, args in zip([*setup.plugins, *setup.config_plugins], arguments, strict=True):
        with unpacked(bundle) as source:
            for plugin in load_plugins(source, args):
                find_hooks(plugin)
    return setup


def run_trial(inputs: bytes, trial: Trial) -> Outcome:
    """Run one trial on a worker. `inputs` is from `Inputs.dump`."""
    if trial.version != __version__:
        return Outcome(error=f"the worker has moorage {__version__}, and the sweep needs {trial.version}")
    try:
        # What a plugin prints must not mix with the result.
        with _ONE_AT_A_TIME, redirect_stdout(sys.stderr):
            return _simulate(pickle.loads(zlib.decompress(inputs)), trial)
    except MoorageError as error:
        return Outcome(error=str(error), bad_input=isinstance(error, InputError))
    except (Exception, SystemExit) as error:
        return Outcome(error=f"{type(error).__name__}: {error}")


def _simulate(inputs: Inputs, trial: Trial) -> Outcome:
    setup = trial.setup
    with ExitStack() as stack:
        log = Path(stack.enter_context(TemporaryDirectory(prefix="moorage-"))) / "log" if trial.keep_decisions else None
        plugins = [stack.enter_context(unpacked(bundle)) for bundle in setup.plugins]
        config = _with_plugins(setup.config, (stack.enter_context(unpacked(bundle)) for bundle in setup.config_plugins))
        result = sim.simulate(
            inputs.machines,
            inputs.jobs or sim.generate_workload(trial.seed, queues=inputs.queues),
            fill=trial.fill,
            compress=trial.compress,
            policy=setup.policy,
            seed=trial.seed,
            config=config,
            plugins=plugins,
            decisions=log,
        )
        # Report each plugin by its original name, not by the path at which the worker unpacked it.
        names = [
            it.source if isinstance(it.source, str) else name
            for it, name in zip(setup.plugins, result.plugins, strict=True)
        ]
        return Outcome(replace(result, plugins=names, generated=inputs.jobs is None), _gzipped(log) if log else b"")


def _with_plugins(config: Config, sources: Iterator[PluginSource]) -> Config:
    def next_source() -> str | Plugin:
        source = next(sources)
        assert isinstance(source, str | Plugin), "unpacking keeps a source's type"
        return source

    profiles = [
        replace(profile, plugins=tuple(replace(entry, use=next_source()) for entry in profile.plugins))
        for profile in config.profiles
    ]
    return replace(config, profiles=tuple(profiles))


def _gzipped(path: Path) -> bytes:
    packed = BytesIO()
    with path.open("rb") as plain, gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1, mtime=0) as file:
        shutil.copyfileobj(plain, file)
    return packed.getvalue()
