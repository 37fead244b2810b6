"""Place the oldest waiting jobs together, with an integer program that puts as much of the cluster to use as it can.

It needs SciPy. The plan is not exclusive: the usual cycle places what it leaves, such as gangs.
"""

import numpy as np
from scipy.optimize import LinearConstraint, milp

from moorage import Cycle, Plugin

UNITS = np.array([0.001, 1 << 20, 0.001])
"""The units in which the solver counts CPU, memory and GPUs."""


class JointPlacement(Plugin):
    def __init__(self, window: int = 12) -> None:
        self.window = window
        """How many jobs one program places. Its cost grows fast with this, and with the number of nodes."""

    def plan(self, cycle: Cycle) -> None:
        jobs = [job for job in cycle.pending()[: self.window] if len(job.asks) == 1]
        nodes = [node for node in cycle.nodes() if not node.drained]
        if len(jobs) < 2 or not nodes:
            return
        need = np.array([(job.resources["cpu"], job.resources["memory"], job.gpus) for job in jobs])
        room = np.array([(node.room["cpu"], node.room["memory"], node.room["moorage/gpu"]) for node in nodes]).clip(0)
        # Whole numbers keep the solver's tolerances out of the answer.
        need, room = (need / UNITS).round(), (room / UNITS).round()
        value = (need / room.max(axis=0).clip(1)).sum(axis=1)

        # There is one variable for each job and each node that has room for it: 1 if the job goes there.
        job_of, node_of = (need[:, None] <= room).all(axis=2).nonzero()
        if len(set(job_of)) < 2:
            return
        once = LinearConstraint(job_of == np.arange(len(jobs))[:, None], ub=1)
        fits = [LinearConstraint(need[job_of].T * (node_of == index), ub=room[index]) for index in np.unique(node_of)]
        # A bound on the search, unlike one on its time, gives the same answer on every run.
        options = {"node_limit": 100, "mip_rel_gap": 0.01}
        found = milp(-value[job_of], integrality=1, bounds=(0, 1), constraints=[once, *fits], options=options)
        if found.x is not None:
            for chosen in found.x.round().nonzero()[0]:
                # The program knows only amounts. The engine refuses a start that a filter or a quota forbids.
                cycle.start(jobs[job_of[chosen]], nodes[node_of[chosen]])
