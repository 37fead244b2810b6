"""The changes of a recording that belong to no pod's life: to nodes, claims, groups and every other object."""

from collections.abc import Callable, Collection, Sequence

from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.objects import KubeObject
from moorage.kube.controllers.daemons import belongs_to_node
from moorage.kube.controllers.nodes import cordoned
from moorage.kube.recording.history import Deletion, Life
from moorage.sim.model import NodeEvent
from moorage.sim.pods.claims import Dependants
from moorage.sim.pods.loop import PodLoop
from moorage.sim.pods.work import Run
from moorage.sim.readers.node_events import absent_at_first


class Surroundings:
    """`clock` gives the simulation's time for a recorded one."""

    def __init__(
        self, loop: PodLoop, clock: Callable[[float], float], removed: Collection[str], events: Sequence[NodeEvent]
    ) -> None:
        self.dependants = Dependants(loop.jobs)
        self._loop, self._clock, self._removed = loop, clock, removed
        self._nodes = {each.name: each for each in loop.first_nodes}
        """As the recording has them now."""
        self._last_events = dict.fromkeys(absent_at_first(events), "fail")
        for name in sorted(self._last_events):
            self._sync_node(name)
        for event in events:
            loop.at(event.time, 0, self._node_event, event)

    def change(self, change: KubeObject | Deletion) -> None:
        loop, ours = self._loop, self._loop.schedulers.ours
        found = change.of if isinstance(change, Deletion) else change
        if isinstance(found, KubeNode):
            self._nodes.pop(found.name, None)
            if found is change and found.name not in self._removed:
                self._nodes[found.name] = found
            self._sync_node(found.name)
        elif (isinstance(found, Pod) and found.key in loop.jobs) or self.dependants.is_decided_here(change, ours):
            return
        elif (run := self.dependants.holding_back(change, ours)) is not None:
            loop.after(run, lambda: self._change_if_same_object(change, found))
        elif found is change:
            loop.put(found)
        else:
            loop.delete(found)

    def disrupt(self, life: Life) -> None:
        """A pod that is on its recorded node is evicted again. In a drain, so are the pods that are new there."""
        node, run = self._nodes.get(life.node), self._loop.jobs.get(life.first.key)
        if run is not None and run.life is life and run.pod.spec.node_name == life.node:
            self._loop.displace(run)
        for run in self._loop.on_node.under(life.node) if node and node.spec.unschedulable else ():
            if not (self._is_as_recorded(run) or belongs_to_node(run.pod)):
                self._loop.displace(run)

    def _change_if_same_object(self, change: KubeObject | Deletion, found: KubeObject) -> None:
        """A change that was held back is dropped if an object of that name has been made anew since."""
        current = self._loop.schedulers.ours.store.get(type(found), found.name, found.namespace)
        if current is not None and current.metadata.uid == found.metadata.uid:
            self.change(change)

    def _node_event(self, event: NodeEvent) -> None:
        if event.event != "drain" or self._last_events.get(event.node) != "fail":
            self._last_events[event.node] = event.event
        self._sync_node(event.node)

    def _sync_node(self, name: str) -> None:
        loop, node, event = self._loop, self._nodes.get(name), self._last_events.get(name)
        if node is not None and event != "fail":
            loop.put(cordoned(node) if event == "drain" else node)
        elif (old := loop.schedulers.ours.store.get(KubeNode, name)) is not None:
            lost = [run for run in loop.on_node.under(name) if event == "fail" or not self._is_as_recorded(run)]
            loop.delete(old)
            for run in lost:
                loop.displace(run)

    def _is_as_recorded(self, run: Run) -> bool:
        """Whether the recording has this pod on this node now, and so says what happens to it there."""
        life = run.life
        if life is None or life.node != run.pod.spec.node_name or run.is_copy:
            return False
        return not life.endings or self._clock(life.endings[0].time) >= self._loop.now
