"""Keeps a scheduler in step with a cluster's objects."""
