"""Replay a workload through the scheduler, on a virtual clock."""

from moorage.sim.model import Job, Machine
from moorage.sim.readers.formats import read_nodes, read_workload
from moorage.sim.readers.generate import generate_nodes, generate_workload
from moorage.sim.result import Result
from moorage.sim.run import simulate

__all__ = [
    "Job",
    "Machine",
    "Result",
    "generate_nodes",
    "generate_workload",
    "read_nodes",
    "read_workload",
    "simulate",
]
