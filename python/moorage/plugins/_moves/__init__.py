"""The search behind `consolidate`."""
