"""Persistent volumes: their kinds, what a pod needs of them, and which claim gets which."""
