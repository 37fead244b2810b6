"""Replay a workload through the scheduler, on a virtual clock."""

from moorage.sim.model import Job, Machine, NodeEvent
from moorage.sim.readers.formats import read_nodes, read_workload
from moorage.sim.readers.generate import generate_nodes, generate_workload
from moorage.sim.result import JobResult, Result
from moorage.sim.run import simulate
from moorage.sim.simulation import Simulation

__all__ = [
    "Job",
    "JobResult",
    "Machine",
    "NodeEvent",
    "Result",
    "Simulation",
    "generate_nodes",
    "generate_workload",
    "read_nodes",
    "read_workload",
    "simulate",
]
