"""The built-in policies. Each is a plugin like any other, to use, subclass or replace."""

from moorage.plugins import hooks as hooks
from moorage.plugins.balanced_allocation import BalancedAllocation
from moorage.plugins.best_fit import BestFit
from moorage.plugins.consolidate import Consolidate
from moorage.plugins.dot_product import DotProduct
from moorage.plugins.easy import Easy
from moorage.plugins.fcfs import Fcfs
from moorage.plugins.fgd import Fgd
from moorage.plugins.gpu_clustering import GpuClustering
from moorage.plugins.gpu_packing import GpuPacking
from moorage.plugins.least_allocated import LeastAllocated
from moorage.plugins.least_waste import LeastWaste
from moorage.plugins.most_allocated import MostAllocated
from moorage.plugins.random_fit import RandomFit
from moorage.plugins.sjf import Sjf
from moorage.plugins.srtf import Srtf
from moorage.plugins.tiresias import Tiresias

__all__ = [
    "BalancedAllocation",
    "BestFit",
    "Consolidate",
    "DotProduct",
    "Easy",
    "Fcfs",
    "Fgd",
    "GpuClustering",
    "GpuPacking",
    "LeastAllocated",
    "LeastWaste",
    "MostAllocated",
    "RandomFit",
    "Sjf",
    "Srtf",
    "Tiresias",
]
