"""Build the event loop for a dump or a recording, and report on it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from os import PathLike
from typing import Any, NamedTuple

from msgspec import structs

from moorage._util.memory import collector_paused
from moorage._util.text import counted, some
from moorage.config import ConfigSource, load_config, parse_config
from moorage.config.dialects.kube import DEFAULT_CONFIG
from moorage.errors import ConfigError
from moorage.kube.api.kinds import Pod
from moorage.kube.api.objects import KubeObject
from moorage.kube.api.store import Store
from moorage.kube.cluster.dumps import Objects, read_objects
from moorage.kube.cluster.schedulers import Schedulers
from moorage.kube.controllers.daemons import NodeDaemons, belongs_to_node
from moorage.kube.controllers.pod_sets import OwnedPods
from moorage.kube.controllers.reconcile import Controllers
from moorage.kube.controllers.replacements import bound
from moorage.kube.diagnosis.explanation import caveats
from moorage.kube.recording.files import Recording
from moorage.kube.recording.format import Header
from moorage.kube.recording.history import History, read_history
from moorage.loader.specs import PluginSource
from moorage.sim.metrics.decisions import Recorder
from moorage.sim.model import Machine
from moorage.sim.pods.dump import DumpLoop
from moorage.sim.pods.loop import PodLoop
from moorage.sim.pods.nodes import joining
from moorage.sim.pods.summary import summarise_pods
from moorage.sim.pods.twin import Twin, first_objects
from moorage.sim.pods.twin import Variation as Variation
from moorage.sim.readers.formats import read_nodes, with_descriptions
from moorage.sim.readers.history import FOREIGN
from moorage.sim.readers.inputs import Nodes
from moorage.sim.readers.node_events import NodeEvents, read_node_events
from moorage.sim.readers.node_spec import split_source
from moorage.sim.readers.recordings import machines_of
from moorage.sim.result import Cause, Result, amended
from moorage.sim.runners.context import Progress


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the scheduler is given. A recording supplies those that are None."""

    config: ConfigSource | None
    plugins: Sequence[PluginSource]
    scheduler_name: str | None
    kube_version: str | None
    seed: int = 0
    full_scan: bool = False
    charge_other_schedulers: bool = False

    def schedulers(self, objects: Sequence[KubeObject], now: float | None = None) -> Schedulers:
        config = structs.replace(DEFAULT_CONFIG if self.config is None else load_config(self.config), punctual=True)
        more = {"kube_version": self.kube_version, "seed": self.seed, "full_scan": self.full_scan}
        more["charge_other_schedulers"] = self.charge_other_schedulers
        return Schedulers.of(objects, config, self.plugins, scheduler_name=self.scheduler_name, now=now, **more)

    def following(self, header: Header) -> "Options":
        config = parse_config(header.config, allow_code=False) if self.config is None and header.config else self.config
        name, version = self.scheduler_name or header.scheduler_name, self.kube_version or header.kube_version
        charges = header.charge_other_schedulers
        return replace(self, config=config, scheduler_name=name, kube_version=version, charge_other_schedulers=charges)

    def are_those_of(self, header: Header) -> bool:
        """Whether the scheduler would take the same steps as the recorded one, given its plugins."""
        if self.full_scan or self.scheduler_name not in (None, header.scheduler_name):
            return False
        with suppress(ConfigError):  # The recorded configuration may name code.
            return self.config is None or load_config(self.config) == parse_config(
                header.config or "{}", allow_code=False
            )
        return False


class PodSimulation(NamedTuple):
    loop: PodLoop
    report: Callable[[dict[str, Any]], Result]
    """Takes the fields of the result that say what was run."""


@collector_paused()
def for_dump(objects: Objects, options: Options, record: Recorder | None) -> PodSimulation:
    notes: list[str] = []
    controllers = Controllers(read_objects(objects, notes))
    schedulers = options.schedulers(controllers.objects())
    schedulers.ours.notes += [*notes, *controllers.notes]
    loop = DumpLoop(schedulers, controllers, record)
    loop.follow(controllers.pods())
    return PodSimulation(loop, lambda description: report_on_dump(loop, controllers, description))


def report_on_dump(loop: DumpLoop, controllers: Controllers, description: dict[str, Any]) -> Result:
    """Pods that would not even be created count as unplaced."""
    submitted = [work.pod for work in loop.works if work.is_counted]
    notes = [*description["notes"], *caveats(loop.schedulers.ours, submitted, loop.schedulers.name)]
    if completed := sum(work.outcome == "completed" for work in loop.works):
        notes.append(f"{counted(completed, 'pod')} completed at a stated time, so allocations are means over the run.")
    fields = description | {"notes": notes, "unusable": 0, "unusable_reasons": {}}
    result, refused = summarise_pods(loop, by_final_state=True, **fields), controllers.refused
    by_reason = groupby(sorted(refused, key=refused.__getitem__), refused.__getitem__)
    causes = [*result.causes, *(Cause(reason, sorted(keys)) for reason, keys in by_reason)]
    counts = {"submitted": result.submitted + len(refused), "unplaced": result.unplaced + len(refused)}
    return amended(result, causes=causes, **counts)


