"""Run as many jobs as fit at their smallest size, and share the rest of the cluster evenly between the elastic ones.

A gang is elastic if it asks for more members than its minimum. In a workload, that is `members` above `min_members`.
"""

from moorage import Cycle, Plugin


class Elastic(Plugin):
    exclusive = True

    def plan(self, cycle: Cycle) -> None:
        # Nothing happens until the plan returns, so a member that is taken here and given back below never stops.
        for job in cycle.running():
            cycle.resize(job, job.min_members)
        for job in cycle.pending():
            if not cycle.resize(job, job.min_members):
                cycle.start(job)  # A gang needs fewer than its minimum once some members have finished.
        growing = list(cycle.running())
        while growing:
            growing = [job for job in growing if cycle.resize(job, len(job.nodes) + 1)]
