"""Run workloads against a scheduler, step by step, for the groups to time."""
