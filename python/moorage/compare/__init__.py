"""Compare policies and configurations over seeds and loads."""

from moorage.compare.result import Comparison

__all__ = ["Comparison"]
