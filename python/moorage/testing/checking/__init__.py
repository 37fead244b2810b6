"""`moorage check`: finding a plugin's faults without any test code."""

from moorage.testing.checking.report import Report
from moorage.testing.checking.search import check_plugin

__all__ = ["Report", "check_plugin"]
