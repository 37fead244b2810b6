"""The built-in policies. Each is a plugin like any other, to use, subclass or replace."""

from moorage.plugins import hooks as hooks
from moorage.plugins.balanced_allocation import BalancedAllocation
from moorage.plugins.best_fit import BestFit
from moorage.plugins.dot_product import DotProduct
from moorage.plugins.fgd import Fgd
from moorage.plugins.gpu_clustering import GpuClustering
from moorage.plugins.gpu_packing import GpuPacking
from moorage.plugins.least_allocated import LeastAllocated
from moorage.plugins.least_waste import LeastWaste
from moorage.plugins.most_allocated import MostAllocated
from moorage.plugins.random_fit import RandomFit

__all__ = [
    "BalancedAllocation",
    "BestFit",
    "DotProduct",
    "Fgd",
    "GpuClustering",
    "GpuPacking",
    "LeastAllocated",
    "LeastWaste",
    "MostAllocated",
    "RandomFit",
]
