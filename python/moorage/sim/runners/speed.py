"""How fast a job runs where it was placed."""

import math
import os
from collections.abc import Mapping, Sequence
from numbers import Real

from moorage.errors import InputError
from moorage.loader.specs import find_plugins, split_spec
from moorage.sim.model import Job, Machine, SpeedFunction, factor_for

SpeedSource = SpeedFunction | str | os.PathLike[str]
"""A function, or `FILE.py:function` or `module:function`."""


def speed_from_columns(job: Job, machines: Sequence[Machine]) -> float:
    """The speed of the slowest member, times the fraction of an elastic job's members that run."""
    speed = 1.0
    if job.speed or job.spread_speed:
        levels = {key.rpartition(":")[2] for key in job.spread_speed or ()}
        spanned = [level for level in levels if len({_domain(machine, level) for machine in machines}) > 1]
        speed = min(
            factor_for(job.speed, model) * _spread_factor(job.spread_speed, model, spanned)
            for model in {machine.gpu_model if job.gpu else "" for machine in machines}
        )
    return speed if job.min_members is None else speed * len(machines) / (job.nodes or 1)


def _domain(machine: Machine, level: str) -> str | None:
    return machine.name if level == "node" else (machine.attributes or {}).get(level)


def _spread_factor(factors: Mapping[str, float] | None, model: str, levels: Sequence[str]) -> float:
    return min((factor_for(factors, f"{model}:{level}", factor_for(factors, level)) for level in levels), default=1.0)


def load_speed(source: SpeedSource) -> SpeedFunction:
    """The user's function, wrapped so that a fault in it names the job."""
    found: object = source
    if isinstance(source, str | os.PathLike):
        if not split_spec(os.fspath(source))[1]:
            raise InputError(f"speed is {os.fspath(source)!r}: expected FILE.py:function or module:function")
        [found] = find_plugins(source)
    if not callable(function := found):
        raise InputError(f"speed is {source!r}: expected a function of a job and its nodes")

    def checked(job: Job, machines: Sequence[Machine]) -> float:
        try:
            speed = function(job, machines)
        except (Exception, SystemExit) as error:
            message = f"the speed function failed for job {job.name!r}: {type(error).__name__}: {error}"
            raise InputError(message) from error
        if not isinstance(speed, Real) or not 0 < float(speed) < math.inf:
            raise InputError(f"the speed function gave {speed!r} for job {job.name!r}: expected a number above 0")
        return float(speed)

    return checked
