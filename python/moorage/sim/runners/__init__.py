"""The ways to run a workload: on a clock, or until the cluster is full."""
