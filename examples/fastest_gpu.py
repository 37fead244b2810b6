"""Give the fast GPUs to the jobs that gain most from them.

A job's speed on a GPU model is its tag `speed/MODEL`, which a simulation fills from the workload's `speed` column.
"""

from collections import defaultdict

from moorage import Cycle, Job, Plugin


def speed(job: Job, model: str) -> float:
    return float(job.tags.get(f"speed/{model}", 1))


class FastestGpu(Plugin):
    exclusive = True

    def __init__(self, move_for: float = 1.5) -> None:
        self.move_for = move_for
        """A move costs a restart, so a running job moves only to be more than this many times as fast."""

    def plan(self, cycle: Cycle) -> None:
        model_of = {node.id: node.devices[0].model for node in cycle.nodes() if node.devices}
        nodes = defaultdict(list)
        for node, model in model_of.items():
            nodes[model].append(node)

        def fastest_first(job: Job) -> list[str]:
            return sorted(nodes, key=lambda model: -speed(job, model)) if job.gpus else []

        def gain(job: Job) -> float:
            models = fastest_first(job)
            return speed(job, models[0]) - speed(job, models[-1]) if models else 0

        for job in sorted(cycle.pending(), key=gain, reverse=True):
            # A gang runs at the speed of its slowest member, so it spans models only as a last resort.
            if not any(cycle.start(job, nodes[model]) for model in fastest_first(job)):
                cycle.start(job)
        for job in sorted(cycle.running(), key=gain, reverse=True):
            now = min(speed(job, model_of.get(node, "")) for node in job.nodes)
            for model in fastest_first(job):
                if speed(job, model) <= self.move_for * now or cycle.move(job, nodes[model]):
                    break
