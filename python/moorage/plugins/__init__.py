"""The built-in policies. Each is a plugin like any other, to use, subclass or replace."""

from moorage.plugins.balanced_allocation import BalancedAllocation
from moorage.plugins.best_fit import BestFit
from moorage.plugins.fgd import Fgd
from moorage.plugins.least_allocated import LeastAllocated
from moorage.plugins.most_allocated import MostAllocated

__all__ = ["BalancedAllocation", "BestFit", "Fgd", "LeastAllocated", "MostAllocated"]
