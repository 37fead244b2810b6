"""`moorage check`: finding a plugin's faults without any test code."""

from moorage.testing.check.report import Report
from moorage.testing.check.search import check_plugin

__all__ = ["Report", "check_plugin"]