def recorded_machines(recording: Recording, history: History, nodes: Nodes | None) -> list[Machine]:
    """The nodes to simulate. A description that begins with the recording does not read it again."""
    if not (nodes is None or isinstance(nodes, str | PathLike)):
        return list(nodes)
    file, descriptions = (None, []) if nodes is None else split_source(nodes)
    if nodes is None or (file is not None and Recording.at(file).files == recording.files):
        return with_descriptions(machines_of(history.objects()), descriptions)
    return read_nodes(nodes)


def for_recording(
    workload: Any,
    nodes: Nodes | None,
    node_events: NodeEvents,
    variation: Variation,
    options: Options,
    record: Recorder | None,
    progress: Progress | None,
) -> PodSimulation:
    """`workload` is a `Recording` or its path."""
    if options.config is not None:  # It is read only once, because it may come from a pipe.
        options = replace(options, config=load_config(options.config))
    history = read_history(recording := workload if isinstance(workload, Recording) else Recording.at(workload))
    machines, recorded = recorded_machines(recording, history, nodes), machines_of(history.objects())
    removed = recorded.keys() - {machine.name for machine in machines}
    added = _added_objects([each for each in machines if each.name not in recorded], history)
    events = read_node_events(node_events, machines)
    is_own = not (removed or added or events) and options.are_those_of(history.headers[0].what)
    variation = replace(variation, removed_nodes=removed, node_events=events, has_own_scheduler=is_own)
    current = options.following(history.headers[0].what)

    def restart(header: Header, objects: Sequence[KubeObject], now: float) -> Schedulers | None:
        nonlocal current
        before, current = current, options.following(header)
        return None if current == before else current.schedulers(objects, now)

    with collector_paused():
        schedulers = current.schedulers([*first_objects(history, removed), *added], history.start)
        twin = Twin(history, schedulers, variation, restart, record, progress)

    def report(description: dict[str, Any]) -> Result:
        foreign = sum(not work.is_counted for work in twin.works)
        notes = [*description["notes"], *_notes(history, twin, options, variation)]
        fields = {"notes": notes, "unusable": foreign, "unusable_reasons": {FOREIGN: foreign} if foreign else {}}
        return summarise_pods(twin, by_final_state=False, **description | fields)

    return PodSimulation(twin, report)


def _added_objects(machines: Sequence[Machine], history: History) -> list[KubeObject]:
    if not machines:
        return []
    store = Store()
    for each in history.objects():
        store.put(each)
    pods = (bound(life.first, life.node) for life in history.lives if life.node and belongs_to_node(life.first))
    daemons = NodeDaemons(store, OwnedPods(pods))
    objects = (each for machine in machines for each in joining(machine, store, daemons))
    return [each for each in objects if not isinstance(each, Pod) or each.spec.node_name]


def _notes(history: History, twin: Twin, options: Options, variation: Variation) -> Iterator[str]:
    yield from twin.schedulers.ours.notes
    if history.lives and not any(work.is_counted for work in twin.works):
        names = some(sorted({repr(life.first.scheduler_name) for life in history.lives}), 5)
        yield f"No pod names the scheduler {twin.schedulers.name!r}. Give --scheduler-name one of {names}, or '*'."
    if variation.as_recorded:
        yield "This is what the recording shows. No scheduler was simulated."
        return
    if (plugins := history.headers[0].what.plugins) and not options.plugins:
        yield f"The recorded run used the plugins {plugins}; give them with --plugin to repeat its decisions."
    if unknown := sum(life.cut is not None and life.replacement is None for life in history.lives):
        yield (
            f"The recording has {counted(unknown, 'evicted pod')} with no replacement to show the run time. "
            "Unless it is evicted again, such a pod runs for its own estimate, or else to the end."
        )
    if twin.overcommitted:
        yield (
            f"{counted(twin.overcommitted, 'pod')} of other schedulers came to a node that the simulation had filled, "
            "and overcommitted it."
        )
    if late := len(history.lives) - sum(len(each.chain()) for each in twin.first_lives()):
        yield f"{counted(late, 'recorded pod')} never arrived: their node is taken away, or an earlier pod never ended."
