"""Persistent volumes and DRA devices, and the claims that pods make on them."""
