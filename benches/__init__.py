"""Benchmarks. Each module of `benches.groups` has a `TITLE` and a generator `rows(options)`."""
