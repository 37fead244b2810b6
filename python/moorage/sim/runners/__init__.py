"""The ways to run a workload: on a clock, until the cluster is full, or once over a dump."""
