"""Scenarios: scripted conversations between a resource manager and the scheduler."""

from moorage.scenario.script import Scenario, Turn, trace
from moorage.scenario.steps import Step

__all__ = ["Scenario", "Step", "Turn", "trace"]
