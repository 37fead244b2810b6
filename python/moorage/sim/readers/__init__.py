"""Node lists and workloads, from files or generated."""
