"""Keep each finished run in a folder, so that a sweep can be resumed or extended."""

from collections.abc import Mapping
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, astuple, fields, replace

from moorage._core import Gpu, Resources
from moorage._util.files import StrPath, whole_file
from moorage.compare.trial import Inputs, Outcome, Setup, Trial
from moorage.config.model import Config, PartitionConfig, QueueConfig, QueueSettings
from moorage.errors import InputError
from moorage.sim.model import Job

VERSION = 1
_FIRST_JOB_FIELDS = 15
_FIRST_FIELDS: Mapping[type, str] = {
    Config: "partitions dialect profiles reservations hold_after hold_share shares half_life idle_timeout empty_asks "
    "cluster_quota preemption volcano punctual",
    QueueSettings: "guaranteed max max_applications sort sort_by_priority priority_offset priority_fence preemption "
    "preemption_delay preempt_within min_runtime weight deserved",
}


class _Versioned(msgspec.Struct):
    version: int


class _Saved(_Versioned):
    outcome: Outcome


class Store:
    """A folder of runs. Each file is named by a hash of the run's inputs, so a stale result is never reused."""

    def __init__(self, folder: StrPath, inputs: Inputs) -> None:
        self._folder = Path(folder)
        self._inputs = _digest(inputs)
        self._first_inputs = _first_release_digest(inputs)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot keep runs in this folder: {getattr(error, 'strerror', error)}", file=folder
            ) from None

    def load(self, trial: Trial) -> Outcome | None:
        """A saved outcome, or `None` if it is missing, damaged or of an older format, so that the trial runs again."""
        path = self._path(self._inputs, trial)
        if not path.exists():
            path = self._path(self._first_inputs or self._inputs, _as_first_released(trial))
        try:
            data = path.read_bytes()
            version = msgspec.json.decode(data, type=_Versioned).version
            outcome = msgspec.json.decode(data, type=_Saved).outcome if version == VERSION else Outcome()
        except (OSError, ValueError, msgspec.DecodeError):
            return None
        if version > VERSION:
            raise InputError(f"this moorage reads version {VERSION}, not {version}", file=path)
        return outcome if outcome.result else None

    def save(self, trial: Trial, outcome: Outcome) -> None:
        with whole_file(self._path(self._inputs, trial)) as file:
            file.write(msgspec.json.encode(_Saved(VERSION, outcome)))

    def _path(self, inputs: str, trial: object) -> Path:
        return self._folder / f"run-{_digest((inputs, trial))[:32]}.json"


def _first_release_digest(inputs: Inputs) -> str | None:
    """The hash that the first release gave these inputs, or `None` if they use anything that it did not have."""
    plain_job = astuple(Job("", Resources()))[_FIRST_JOB_FIELDS:]
    jobs = inputs.jobs or ()
    if inputs != Inputs(inputs.machines, inputs.jobs, inputs.queues):
        return None
    if any(astuple(job)[_FIRST_JOB_FIELDS:] != plain_job for job in jobs):
        return None
    first_job = msgspec.defstruct("Job", Job.__struct_fields__[:_FIRST_JOB_FIELDS])
    first_inputs = msgspec.defstruct("Inputs", ("machines", "jobs", "queues"))
    flagged = (replace(job, allow_preempt_self=bool(job.allow_preempt_self)) for job in jobs)
    rows = [first_job(*astuple(job)[:_FIRST_JOB_FIELDS]) for job in flagged]
    return _digest(first_inputs(inputs.machines, rows or None, inputs.queues))


def _as_first_released(value: Any) -> Any:
    """A copy without the settings that the first release lacked, wherever they have their defaults."""
    if type(value) is tuple:
        return tuple(map(_as_first_released, value))
    if not isinstance(value, Trial | Setup | Config | PartitionConfig | QueueConfig | QueueSettings):
        return value
    parts = {name: _as_first_released(part) for name, part in asdict(value).items()}
    first = _FIRST_FIELDS.get(type(value), "").split()
    if not first or any(parts[it.name] != it.default for it in fields(value) if it.name not in first):
        return replace(value, **parts)
    return _first_struct(type(value))(*(parts[name] for name in first))


@cache
def _first_struct(model: type) -> type[msgspec.Struct]:
    return msgspec.defstruct(model.__name__, _FIRST_FIELDS[model].split())


def _digest(value: object) -> str:
    return sha256(msgspec.msgpack.encode(value, enc_hook=_plain, order="deterministic")).hexdigest()


def _plain(value: object) -> object:
    if isinstance(value, Resources | Gpu):
        return repr(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise InputError(f"cannot resume with {value!r}, since a change in it would go unseen; give plugins as files")
