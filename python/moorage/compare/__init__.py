"""Compare policies and configurations over seeds and loads."""

from moorage.compare.result import Comparison
from moorage.compare.sweep import compare
from moorage.compare.variants import Variant

__all__ = ["Comparison", "Variant", "compare"]
