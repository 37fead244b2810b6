"""Kubernetes objects, with the fields that bear on scheduling."""
